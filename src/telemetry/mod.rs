//! Logs, metrics and health.

pub mod build;
mod health;
pub mod http;
pub mod logs;
mod metrics;
pub mod stderr;
pub mod terminal;

pub use health::{Check, Health};
pub use metrics::{DropReason, Metrics, Sampler};

use std::sync::Arc;

#[derive(Clone)]
pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
}
