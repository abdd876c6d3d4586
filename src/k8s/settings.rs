//! The values of the flags that the sidecar and the autoscaler share, checked against each other.

use super::{
    client::{Rate, config::ConfigSource},
    election::{LeaseName, LeaseSettings, Timings},
};
use crate::telemetry::{http::Endpoint, logs::Format};
use std::{collections::BTreeMap, path::PathBuf};

#[derive(Clone, Debug)]
pub struct ServiceSettings {
    /// With `--leader-election`.
    pub timings: Option<Timings>,
    pub lease_namespace: Option<String>,
    pub lease_labels: BTreeMap<String, String>,
    pub kubeconfig: Option<PathBuf>,
    pub master: Option<http::Uri>,
    pub rate: Option<Rate>,
    pub endpoint: Option<Endpoint>,
    pub metrics_path: String,
    pub verbosity: u32,
    pub log_format: Format,
    /// What was accepted, but is unlikely to be what was meant.
    pub warnings: Vec<String>,
    /// Flags that cannot go together. Only `doctor` runs despite them.
    pub conflicts: Vec<String>,
}

impl ServiceSettings {
    /// The first thing wrong with the flags taken together.
    pub fn check(&self) -> Result<(), String> {
        match self.conflicts.first() {
            Some(conflict) => Err(conflict.clone()),
            None => self.check_timings(),
        }
    }

    pub(crate) fn check_timings(&self) -> Result<(), String> {
        let Some(Timings {
            lease,
            renew_deadline,
            retry,
        }) = self.timings
        else {
            return Ok(());
        };
        let [lease_flag, renew_flag, retry_flag] =
            ["lease-duration", "renew-deadline", "retry-period"]
                .map(|name| format!("--leader-election-{name}"));
        if retry.is_zero() {
            Err(format!("{retry_flag} must be above zero"))
        } else if lease <= renew_deadline {
            Err(format!(
                "{lease_flag} ({lease:?}) must be above {renew_flag} ({renew_deadline:?})"
            ))
        } else if renew_deadline * 5 <= retry * 6 {
            Err(format!(
                "{renew_flag} ({renew_deadline:?}) must be above 1.2 times {retry_flag} ({retry:?})"
            ))
        } else if lease.as_secs() >= i32::MAX as u64 {
            Err(format!("{lease_flag} is longer than a Lease can hold"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn api_source(&self) -> ConfigSource {
        ConfigSource::for_sidecar(self.kubeconfig.clone(), self.master.clone())
    }

    pub fn lease(&self, name: String) -> Option<LeaseSettings> {
        Some(LeaseSettings {
            timings: self.timings?,
            name: LeaseName::new(self.lease_namespace.as_deref(), name),
            labels: self.lease_labels.clone(),
        })
    }
}
