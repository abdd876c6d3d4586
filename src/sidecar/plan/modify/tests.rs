use super::*;
use crate::{
    model::{
        Claim, Code, Usage, Volume,
        fixtures::{DRIVER, at, pair},
    },
    sidecar::plan::{Placement, Rules},
};

/// The classes gold and iron exist, and theirs is another driver's.
fn step(rules: &Rules, claim: &Claim, volume: &Volume, memory: &Memory) -> Step {
    let class = |(name, driver): (&str, &str)| AttributesClass {
        name: name.into(),
        driver: driver.into(),
        ..AttributesClass::default()
    };
    let classes = [("gold", DRIVER), ("iron", DRIVER), ("theirs", "other")]
        .into_iter()
        .map(class)
        .collect();
    let view = View {
        rules,
        claim,
        volume,
        classes: &classes,
        usage: Usage::Free,
        placement: Placement::Here,
        owes_node_step: false,
        now: at(0.0),
    };
    next(&view, memory)
}

fn wanting(class: Option<&str>, underway: Option<(&str, ModifyState)>) -> (Claim, Volume) {
    let (mut claim, volume) = pair("data", 1);
    claim.attributes_class = class.map(String::from);
    if let Some((target, state)) = underway {
        claim.modify.underway = Some(Modification {
            target: target.into(),
            state,
        });
        claim.modify.conditions.set(ModifyingVolume, "", "");
    }
    (claim, volume)
}

fn summary(step: Step) -> String {
    match step {
        Step::Begin { edit, .. } => {
            format!("begin {}", edit.modify.unwrap().underway.unwrap().target)
        }
        Step::Call {
            call: Call::Modify(class),
            ..
        } => format!("call {}", class.name),
        Step::Record { edit, .. } => format!(
            "record {:?}",
            edit.modify.unwrap().underway.map(|it| it.state)
        ),
        Step::Stopped(_, message) => message,
        other => format!("{other:?}"),
    }
}

#[test]
fn the_recorded_target_comes_first_only_while_it_is_uncertain() {
    use ModifyState::*;
    let cases = [
        (None, None, false, "Done"),
        (Some("gold"), None, false, "begin gold"),
        (Some("gold"), Some(("gold", InProgress)), false, "call gold"),
        (Some("iron"), Some(("gold", InProgress)), false, "call gold"),
        (Some("iron"), Some(("gold", InProgress)), true, "begin iron"),
        (
            Some("iron"),
            Some(("gold", Infeasible)),
            false,
            "begin iron",
        ),
        (
            Some("iron"),
            Some(("theirs", InProgress)),
            false,
            "begin iron",
        ),
        (None, Some(("gold", InProgress)), true, "call gold"),
        (
            None,
            Some(("gold", Infeasible)),
            true,
            "record Some(Infeasible)",
        ),
        (Some("nowhere"), None, false, "FindClass(\"nowhere\")"),
    ];
    for (class, underway, certain, expected) in cases {
        let (claim, volume) = wanting(class, underway.clone());
        let memory = Memory {
            certain,
            ..Memory::default()
        };
        assert_eq!(
            summary(step(&Rules::FOR_TESTS, &claim, &volume, &memory)),
            expected,
            "{class:?} {underway:?}"
        );
    }
}

#[test]
fn what_cannot_be_modified_says_why() {
    let usual = Rules::FOR_TESTS;
    let cases = [
        (
            "theirs",
            usual.clone(),
            false,
            "is for the driver \"other\"",
        ),
        ("gold", usual.clone(), true, "in-tree"),
        (
            "gold",
            Rules {
                classes: false,
                ..usual.clone()
            },
            false,
            GATE_IS_OFF,
        ),
        (
            "gold",
            Rules {
                driver_modifies: false,
                ..usual
            },
            false,
            CANNOT_MODIFY,
        ),
    ];
    for (class, rules, in_tree, cause) in cases {
        let (claim, volume) = wanting(Some(class), None);
        let said = summary(step(
            &rules,
            &claim,
            &Volume { in_tree, ..volume },
            &Memory::default(),
        ));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn an_answer_is_recorded_on_the_volume_first_and_only_a_refusal_is_infeasible() {
    let (claim, mut volume) = wanting(Some("gold"), Some(("gold", ModifyState::InProgress)));
    let after = |volume: &Volume, result| {
        let answer = Answer::Modify {
            class: "gold".into(),
            result,
        };
        let memory = Memory {
            answer: Some((volume.uid.clone(), answer)),
            ..Memory::default()
        };
        summary(step(&Rules::FOR_TESTS, &claim, volume, &memory))
    };
    let failure = |code, message: &str| {
        Err(Failure::Rpc {
            code,
            message: message.into(),
        })
    };
    assert!(after(&volume, Ok(())).contains("SetClass"));
    volume.class = Some("gold".into());
    assert_eq!(after(&volume, Ok(())), "record None");
    assert_eq!(
        after(&volume, failure(Code::InvalidArgument, "no")),
        "record Some(Infeasible)"
    );
    assert_eq!(
        after(
            &volume,
            failure(Code::InvalidArgument, "in OPTIMIZING state")
        ),
        "record Some(InProgress)"
    );
    assert_eq!(
        after(&volume, failure(Code::OutOfRange, "no")),
        "record Some(InProgress)"
    );
}
