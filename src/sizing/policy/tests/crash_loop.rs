//! Kubelet has no stats for a pod whose only container keeps crashing.

use super::*;
use crate::sizing::Crash;

impl Scene {
    /// The container ends, and three readings give nothing.
    fn crash(&mut self, says_no_space: bool) {
        self.now += 2 * MINUTE;
        self.pod.running_since = None;
        self.pod.crash = Some(Box::new(Crash {
            time: self.now,
            ..Crash::default()
        }));
        self.pod.mounts[0].lacks_space = says_no_space;
        for _ in 0..3 {
            self.now += MINUTE;
            self.read(Err(StatsError::NoStatistics));
        }
    }
}

#[test]
fn with_no_evidence_it_does_not_grow_and_names_the_pod_and_the_command() {
    let mut scene = Scene::using(0.0);
    scene.crash(false);
    assert_eq!(scene.decision().verdict.unmet_need(), Need::Suspected);
    let message = scene.message();
    assert!(
        message.contains("(0% used, 100Gi free, 5m ago)"),
        "{message}"
    );
    assert!(message.contains("pod db-0 keeps crashing"));
    assert!(message.ends_with("run: csi-resizer resize data-db-0 -n ns --size 150Gi --wait"));
    scene.leave_in_quota(0);
    assert!(scene.message().ends_with("Raise the quota."));
}

#[test]
fn a_termination_message_earns_one_step() {
    let mut scene = Scene::using(0.0);
    scene.crash(true);
    assert_eq!(scene.outcome(), "112Gi");
    scene.step();
    assert_eq!(scene.outcome(), "AwaitingSample");
    scene.restart();
    scene.crash(true);
    assert_eq!(scene.outcome(), "CrashLoop");
}

#[test]
fn samples_that_say_that_it_would_be_full_by_the_crash_earn_a_step() {
    for (hourly, outcome) in [(10.0, "CrashLoop"), (500.0, "Growing")] {
        let mut scene = Scene::new();
        scene.fill(80.0, hourly);
        scene.crash(false);
        assert_eq!(scene.decision().verdict.as_str(), outcome);
    }
}

#[test]
fn a_sample_from_between_two_crashes_that_shows_room_rules_the_disk_out() {
    let mut scene = Scene::using(5.0);
    scene.crash(false);
    scene.measure(5.0);
    scene.crash(false);
    assert_eq!(scene.outcome(), "Enough");
}

#[test]
fn a_brief_run_does_not_end_the_crash_loop() {
    let mut scene = Scene::using(5.0);
    scene.crash(false);
    scene.pod.running_since = Some(scene.now);
    assert_eq!(scene.outcome(), "CrashLoop");
    scene.measure(5.0);
    assert_eq!(scene.outcome(), "Enough");
}

#[test]
fn a_message_that_is_about_another_disk_earns_no_second_step() {
    let mut scene = Scene::using(1.0);
    scene.crash(true);
    scene.step();
    for (used, outcome) in [(1.0, "CrashLoop"), (95.0, "Growing")] {
        scene.now += HOUR;
        scene.measure(used);
        scene.crash(true);
        assert_eq!(scene.decision().verdict.as_str(), outcome);
    }
}

#[test]
fn a_volume_that_may_have_filled_again_after_its_step_pages() {
    let mut scene = Scene::using(1.0);
    scene.crash(true);
    scene.step();
    scene.measure(95.0);
    scene.crash(false);
    assert_eq!(scene.outcome(), "CrashLoop");
}

#[test]
fn a_rate_from_before_a_long_crash_loop_earns_no_step() {
    let mut scene = Scene::new();
    scene.fill(80.0, 10.0);
    scene.now += 3 * HOUR;
    scene.crash(false);
    assert_eq!(scene.outcome(), "CrashLoop");
}

#[test]
fn a_message_earns_no_step_once_stats_from_after_a_crash_have_shown_room() {
    let mut scene = Scene::using(5.0);
    scene.crash(true);
    scene.measure(5.0);
    scene.now += MINUTE;
    scene.read(Err(StatsError::NoStatistics));
    for hours in [0, 0, 5] {
        assert_eq!(scene.decision().write, None);
        scene.now += hours * HOUR;
        scene.crash(true);
        assert_eq!(scene.outcome(), "CrashLoop");
    }
}

#[test]
fn a_step_for_another_replicas_size_does_not_make_a_message_count_again() {
    let mut scene = Scene::using(5.0);
    annotate(&mut scene.set.metadata, "same-size", "true");
    scene.crash(true);
    scene.step();
    let other = summary("data-db-1", 125, &Value::Null);
    (scene.siblings).set(ObjectKey::new("ns", "data-db-1"), Some(other.into()));
    scene.step();
    assert_eq!(scene.claim.capacity, bytes(gib(125)));
    for (used, outcome) in [(5.0, "CrashLoop"), (100.0, "Growing")] {
        scene.now += DAY;
        scene.measure(used);
        scene.crash(true);
        assert_eq!(scene.decision().verdict.as_str(), outcome);
    }
}

#[test]
fn a_replica_that_has_only_followed_another_still_gets_a_step_for_its_own_message() {
    let mut scene = Scene::using(5.0);
    annotate(&mut scene.set.metadata, "same-size", "true");
    let other = summary("data-db-1", 125, &Value::Null);
    (scene.siblings).set(ObjectKey::new("ns", "data-db-1"), Some(other.into()));
    scene.step();
    scene.now += DAY;
    scene.measure(5.0);
    scene.crash(true);
    assert_eq!(scene.decision().verdict.as_str(), "Growing");
}

#[test]
fn soon_after_a_step_only_stats_and_no_message_earn_half_as_much_again() {
    for (changes, used, size) in [
        ("4", 82.0, "125Gi"),
        ("2", 82.0, "125Gi"),
        ("4", 111.0, "168Gi"),
    ] {
        let mut scene = Scene::using(82.0);
        scene.annotate("changes-per-day", changes);
        scene.crash(true);
        scene.step();
        scene.now += MINUTE;
        scene.measure(used);
        scene.crash(true);
        assert_eq!(scene.outcome(), size);
    }
}

#[test]
fn a_crash_is_an_urgent_need_only_with_evidence_that_the_volume_is_full() {
    for (says_no_space, need) in [(false, Need::Suspected), (true, Need::Urgent)] {
        let mut scene = Scene::using(5.0);
        scene.class.allows_expansion = false;
        scene.crash(says_no_space);
        assert_eq!(scene.decision().verdict.unmet_need(), need);
    }
}
