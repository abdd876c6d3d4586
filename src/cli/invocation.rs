//! What a command line asks for.

use crate::{sidecar::settings::Settings, telemetry::build};

#[derive(Debug)]
pub enum Invocation {
    Sidecar(Box<Settings>),
    #[cfg(feature = "autoscaler")]
    Autoscaler(Box<crate::autoscaler::AutoscalerSettings>),
    Doctor(Box<Settings>),
    #[cfg(feature = "ctl")]
    Command(Box<crate::ctl::Command>),
    /// Prints this, and does no more.
    Print(String),
}

impl Invocation {
    pub(super) fn version() -> Self {
        Self::Print(format!(
            "csi-resizer v{} (commit {})",
            build::VERSION,
            build::COMMIT
        ))
    }
}
