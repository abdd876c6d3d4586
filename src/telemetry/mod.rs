//! Logs, metrics and health.

mod census;
mod health;
pub mod http;
pub mod logs;
mod metrics;
mod work_queue;

pub use health::{Concern, Health};
pub use metrics::Metrics;
pub use work_queue::{Activity, WorkQueue};

use std::sync::Arc;

#[derive(Clone)]
pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
}
