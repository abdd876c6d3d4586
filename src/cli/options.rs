//! The flags, checked against each other and turned into what the rest of the program takes.

use super::{Flags, values::Blankable};
use crate::{
    cluster::{Need, Permission, Rate, Scope},
    controller::Settings,
    csi::Profile,
    decide::{Backoff, Expansion, Rules},
    election::{LeaseName, Timings},
    telemetry::http::Endpoint,
};
use std::{collections::BTreeMap, path::Path, time::Duration};

const RECOVER: &str = "RecoverVolumeExpansionFailure";
const ANNOTATE: &str = "AnnotateFsResize";
const CLASSES: &str = "VolumeAttributesClass";
const RELEASE: &str = "ReleaseLeaderElectionOnExit";
/// Upstream takes an interval of zero and then spins.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Options {
    pub flags: Flags,
    /// Whether any was given.
    pub has_flags: bool,
    /// `NODE_NAME`, with `--node-deployment`.
    pub node: Option<String>,
    /// Words after the last flag.
    pub ignored: Vec<String>,
}

impl Options {
    /// The first thing wrong with the flags taken together.
    pub fn check(&self) -> Result<(), String> {
        self.check_pairs().and_then(|()| self.check_timings())
    }

    pub fn check_pairs(&self) -> Result<(), String> {
        let flags = &self.flags;
        if Blankable::get(&flags.http_endpoint).is_some() && Blankable::get(&flags.metrics_address).is_some() {
            return Err("--http-endpoint and --metrics-address cannot both be set".into());
        }
        if flags.node_deployment && self.node.is_none() {
            return Err("--node-deployment needs the environment variable NODE_NAME".into());
        }
        Ok(())
    }

    pub fn check_timings(&self) -> Result<(), String> {
        let Some(Timings { lease, renew_deadline, retry }) = self.timings() else { return Ok(()) };
        let (lease_flag, renew_flag) = ("--leader-election-lease-duration", "--leader-election-renew-deadline");
        if retry.is_zero() {
            Err("--leader-election-retry-period must be above zero".into())
        } else if lease <= renew_deadline {
            Err(format!("{lease_flag} ({lease:?}) must be above {renew_flag} ({renew_deadline:?})"))
        } else if renew_deadline * 5 <= retry * 6 {
            Err(format!(
                "{renew_flag} ({renew_deadline:?}) must be above 1.2 times --leader-election-retry-period ({retry:?})"
            ))
        } else if lease.as_secs() >= i32::MAX as u64 {
            Err(format!("{lease_flag} is longer than a Lease can hold"))
        } else {
            Ok(())
        }
    }

    /// What was accepted, but is unlikely to be what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let unknown = self.gates().filter(|(name, _)| ![RECOVER, ANNOTATE, CLASSES, RELEASE].contains(&name.as_str()));
        let mut warnings: Vec<_> =
            unknown.map(|(name, _)| format!("Ignoring the unknown feature gate {name}")).collect();
        if self.timings().is_some_and(|it| it.lease < it.renew_deadline + it.retry) {
            let risk = "an upstream replica that shares the Lease can keep acting after it has expired";
            warnings.push(format!("The lease duration is below the renew deadline plus the retry period, so {risk}"));
        }
        if !self.ignored.is_empty() {
            let hint = "A boolean takes its value after =, not as the next word";
            warnings.push(format!("Ignoring {:?}: flags end at the first word that is not one. {hint}", self.ignored));
        }
        warnings
    }

    pub fn kubeconfig(&self) -> Option<&Path> {
        Blankable::get(&self.flags.kubeconfig).map(AsRef::as_ref)
    }

    pub fn master(&self) -> Option<&http::Uri> {
        Blankable::get(&self.flags.master)
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        Blankable::get(&self.flags.http_endpoint).or(Blankable::get(&self.flags.metrics_address))
    }

    /// As in client-go, zero means the default and a negative rate means no limit.
    pub fn rate(&self) -> Option<Rate> {
        let per_second = if self.flags.kube_api_qps == 0.0 { 50.0 } else { self.flags.kube_api_qps };
        let burst = if self.flags.kube_api_burst == 0 { 100 } else { self.flags.kube_api_burst };
        (per_second > 0.0 && per_second.is_finite()).then_some(Rate { per_second, burst })
    }

    pub fn handshake_timeout(&self) -> Duration {
        self.flags.timeout.unwrap_or(Duration::from_secs(10))
    }

    pub fn timings(&self) -> Option<Timings> {
        self.flags.leader_election.then_some(Timings {
            lease: self.flags.leader_election_lease_duration,
            renew_deadline: self.flags.leader_election_renew_deadline,
            retry: self.flags.leader_election_retry_period,
        })
    }

    pub fn lease(&self, driver: &str) -> Option<LeaseName> {
        let namespace = Blankable::get(&self.flags.leader_election_namespace).map(String::as_str);
        self.flags.leader_election.then(|| LeaseName::new(namespace, driver, self.node.as_deref()))
    }

    pub fn lease_labels(&self) -> BTreeMap<String, String> {
        self.flags.leader_election_labels.iter().flat_map(|labels| labels.0.clone()).collect()
    }

    pub fn releases_lease_on_exit(&self) -> bool {
        self.gate(RELEASE)
    }

    pub fn scope(&self, driver: &Profile) -> Scope {
        Scope { driver: driver.name.clone(), node: self.node.clone(), classes: driver.modifies && self.gate(CLASSES) }
    }

    pub fn permissions(&self, driver: &Profile) -> Vec<(Permission, Need)> {
        let lease = self.lease(&driver.name);
        let lease = lease.as_ref().map(|lease| (lease.namespace.as_str(), lease.name.as_str()));
        let pods = self.flags.handle_volume_inuse_error && driver.expansion == Expansion::Controller;
        Permission::needed(&self.scope(driver), lease, pods)
    }

    pub fn resync(&self) -> Option<Duration> {
        let period = self.flags.resync_period;
        (!period.is_zero()).then(|| period.max(Duration::from_secs(1)))
    }

    pub fn settings(&self, driver: &Profile) -> Settings {
        let flags = &self.flags;
        let (start, max) = (flags.retry_interval_start.max(SHORTEST_WAIT), flags.retry_interval_max.max(SHORTEST_WAIT));
        Settings {
            rules: Rules {
                expansion: driver.expansion,
                driver_modifies: driver.modifies,
                recover: self.gate(RECOVER),
                annotate: self.gate(ANNOTATE),
                classes: self.gate(CLASSES),
                wait_for_pods: flags.handle_volume_inuse_error,
                retry: Backoff { start, max },
            },
            workers: flags.workers as usize,
            expand_timeout: flags.timeout.unwrap_or(flags.resize_timeout),
            modify_timeout: flags.timeout.unwrap_or(flags.modify_timeout),
            extra_modify_metadata: flags.extra_modify_metadata,
            resync: self.resync(),
        }
    }

    /// As upstream's do, repeats of the flag add up, and the last word on a gate wins.
    fn gates(&self) -> impl DoubleEndedIterator<Item = &(String, bool)> {
        self.flags.feature_gates.iter().flat_map(|gates| &gates.0)
    }

    fn gate(&self, name: &str) -> bool {
        self.gates().rfind(|(gate, _)| gate == name).is_none_or(|(_, on)| *on)
    }
}
