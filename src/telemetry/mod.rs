//! Logs, metrics and health.

pub(crate) mod build;
mod health;
pub(crate) mod http;
pub mod logs;
mod metrics;
pub mod stderr;
pub mod terminal;

pub(crate) use health::{Check, Health};
pub use metrics::Metrics;
pub(crate) use metrics::{DropReason, Sampler};

use std::sync::Arc;

#[derive(Clone)]
pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
}
