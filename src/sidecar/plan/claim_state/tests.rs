use super::*;
use crate::{
    model::{
        AttributesClasses, Claim, ConditionKind, Usage, Volume,
        fixtures::{gib, pair},
    },
    sidecar::plan::{Placement, Rules},
};
use std::time::Duration;

const RULES: Rules = Rules::FOR_TESTS;

fn view<'a>(claim: &'a Claim, volume: &'a Volume, now: Instant) -> View<'a> {
    View {
        rules: &RULES,
        claim,
        volume,
        classes: &AttributesClasses::Listing,
        usage: Usage::Free,
        placement: Placement::Here,
        owes_node_step: false,
        now,
    }
}

fn plan(state: &mut ClaimState, view: &View) -> Plan {
    let steps = state.catch_up(view);
    state.plan(
        view,
        steps,
        PerOperation::from_fn(|_| Some(Priority::FirstAttempt)),
    )
}

/// Runs until nothing is left to do. `store` is the server's part in each write.
/// Returns what was done, a letter each.
fn run(claim: &mut Claim, volume: &mut Volume, store: impl Fn(&mut Claim)) -> String {
    let mut state = ClaimState::default();
    let mut done = String::new();
    let now = crate::model::fixtures::at(0.0);
    while done.len() < 20 {
        match plan(&mut state, &view(claim, volume, now)) {
            Plan::Wait(_) => break,
            Plan::Calls(steps, _) => {
                let calls = state.calls(&view(claim, volume, now), *steps);
                let [Call::Expand(capacity)] = calls[..] else {
                    panic!("{calls:?}")
                };
                let answer = Answer::expanded(
                    capacity,
                    Ok(Grown {
                        capacity,
                        node_must_act: true,
                    }),
                );
                state.answered(&view(claim, volume, now), answer);
                done.push('D');
            }
            Plan::Request(request) => {
                match &request.step {
                    ApiStep::WriteClaim(edit) => {
                        claim.resize = edit.resize.clone().unwrap();
                        store(claim);
                        assert!(edit.is_kept_in(claim));
                        done.push('C');
                    }
                    ApiStep::WriteVolume(VolumeEdit::Resize {
                        capacity,
                        pre_resize,
                    }) => {
                        (volume.capacity, volume.pre_resize) = (*capacity, pre_resize.is_some());
                        done.push('V');
                    }
                    other => panic!("{other:?}"),
                }
                state.succeeded(&view(claim, volume, now), *request);
            }
        }
    }
    done
}

#[test]
fn it_is_three_writes_and_one_call_whichever_fields_the_server_drops() {
    let stores: [fn(&mut Claim); 3] = [
        |_| {},
        |claim| claim.resize.state = None,
        |claim| (claim.resize.state, claim.resize.allocated) = (None, None),
    ];
    for store in stores {
        let (mut claim, mut volume) = pair("data", 1);
        claim.request = gib(2);
        assert_eq!(run(&mut claim, &mut volume, store), "CDVC");
        assert!(
            claim
                .resize
                .conditions
                .has(ConditionKind::FileSystemResizePending)
        );
        assert!(
            !run(&mut claim, &mut volume, store).contains('D'),
            "the next leader leaves it to the node"
        );
    }
}

#[test]
fn a_write_that_the_api_server_failed_queues_behind_new_work_until_the_request_changes() {
    let ((mut claim, volume), mut state) = (pair("data", 1), ClaimState::default());
    claim.request = gib(2);
    let [now, later] = [0.0, 1.0].map(crate::model::fixtures::at);
    let Plan::Request(request) = plan(&mut state, &view(&claim, &volume, now)) else {
        panic!("no request")
    };
    let busy = RequestError::Delayed("busy".into(), Pace::default());
    state.failed(&view(&claim, &volume, now), &request, &busy);
    let mut demand = |claim: &Claim| state.catch_up(&view(claim, &volume, later)).demands.expand;
    assert_eq!(demand(&claim), Demand::Start(Priority::Background));
    claim.request = gib(3);
    assert_eq!(demand(&claim), Demand::Start(Priority::FirstAttempt));
}

/// The seconds at which a claim is warned, if each of its writes fails, after `queued` seconds in our queue.
fn warned_at(queued: u64) -> Vec<u64> {
    let ((mut claim, volume), mut state) = (pair("data", 1), ClaimState::default());
    claim.request = gib(2);
    let start = crate::model::fixtures::at(0.0);
    let (mut now, mut reported) = (start, Vec::new());
    while now < start + Duration::from_secs(400) {
        let view = view(&claim, &volume, now);
        match plan(&mut state, &view) {
            Plan::Request(request) => {
                let busy = RequestError::Delayed("busy".into(), Pace::default());
                state.failed(&view, &request, &busy);
            }
            Plan::Wait(Some(until)) => now = until + Duration::from_secs(queued),
            _ => panic!("no request"),
        }
        reported.extend(state.take_notices().iter().map(|_| (now - start).as_secs()));
    }
    reported
}

#[test]
fn a_busy_api_server_is_reported_after_thirty_seconds_and_then_rarely() {
    assert_eq!(warned_at(0), [31, 335]);
}

#[test]
fn time_in_our_own_queue_does_not_make_a_failure_a_lasting_one() {
    assert_eq!(warned_at(40), [31 + 8 * 40]);
}
