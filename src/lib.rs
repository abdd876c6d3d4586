//! The internals of the `csi-resizer` executable. This library exists for its tests and promises
//! nothing.
//!
//! Each module imports only from those listed after it.

pub mod cli;

#[cfg(feature = "ctl")]
pub mod ctl;

#[cfg(feature = "autoscaler")]
pub mod autoscaler;

#[cfg(any(feature = "autoscaler", feature = "ctl"))]
pub mod sizing;

pub mod sidecar;

pub mod k8s;

pub mod telemetry;

pub mod model;
