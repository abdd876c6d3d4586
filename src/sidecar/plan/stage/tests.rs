use super::*;
use crate::{
    model::{
        AttributesClasses, ConditionKind, Usage,
        fixtures::{at, gib, pair},
    },
    sidecar::plan::{Placement, Rules},
};
use ResizeState::*;

/// Of a claim that has 1Gi and an allocation of 5Gi, and that a pod uses.
fn assess(
    request: i64,
    disk: i64,
    state: Option<ResizeState>,
    conditions: &[(ConditionKind, &str, &str)],
) -> (Claim, Option<Assessment>) {
    let (mut claim, mut volume) = pair("data", 1);
    claim.request = gib(request);
    claim.resize.allocated = state.is_some().then(|| gib(5));
    claim.resize.state = state;
    volume.capacity = gib(disk);
    for (kind, reason, message) in conditions {
        claim.resize.conditions.set(*kind, reason, message);
    }
    let view = View {
        rules: &Rules::FOR_TESTS,
        claim: &claim,
        volume: &volume,
        classes: &AttributesClasses::default(),
        usage: Usage::ByPod("app".into()),
        placement: Placement::Here,
        owes_node_step: false,
        now: at(0.0),
    };
    let assessment = Assessment::of(Operation::Expand, &view);
    (claim, assessment)
}

const MARKED: (ConditionKind, &str, &str) = (Resizing, "", "");

#[test]
fn each_stage_follows_from_the_claim_and_its_volume() {
    let working = || Some(ControllerResizeInProgress);
    let failed = |code, message| vec![MARKED, (ControllerResizeError, code, message)];
    let pending = (FileSystemResizePending, "", "");
    let cases = [
        (1, 1, None, vec![], None),
        (5, 1, None, vec![], Some(Stage::Queued)),
        (5, 1, working(), vec![MARKED], Some(Stage::InProgress)),
        (
            5,
            1,
            working(),
            failed("Internal", "no luck"),
            Some(Stage::Retrying),
        ),
        (
            5,
            1,
            working(),
            failed("Internal", "5GiB is too large"),
            Some(Stage::Infeasible),
        ),
        (
            5,
            1,
            working(),
            failed("FailedPrecondition", "no luck"),
            Some(Stage::InUse),
        ),
        // After a final answer the lower request is next, and after a busy one the old target stays.
        (
            3,
            1,
            working(),
            failed("Internal", "no luck"),
            Some(Stage::Queued),
        ),
        (
            3,
            1,
            working(),
            failed("Internal", "in OPTIMIZING state"),
            Some(Stage::Retrying),
        ),
        (
            5,
            1,
            Some(ControllerResizeInfeasible),
            vec![MARKED],
            Some(Stage::Infeasible),
        ),
        (
            5,
            5,
            Some(NodeResizePending),
            vec![pending],
            Some(Stage::NodePending),
        ),
        (
            5,
            5,
            Some(NodeResizeInProgress),
            vec![pending, (NodeResizeError, "", "no")],
            Some(Stage::NodeFailing),
        ),
        (
            5,
            5,
            Some(NodeResizeInfeasible),
            vec![pending],
            Some(Stage::NodeInfeasible),
        ),
        (
            5,
            1,
            Some(Unknown("New".into())),
            vec![],
            Some(Stage::Unsupported),
        ),
    ];
    for (request, disk, state, conditions, expected) in cases {
        let (claim, assessment) = assess(request, disk, state, &conditions);
        assert_eq!(
            assessment.map(|it| it.stage),
            expected,
            "{:?}",
            claim.resize
        );
    }
}

#[cfg(feature = "ctl")]
#[test]
fn a_warning_adds_what_the_claim_does_not_show() {
    let rpc = |code| format!("rpc error: code = {code} desc = no luck");
    let cases = [
        (None, wording::CANNOT_EXPAND.into(), Stage::Unsupported),
        (None, "the quota is exceeded".into(), Stage::Blocked),
        (None, rpc("OutOfRange"), Stage::Queued),
        (
            Some(ControllerResizeInProgress),
            rpc("Unavailable"),
            Stage::Retrying,
        ),
        (
            Some(ControllerResizeInProgress),
            rpc("OutOfRange"),
            Stage::InProgress,
        ),
    ];
    for (state, warning, expected) in cases {
        let conditions = &[MARKED][..usize::from(state.is_some())];
        let (claim, assessment) = assess(5, 1, state, conditions);
        let mut assessment = assessment.unwrap();
        assessment.warned(Operation::Expand, &claim, warning.clone());
        assert_eq!(assessment.stage, expected, "{warning}");
    }
}
