//! What the election takes from the machine that it runs on.

use super::{WallTime, lease::sanitize};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

#[derive(Clone)]
pub struct Host {
    /// The `holderIdentity`. It has no suffix, because AWS's volume modifier compares it with its own.
    pub identity: String,
    pub wall_clock: Arc<dyn Fn() -> WallTime + Send + Sync>,
}

impl Host {
    pub fn current() -> Self {
        Self {
            identity: sanitize(&gethostname::gethostname().to_string_lossy()),
            wall_clock: Arc::new(|| WallTime(Timestamp::now().as_microsecond())),
        }
    }
}
