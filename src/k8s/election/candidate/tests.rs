//! The election's rules, one race at a time.

use super::*;
use crate::{k8s::election::LeaseName, model::fixtures::at};

fn wall(seconds: f64) -> WallTime {
    WallTime(((1e9 + seconds) * 1e6) as i64)
}

fn candidate([lease, renew_deadline, retry]: [f64; 3]) -> Candidate {
    let [lease, renew_deadline, retry] =
        [lease, renew_deadline, retry].map(Duration::from_secs_f64);
    let mut candidate = Candidate::new(
        "host".into(),
        None,
        Timings {
            lease,
            renew_deadline,
            retry,
        },
        7,
    );
    candidate.set_watching(true);
    candidate
}

/// The write that is due at `time`, as the server would store it.
fn write(candidate: &mut Candidate, time: f64) -> Stored {
    match candidate.next(at(time), wall(time)) {
        LeaseStep::Write(record, version) => Stored {
            record,
            version: Version(version.map_or(1, |it| it.0 + 1)),
        },
        other => panic!("expected a write, not {other:?}"),
    }
}

fn leader(timings: [f64; 3]) -> (Candidate, Stored) {
    let mut candidate = candidate(timings);
    candidate.saw(None, at(0.0));
    let lease = write(&mut candidate, 0.0);
    candidate.saw(Some(lease.clone()), at(0.0));
    (candidate, lease)
}

const DEFAULTS: [f64; 3] = [15.0, 10.0, 5.0];

#[test]
fn the_deadline_counts_from_when_the_renewal_was_sent() {
    let (mut candidate, _) = leader(DEFAULTS);
    let renewal = write(&mut candidate, 5.0);
    candidate.saw(Some(renewal), at(9.0));
    assert_eq!(candidate.deadline(), Some(at(15.0)));
}

#[test]
fn a_failed_renewal_is_tried_again_within_a_second() {
    let (mut candidate, lease) = leader(DEFAULTS);
    write(&mut candidate, 5.0);
    candidate.failed(at(5.0), Pace::default());
    assert_eq!(
        candidate.next(at(5.0), wall(5.0)),
        LeaseStep::SleepUntil(at(5.5))
    );
    assert_eq!(candidate.next(at(5.5), wall(5.5)), LeaseStep::Read);
    candidate.saw(Some(lease), at(5.5));
    write(&mut candidate, 5.5);
}

#[test]
fn retry_after_is_kept_to_but_a_leader_has_a_last_try_before_its_deadline() {
    let busy = Pace {
        at_least: Duration::from_secs(8),
        jitter: 0.0,
    };
    for (mut candidate, next_try) in [(leader(DEFAULTS).0, 9.0), (candidate(DEFAULTS), 13.0)] {
        candidate.failed(at(5.0), busy);
        assert_eq!(
            candidate.next(at(5.0), wall(5.0)),
            LeaseStep::SleepUntil(at(next_try))
        );
    }
}

#[test]
fn a_record_with_our_name_that_we_did_not_send_is_anothers() {
    let (_, predecessor) = leader(DEFAULTS);
    let mut restarted = candidate(DEFAULTS);
    restarted.saw(Some(predecessor), at(1.0));
    assert_eq!(
        (restarted.deadline(), restarted.next(at(1.0), wall(1.0))),
        (None, LeaseStep::SleepUntil(at(16.0)))
    );
}

#[test]
fn a_deleted_lease_is_waited_out_from_when_its_deletion_was_seen() {
    let (_, lease) = leader(DEFAULTS);
    let mut standby = candidate(DEFAULTS);
    standby.saw(Some(lease), at(0.0));
    standby.saw(None, at(14.0));
    assert_eq!(
        standby.next(at(16.0), wall(16.0)),
        LeaseStep::SleepUntil(at(29.0))
    );
}

#[test]
fn a_watch_event_older_than_a_reply_is_ignored() {
    let (mut candidate, lease) = leader(DEFAULTS);
    candidate.watched(
        Some(Stored {
            record: LeaseRecord {
                holder: "earlier".into(),
                ..lease.record
            },
            version: Version(0),
        }),
        at(1.0),
    );
    assert_eq!(candidate.deadline(), Some(at(10.0)));
}

#[test]
fn a_release_that_may_still_land_leaves_no_right_to_act() {
    let (mut candidate, lease) = leader(DEFAULTS);
    assert!(
        matches!(candidate.resign(wall(1.0)), Some(LeaseStep::Write(LeaseRecord { holder, .. }, _)) if holder.is_empty())
    );
    candidate.saw(Some(lease), at(2.0));
    assert_eq!(candidate.deadline(), None);
    let renewal = write(&mut candidate, 2.0);
    candidate.saw(Some(renewal), at(2.0));
    assert_eq!(candidate.deadline(), Some(at(12.0)));
}

#[test]
fn renewals_that_client_go_cannot_tell_apart_do_not_outlast_its_count() {
    let (mut candidate, _) = leader([2.0, 1.75, 0.25]);
    for time in [0.25, 0.5, 0.75] {
        let renewal = write(&mut candidate, time);
        candidate.saw(Some(renewal), at(time));
    }
    assert!(candidate.deadline() < Some(at(2.0)));
}

#[test]
fn lease_names_are_upstreams_and_a_nodes_is_valid_and_its_own() {
    assert_eq!(
        LeaseName::for_driver("ebs.csi.aws.com", None),
        "external-resizer-ebs-csi-aws-com"
    );
    assert_eq!(
        LeaseName::for_driver("a_b.", None),
        "external-resizer-a-b-X".to_lowercase()
    );
    let long = "n".repeat(250);
    let names = ["a.b", "a-b", &format!("{long}1"), &format!("{long}2")]
        .map(|node| LeaseName::for_driver("d", Some(node)));
    assert!(names[0] != names[1] && names[2] != names[3] && names[3].len() <= 253);
}

#[test]
fn a_wall_clock_that_steps_back_does_not_cost_the_term() {
    let (mut candidate, _) = leader(DEFAULTS);
    for time in [5.0, 10.0, 15.0, 20.0] {
        let LeaseStep::Write(record, _) = candidate.next(at(time), wall(time - 3600.0)) else {
            panic!("no renewal")
        };
        candidate.saw(
            Some(Stored {
                record,
                version: Version(time as u64),
            }),
            at(time),
        );
        assert_eq!(candidate.deadline(), Some(at(time + 10.0)));
    }
}

#[test]
fn a_record_is_taken_at_once_only_by_the_next_holder_of_its_lock() {
    let (_, mut predecessor) = leader(DEFAULTS);
    predecessor.record.lock = Some("pod 1".into());
    for (lock, waits) in [(Some("pod 1"), false), (Some("pod 2"), true), (None, true)] {
        let mut restarted = Candidate {
            lock: lock.map(Into::into),
            ..candidate(DEFAULTS)
        };
        restarted.saw(Some(predecessor.clone()), at(1.0));
        assert_eq!(restarted.deadline(), None);
        assert_eq!(
            restarted.next(at(1.0), wall(1.0)) == LeaseStep::SleepUntil(at(16.0)),
            waits
        );
    }
}

#[test]
fn a_record_of_our_locks_is_no_proof_once_it_is_old_or_another_has_been_seen() {
    let (_, mut own) = leader(DEFAULTS);
    own.record.lock = Some("pod 1".into());
    let mut released = own.clone();
    released.record.holder.clear();
    for (seen_first, age, resumes) in [
        (None, 9.0, true),
        (None, 10.0, false),
        (None, -1.0, false),
        (Some(released), 1.0, false),
    ] {
        let mut restarted = Candidate {
            lock: Some("pod 1".into()),
            ..candidate(DEFAULTS)
        };
        if let Some(other) = seen_first {
            restarted.saw(Some(other), at(20.0));
        }
        restarted.saw(Some(own.clone()), at(20.0));
        assert_eq!(
            matches!(restarted.next(at(20.0), wall(age)), LeaseStep::Write(..)),
            resumes,
            "{age}"
        );
    }
}

#[test]
fn a_restored_lease_is_waited_out_though_it_is_released() {
    let (_, mut lease) = leader(DEFAULTS);
    let mut standby = candidate(DEFAULTS);
    standby.saw(
        Some(Stored {
            version: Version(9),
            ..lease.clone()
        }),
        at(0.0),
    );
    lease.record.holder.clear();
    standby.saw(Some(lease), at(1.0));
    assert_eq!(
        standby.next(at(1.0), wall(1.0)),
        LeaseStep::SleepUntil(at(16.0))
    );
}

#[test]
fn a_leader_whose_watch_ends_reads_the_lease_at_once() {
    let (mut candidate, _) = leader(DEFAULTS);
    candidate.watch_ended();
    assert_eq!(candidate.next(at(1.0), wall(1.0)), LeaseStep::Read);
}

#[test]
fn a_request_that_timed_out_is_followed_by_one_with_twice_the_time() {
    let [lease, renew_deadline, retry] = [60, 10, 8].map(Duration::from_secs);
    let timings = Timings {
        lease,
        renew_deadline,
        retry,
    };
    let next = |last: &Duration| Some(timings.request_timeout(true, *last));
    let limits = std::iter::successors(next(&Duration::ZERO), next).take(5);
    assert_eq!(
        limits.map(|it| it.as_secs()).collect::<Vec<_>>(),
        [1, 2, 4, 8, 10]
    );
}

#[test]
fn after_an_outage_the_holder_renews_before_a_standby_takes_over() {
    let (mut holder, lease) = leader(DEFAULTS);
    let mut standby = candidate(DEFAULTS);
    standby.saw(Some(lease.clone()), at(0.0));
    for candidate in [&mut holder, &mut standby] {
        write(candidate, 15.0);
        candidate.failed(at(15.0), Pace::default());
        candidate.saw(Some(lease.clone()), at(20.0));
    }
    write(&mut holder, 20.0);
    assert_eq!(
        standby.next(at(20.0), wall(20.0)),
        LeaseStep::SleepUntil(at(22.0))
    );
    write(&mut standby, 22.0);
}
