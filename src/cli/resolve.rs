//! Turns flags into settings.

use super::{flags::Flags, service_flags::ServiceFlags, values::Blankable};
use crate::{
    k8s::{client::Rate, election::Timings, settings::ServiceSettings},
    model::Backoff,
    sidecar::settings::{Gates, Settings},
};
use std::time::Duration;

const GATES: [&str; 4] = [
    "RecoverVolumeExpansionFailure",
    "AnnotateFsResize",
    "VolumeAttributesClass",
    "ReleaseLeaderElectionOnExit",
];
/// Upstream takes an interval of zero and then spins.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// `ignored` are the words after the last flag.
pub(crate) fn settings(flags: Flags, ignored: &[String]) -> Settings {
    let defaults = Flags::defaults();
    let node = std::env::var("NODE_NAME")
        .ok()
        .filter(|name| flags.node_deployment && !name.is_empty());
    // As upstream's do, repeats of the flag add up, and the last word on a gate wins.
    let [recover, annotate, classes, release_on_exit] = GATES.map(|name| {
        gates(&flags)
            .rfind(|(gate, _)| gate == name)
            .is_none_or(|(_, on)| *on)
    });
    let mut service = service(&flags.service);
    service
        .warnings
        .extend(warnings(&flags, service.timings, ignored));
    if flags.node_deployment && node.is_none() {
        let conflict = "--node-deployment needs the environment variable NODE_NAME";
        service.conflicts.push(conflict.into());
    }
    Settings {
        service,
        handshake_timeout: flags.timeout.unwrap_or(defaults.resize_timeout),
        expand_timeout: flags.timeout.unwrap_or(flags.resize_timeout),
        modify_timeout: flags.timeout.unwrap_or(flags.modify_timeout),
        extra_modify_metadata: flags.extra_modify_metadata,
        node,
        dry_run: flags.dry_run,
        workers: flags.workers,
        retry: Backoff {
            start: flags.retry_interval_start.max(SHORTEST_WAIT),
            max: flags.retry_interval_max.max(SHORTEST_WAIT),
        },
        resync: (!flags.resync_period.is_zero())
            .then(|| flags.resync_period.max(Duration::from_secs(1))),
        wait_for_pods: flags.handle_volume_inuse_error,
        gates: Gates {
            recover,
            annotate,
            classes,
            release_on_exit,
        },
        socket: flags.csi_address,
    }
}

pub(crate) fn service(flags: &ServiceFlags) -> ServiceSettings {
    let endpoint = Blankable::get(&flags.http_endpoint);
    let older_endpoint = Blankable::get(&flags.metrics_address);
    let conflict = "--http-endpoint and --metrics-address cannot both be set";
    let labels = flags.leader_election_labels.iter();
    ServiceSettings {
        timings: flags.leader_election.then_some(Timings {
            lease: flags.leader_election_lease_duration,
            renew_deadline: flags.leader_election_renew_deadline,
            retry: flags.leader_election_retry_period,
        }),
        lease_namespace: Blankable::get(&flags.leader_election_namespace).cloned(),
        lease_labels: labels.flat_map(|labels| labels.0.clone()).collect(),
        kubeconfig: Blankable::get(&flags.kubeconfig).cloned(),
        master: Blankable::get(&flags.master).cloned(),
        rate: rate(flags, &Flags::defaults().service),
        endpoint: endpoint.or(older_endpoint).cloned(),
        metrics_path: flags.metrics_path.clone(),
        verbosity: flags.v,
        log_format: flags.logging_format,
        warnings: fips_warning().into_iter().collect(),
        conflicts: endpoint
            .and(older_endpoint)
            .map(|_| conflict.into())
            .into_iter()
            .collect(),
    }
}

fn gates(flags: &Flags) -> impl DoubleEndedIterator<Item = &(String, bool)> {
    flags.feature_gates.iter().flat_map(|gates| &gates.0)
}

/// As in client-go, zero means the default and a negative rate means no limit.
fn rate(flags: &ServiceFlags, defaults: &ServiceFlags) -> Option<Rate> {
    let per_second = if flags.kube_api_qps == 0.0 {
        defaults.kube_api_qps
    } else {
        flags.kube_api_qps
    };
    let burst = if flags.kube_api_burst == 0 {
        defaults.kube_api_burst
    } else {
        flags.kube_api_burst
    };
    (per_second > 0.0 && per_second.is_finite()).then_some(Rate { per_second, burst })
}

fn fips_warning() -> Option<String> {
    let godebug = std::env::var("GODEBUG").ok()?;
    let mut modes = godebug
        .split(',')
        .filter_map(|it| it.trim().strip_prefix("fips140="));
    let mode = modes
        .next_back()
        .filter(|mode| !["", "off"].contains(mode))?;
    Some(format!(
        "GODEBUG=fips140={mode} has no effect: this program has no FIPS mode, and its TLS is not FIPS-validated"
    ))
}

fn warnings(flags: &Flags, timings: Option<Timings>, ignored: &[String]) -> Vec<String> {
    let unknown = gates(flags).filter(|(name, _)| !GATES.contains(&name.as_str()));
    let mut warnings: Vec<_> = unknown
        .map(|(name, _)| format!("Ignoring the unknown feature gate {name}"))
        .collect();
    if timings.is_some_and(|it| it.lease < it.renew_deadline + it.retry) {
        let risk = "an upstream replica that shares the Lease can keep acting after it has expired";
        warnings.push(format!(
            "The lease duration is below the renew deadline plus the retry period, so {risk}"
        ));
    }

    if !ignored.is_empty() {
        let hint = "A boolean takes its value after =, not as the next word";
        warnings.push(format!(
            "Ignoring {ignored:?}: flags end at the first word that is not one. {hint}"
        ));
    }
    warnings
}
