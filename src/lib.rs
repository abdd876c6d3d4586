//! The internals of the `csi-resizer` executable. This library exists for its tests and promises
//! nothing.
//!
//! Each module imports only from those listed after it.

#![warn(unreachable_pub)]
// Dead code is judged in the full build, since an add-on may be the only user of a shared function.
#![cfg_attr(
    not(all(feature = "autoscaler", feature = "ctl")),
    allow(dead_code, unreachable_pub, unused_imports)
)]

pub mod cli;

#[cfg(feature = "ctl")]
mod ctl;

#[cfg(feature = "autoscaler")]
pub mod autoscaler;

#[cfg(any(feature = "autoscaler", feature = "ctl"))]
pub mod sizing;

pub mod sidecar;

pub mod k8s;

pub mod telemetry;

pub mod model;
