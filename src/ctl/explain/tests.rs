//! From facts to advice.

use super::{Judge, Report, render};
use crate::{
    ctl::{
        cluster::{
            ClusterFlags,
            follow::{Known, Reading},
        },
        gather::Facts,
    },
    k8s::{
        client::ApiError,
        election::{LeaseHolder, LeaseName},
    },
    model::{
        Claim,
        ConditionKind::*,
        ObjectKey, ResizeState,
        fixtures::{DRIVER, gib, pair},
    },
    sidecar::plan::Rules,
    sizing::{Mount, Mounts, Owner, PodSummary, StatefulSet, Warning, read::Objects},
};

fn one<T>(namespace: &str, name: &str, object: T) -> Known<T> {
    Objects::from([(ObjectKey::new(namespace, name), object)]).into()
}

/// A claim of 1Gi that requests 5Gi, with all around it readable.
fn queued(name: &str) -> (Claim, Facts) {
    let (claim, volume) = pair(name, 1);
    let facts = Facts {
        volumes: one("", name, Some(volume)),
        leases: Objects::new().into(),
        pods: Mounts::default().into(),
        warnings: Objects::new().into(),
        ..Facts::default()
    };
    (
        Claim {
            request: gib(5),
            ..claim
        },
        facts,
    )
}

fn failed(name: &str, code: &str, message: &str) -> (Claim, Facts) {
    let (mut claim, mut facts) = queued(name);
    let message = format!("rpc error: code = {code} desc = {message}");
    claim.resize.allocated = Some(gib(5));
    claim.resize.state = Some(ResizeState::ControllerResizeInProgress);
    claim.resize.conditions.set(Resizing, "", "");
    if code != "DeadlineExceeded" {
        claim
            .resize
            .conditions
            .set(ControllerResizeError, code, &message);
    }
    let warning = Warning {
        about: claim.uid.clone(),
        reason: "VolumeResizeFailed".into(),
        message,
        ..Warning::default()
    };
    facts.warnings = one("ns", "event", warning);
    (claim, facts)
}

fn mounted(claim: &Claim, facts: &mut Facts, owner: Option<&str>) {
    let pod = PodSummary {
        node: "node".into(),
        owner: owner.map(|kind| {
            Owner {
                kind: kind.into(),
                name: "db".into(),
                ..Owner::default()
            }
            .into()
        }),
        mounts: [Mount {
            claim: claim.key.clone(),
            ..Mount::default()
        }]
        .into(),
        ..PodSummary::default()
    };
    facts
        .pods
        .objects
        .set(ObjectKey::new("ns", "db-2"), Some(pod));
}

fn report((claim, facts): &(Claim, Facts)) -> Report {
    Judge::new(facts, &Rules::FOR_TESTS, &ClusterFlags::default())
        .explain(claim)
        .remove(0)
}

fn text(case: &(Claim, Facts)) -> String {
    render::explanation(&[report(case)], None)
}

#[test]
fn each_reported_failure_gets_advice_that_fits_it() {
    let cases = [
        (
            "OutOfRange",
            "cannot schedule 53686017392640 more bytes to disk",
            "Quota",
            "resize data -n ns --size SIZE",
        ),
        ("Internal", "not enough space", "Quota", "pool is full"),
        (
            "InvalidArgument",
            "provided secret is empty",
            "Credentials",
            "controllerExpandSecretRef",
        ),
        (
            "Internal",
            "ServerFaultCode: NoPermission",
            "Credentials",
            "refuses the driver's credentials",
        ),
        (
            "Internal",
            "Only Disk CachingType 'None' is supported for disk with size greater than 4095 GB",
            "CachingMode",
            "host caching to None",
        ),
        (
            "DeadlineExceeded",
            "expansion from existing capacity 1 to requested capacity 5 failed",
            "Timeout",
            "driver's log",
        ),
        (
            "Internal",
            "Storage volumes can only be resized up",
            "AlreadyLarger",
            "request more than that",
        ),
        ("OutOfRange", "no luck", "Unknown", "above 1Gi"),
        (
            "NotFound",
            "no such disk",
            "NotFound",
            "cannot find the disk",
        ),
        ("InvalidArgument", "bad fsType", "Unknown", "not the size"),
        (
            "InvalidArgument",
            "due to being rate limited",
            "RateLimit",
            "nothing needs fixing",
        ),
        (
            "FailedPrecondition",
            "it has snapshots",
            "Snapshots",
            "Delete its snapshots",
        ),
        ("Internal", "no luck", "Unknown", "not known"),
    ];
    for (code, message, cause, advice) in cases {
        let case = failed("data", code, message);
        assert_eq!(report(&case).cause, Some(cause), "{message}");
        assert!(text(&case).contains(advice), "{}", text(&case));
    }
}

#[test]
fn a_pod_is_stopped_in_the_way_that_its_owner_allows() {
    let cases = [
        (None, false, Some("kubectl delete pod db-2 -n ns")),
        (
            Some("StatefulSet"),
            false,
            Some("kubectl scale statefulset db -n ns --replicas=2"),
        ),
        (Some("StatefulSet"), true, Some("\"whenScaled\":\"Retain\"")),
        (Some("ReplicaSet"), false, None),
    ];
    for (owner, deletes_scaled_down, command) in cases {
        let (claim, mut facts) = failed("data", "FailedPrecondition", "volume is attached to node");
        mounted(&claim, &mut facts, owner);
        let set = StatefulSet {
            key: ObjectKey::new("ns", "db"),
            ordinals: 0..3,
            deletes_scaled_down,
            ..StatefulSet::default()
        };
        facts.sets = one("ns", "db", set);
        let printed = report(&(claim, facts)).advice.command;
        assert_eq!(printed.is_some(), command.is_some());
        assert!(
            printed
                .clone()
                .unwrap_or_default()
                .contains(command.unwrap_or_default()),
            "{printed:?}"
        );
    }
}

#[test]
fn a_running_pod_is_annotated_and_not_restarted() {
    let (mut claim, mut facts) = queued("data");
    facts.volumes = one("", "data", Some(pair("data", 5).1));
    claim.resize.conditions.set(FileSystemResizePending, "", "");
    mounted(&claim, &mut facts, None);
    let command = report(&(claim, facts)).advice.command.unwrap();
    assert!(
        command.starts_with("kubectl annotate pod db-2 -n ns --overwrite csi-resizer/nudged-at=")
    );
}

#[test]
fn a_first_moment_reads_like_an_outage_only_if_nobody_leads() {
    for (holder, words) in [("pod", "its turn"), ("", "leader")] {
        let (claim, mut facts) = queued("data");
        let holder = LeaseHolder {
            name: holder.into(),
            ..LeaseHolder::default()
        };
        facts.leases = one("kube-system", &LeaseName::for_driver(DRIVER, None), holder);
        let report = report(&(claim, facts));
        assert_eq!(report.waiting_for().unwrap(), words);
        assert_eq!(serde_json::json!(report)["waitingFor"], "leader");
    }
}

#[test]
fn claims_that_fail_alike_share_one_explanation_and_one_command() {
    let reports =
        [("a", "OutOfRange"), ("b", "NotFound"), ("c", "OutOfRange")].map(|(name, code)| {
            report(&failed(
                &format!("data-{name}"),
                code,
                &format!("disk of data-{name}, request 7{name}"),
            ))
        });
    let text = render::explanation(&reports, None);
    assert_eq!(text.matches("Explanation:").count(), 2, "{text}");
    assert!(
        text.contains("csi-resizer resize data-a data-c -n ns --size SIZE"),
        "{text}"
    );
}

#[test]
fn a_failure_is_not_called_a_missing_permission() {
    let (claim, mut facts) = queued("data");
    (facts.needed.leases, facts.needed.warnings) = (true, true);
    facts.leases.reading = Reading::Failed(ApiError::status(500, "broken"));
    facts.warnings.reading = Reading::Failed(ApiError::status(403, "no"));
    let text = text(&(claim, facts));
    assert!(
        text.contains("You may not read events, so")
            && text.contains("Reading leases failed: broken."),
        "{text}"
    );
}
