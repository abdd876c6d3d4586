//! The internals of the `csi-resizer` executable. This library exists for its tests and promises nothing.

pub mod app;
pub mod cli;
pub mod cluster;
pub mod controller;
pub mod csi;
pub mod decide;
pub mod election;
pub mod inspect;
pub mod model;
pub mod telemetry;
