//! A whole resize against API servers that keep less than they are sent.

use super::fixtures::{gib, pair};
use csi_resizer::{
    decide::{Answer, Call, Grown, Outcome, Placement, Progress, Rules, Task, Usage, View},
    model::{Claim, Classes, ConditionKind, Volume, VolumeEdit},
};
use std::time::Instant;

/// Runs until nothing is left to do. `store` is the server's part in each write. Returns the tasks, a letter each.
fn run(claim: &mut Claim, volume: &mut Volume, store: impl Fn(&mut Claim)) -> String {
    let (rules, classes, now) = (Rules::default(), Classes::default(), Instant::now());
    let (mut progress, mut tasks, mut outcome) = (Progress::default(), String::new(), None);
    while tasks.len() < 20 {
        let view = View {
            rules: &rules,
            claim,
            volume,
            classes: &classes,
            usage: Usage::Free,
            placement: Placement::Here,
            now,
        };
        outcome.take().into_iter().for_each(|outcome| progress.finished(&view, outcome));
        let Some(task) = progress.advance(&view, |_| [true; 2]).task else { break };
        outcome = Some(Outcome::Done);
        tasks.push(match task {
            Task::WriteClaim(edit) => {
                claim.resize = edit.resize.clone().unwrap();
                store(claim);
                assert!(edit.is_kept_in(claim));
                'C'
            }
            Task::WriteVolume(VolumeEdit::Resize { capacity, pre_resize }) => {
                (volume.capacity, volume.pre_resize) = (capacity, pre_resize.is_some());
                'V'
            }
            Task::Call(calls) => {
                let [Call::Expand(capacity)] = calls[..] else { panic!("{calls:?}") };
                outcome =
                    Some(Outcome::Answered(Answer::expanded(capacity, Ok(Grown { capacity, node_must_act: true }))));
                'D'
            }
            other => panic!("{other:?}"),
        });
    }
    tasks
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
        assert!(claim.resize.conditions.has(ConditionKind::FileSystemResizePending));
        assert!(!run(&mut claim, &mut volume, store).contains('D'), "the next leader leaves it to the node");
    }
}
