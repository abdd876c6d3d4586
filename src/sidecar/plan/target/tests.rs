//! Every cell of the table in docs/behaviour.md.

use crate::{
    model::{
        ConditionKind, ResizeState,
        fixtures::{gib, pair},
    },
    sidecar::plan::{
        Expansion, Memory,
        target::{self, Target},
    },
};

/// Beside the sizes and the state: `final` answer, `pending` condition, `node-only` driver. An A of
/// 0 is absent.
fn target(state: &str, [r, c, a, v]: [i64; 4], given: &str) -> String {
    let (mut claim, mut volume) = pair("data", c);
    (claim.request, volume.capacity) = (gib(r), gib(v));
    claim.resize.allocated = (a > 0).then(|| gib(a));
    claim.resize.state = (state != "none").then(|| ResizeState::from(state));
    if given.contains("pending") {
        claim
            .resize
            .conditions
            .set(ConditionKind::FileSystemResizePending, "", "");
    }
    let expansion = if given.contains("node-only") {
        Expansion::NodeOnly
    } else {
        Expansion::Controller
    };
    match target::choose(
        &claim,
        &volume,
        expansion,
        &Memory {
            certain: given.contains("final"),
            ..Memory::default()
        },
    ) {
        Target::Size(size) if size == gib(r) => "R".into(),
        Target::Size(size) if size == gib(a) => "A".into(),
        Target::WaitForNode => "wait".into(),
        other => format!("{other:?}"),
    }
}

#[track_caller]
fn check(rows: &[(&str, [i64; 4], &str, &str)]) {
    for (state, sizes, given, expected) in rows {
        assert_eq!(
            target(state, *sizes, given),
            *expected,
            "{state} with R, C, A, V = {sizes:?} {given}"
        );
    }
}

#[test]
fn while_the_volume_is_below_the_request() {
    check(&[
        ("none", [20, 10, 0, 10], "", "R"),
        ("none", [20, 10, 30, 10], "", "R"),
        ("none", [20, 10, 0, 15], "pending", "R"),
        ("ControllerResizeInProgress", [20, 10, 30, 10], "", "A"),
        ("ControllerResizeInProgress", [20, 10, 15, 10], "", "A"),
        ("ControllerResizeInProgress", [20, 10, 30, 10], "final", "R"),
        ("ControllerResizeInProgress", [20, 10, 15, 15], "final", "R"),
        ("ControllerResizeInProgress", [20, 10, 0, 10], "", "R"),
        ("ControllerResizeInfeasible", [20, 10, 30, 10], "", "R"),
        ("NodeResizePending", [20, 10, 15, 15], "pending", "wait"),
        ("NodeResizePending", [20, 10, 15, 12], "pending", "A"),
        ("NodeResizeInProgress", [20, 10, 15, 15], "pending", "wait"),
        ("NodeResizeInProgress", [20, 10, 15, 12], "pending", "A"),
        ("NodeResizeInfeasible", [20, 10, 15, 15], "pending", "A"),
        (
            "NodeResizeInfeasible",
            [20, 10, 15, 15],
            "pending node-only",
            "A",
        ),
    ]);
}

#[test]
fn once_the_volume_meets_the_request() {
    check(&[
        ("none", [20, 10, 0, 20], "pending", "wait"),
        ("none", [20, 10, 0, 20], "", "R"),
        ("none", [20, 10, 10, 24], "pending", "R"),
        ("none", [20, 10, 24, 24], "", "A"),
        ("ControllerResizeInProgress", [20, 10, 24, 24], "", "A"),
        ("ControllerResizeInProgress", [20, 10, 24, 24], "final", "A"),
        ("ControllerResizeInProgress", [20, 10, 99, 24], "", "A"),
        ("ControllerResizeInProgress", [20, 10, 99, 24], "final", "R"),
        ("ControllerResizeInfeasible", [20, 10, 24, 24], "", "A"),
        ("ControllerResizeInfeasible", [20, 10, 99, 24], "", "R"),
        ("NodeResizePending", [20, 10, 24, 24], "pending", "wait"),
        ("NodeResizePending", [20, 10, 99, 24], "pending", "wait"),
        ("NodeResizeInProgress", [20, 10, 24, 24], "pending", "wait"),
        ("NodeResizeInfeasible", [20, 10, 24, 24], "pending", "A"),
        (
            "NodeResizeInfeasible",
            [20, 10, 24, 24],
            "pending node-only",
            "R",
        ),
    ]);
}

#[test]
fn a_leftover_state_counts_as_none() {
    check(&[
        ("NodeResizePending", [20, 10, 10, 12], "", "R"),
        ("NodeResizePending", [20, 10, 10, 12], "pending", "wait"),
        ("NodeResizePending", [20, 10, 10, 10], "pending", "R"),
        ("NodeResizeInfeasible", [20, 10, 10, 12], "", "R"),
        ("ControllerResizeInProgress", [20, 12, 10, 12], "", "R"),
        ("ControllerResizeInProgress", [20, 10, 10, 12], "", "A"),
    ]);
}

#[test]
fn older_names_are_understood_and_unknown_ones_left_alone() {
    check(&[
        ("ControllerResizeFailed", [20, 10, 30, 10], "", "R"),
        ("NodeResizeFailed", [20, 10, 15, 15], "pending", "A"),
        (
            "Teleporting",
            [20, 10, 15, 10],
            "",
            "UnknownState(\"Teleporting\")",
        ),
    ]);
}
