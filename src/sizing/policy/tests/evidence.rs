//! What does not justify a step, and how a step is judged.

use super::*;

const NONE: [&str; 0] = [];

#[test]
fn one_burst_earns_one_step() {
    let mut scene = Scene::new();
    scene.resize(5);
    assert_eq!(
        scene.run(600, |minute| 0.7 + 4.0 * minute.min(1.0)),
        ["6Gi"]
    );
}

#[test]
fn two_samples_make_no_rate() {
    for (first, second, apart) in [(10.0, 25.0, 2), (20.0, 26.0, 1)] {
        let mut scene = Scene::using(first);
        scene.now += (apart - 1) * MINUTE;
        assert_eq!(scene.run(600, |_| second), NONE);
    }
}

#[test]
fn a_rate_ends_with_the_writing() {
    assert_eq!(Scene::new().run(600, |minute| 3.0 * minute.min(15.0)), NONE);
    let mut scene = Scene::new();
    scene.fill(70.0, 120.0);
    assert_eq!(scene.outcome(), "150Gi");
    assert_eq!(scene.run(600, |_| 70.0), NONE);
}

#[test]
fn a_rate_does_not_outlive_its_mount() {
    for hours_between in [0, 5] {
        let mut scene = Scene::new();
        scene.fill(60.0, 180.0);
        scene.now += hours_between * HOUR;
        scene.pod.id = Fingerprint::of("an idle pod");
        scene.seen.mounted_by([&scene.pod].into_iter());
        scene.measure(60.0);
        assert_eq!(scene.outcome(), "Enough");
    }
}

#[test]
fn a_steady_writer_keeps_the_days_last_changes_for_when_it_needs_them() {
    let mut scene = Scene::new();
    let steps = scene.run(24 * 60, |minute| 70.0 + minute / 6.0);
    assert!(steps.len() <= 4, "{steps:?}");
    assert!(scene.claim.capacity > 310 * GIB, "{steps:?}");
}

#[test]
fn a_volume_that_no_pod_can_write_to_does_not_grow() {
    let mut scene = Scene::using(95.0);
    scene.claim.is_read_only = true;
    assert_eq!(scene.outcome(), "ReadOnly");
    scene.claim.is_read_only = false;
    scene.pod.mounts[0].is_read_only = true;
    assert_eq!(scene.outcome(), "ReadOnly");
}

#[test]
fn it_waits_for_the_resize_and_then_for_a_later_sample_even_across_a_restart() {
    let mut scene = Scene::using(99.0);
    let before = scene.sample(99.0);
    scene.write();
    assert_eq!(scene.outcome(), "Resizing");
    scene.finish();
    assert_eq!(scene.outcome(), "AwaitingSample");
    scene.restart();
    scene.read(Ok(VolumeStats {
        time: scene.now,
        ..before
    }));
    assert_eq!(scene.outcome(), "AwaitingSample");
    scene.now += HOUR;
    scene.measure(99.0);
    assert_eq!(scene.outcome(), "Enough");
}

#[test]
fn a_sample_from_before_someone_elses_resize_does_not_count_though_the_nodes_clock_is_ahead() {
    for restarts in [false, true] {
        let mut scene = Scene::new();
        scene.restart();
        let old = VolumeStats {
            time: scene.now + MINUTE + 45,
            ..scene.sample(95.0)
        };
        scene.claim.request = 150 * GIB;
        scene.finish();
        if restarts {
            scene.restart();
        }
        scene.read(Ok(old));
        assert_eq!(scene.outcome(), "AwaitingSample");
    }
}

#[test]
fn free_space_that_lags_behind_the_total_earns_no_second_step() {
    for restarts in [false, true] {
        let mut scene = Scene::using(92.0);
        scene.step();
        if restarts {
            scene.restart();
        }
        let lagging = |it: &mut VolumeStats| it.bytes.available = 8 * GIB;
        assert_eq!(scene.run_with(60, |_| 92.0, lagging), NONE);
        let told = if restarts {
            "its free space did not grow"
        } else {
            "do not add up"
        };
        assert!(scene.message().contains(told), "{}", scene.message());
        scene.measure(92.0);
        assert_eq!(scene.outcome(), "Enough");
    }
}

#[test]
fn free_space_may_lag_after_a_resize_that_no_earlier_sample_shows() {
    let mut scene = Scene::new();
    scene.claim.request = 120 * GIB;
    scene.finish();
    assert_eq!(
        scene.run_with(14, |_| 92.0, |it| it.bytes.available = 8 * GIB),
        NONE
    );
}

#[test]
fn it_does_not_act_on_stats_that_it_cannot_trust() {
    let mut old = Scene::new();
    old.measure_with(95.0, |it| it.time -= 6 * MINUTE);
    assert_eq!(old.outcome(), "AwaitingSample");
    for _ in 0..2 {
        old.measure_with(95.0, |it| it.time -= 6 * MINUTE);
    }
    assert!(old.message().contains("kubelet's last stats are 6m old"));
    assert!(old.message().contains("free, 6m ago"));

    let mut ahead = Scene::new();
    ahead.measure_with(95.0, |it| it.time += HOUR);
    assert_eq!(ahead.outcome(), "AwaitingSample");
    ahead.measure(95.0);
    assert_eq!(ahead.outcome(), "110Gi");

    let mut scene = Scene::using(95.0);
    scene.read(Err(StatsError::Inconsistent));
    assert_eq!(scene.outcome(), "AwaitingSample");
    scene.seen.mounted_by([].into_iter());
    assert_eq!(scene.outcome(), "NotMounted");
    scene.claim.is_block = true;
    assert_eq!(scene.outcome(), "BlockVolume");
}

#[test]
fn it_stops_if_the_last_step_did_not_help() {
    let mut scene = Scene::using(95.0);
    let before = scene.sample(95.0);
    scene.step();
    scene.restart();
    assert_eq!(
        scene.run_with(60, |_| 95.0, |it| it.bytes = before.bytes),
        NONE
    );
    assert_eq!(scene.outcome(), "DidNotHelp");
    assert!(scene.message().contains("its file system did not grow"));
}

#[test]
fn a_step_that_helped_is_not_judged_again_when_the_total_falls() {
    let mut scene = Scene::new();
    scene.class.provisioner = "zfs.csi.openebs.io".into();
    assert_eq!(scene.run(10, |_| 95.0), ["110Gi"]);
    scene.restart();
    scene.now += HOUR;
    scene.measure_with(95.0, |it| it.bytes = VolumeStats::full(95 * GIB).bytes);
    assert_eq!(scene.outcome(), "122Gi");
}

#[test]
fn inodes_count_until_a_step_frees_none() {
    let inodes = |total, used| {
        Some(Amounts {
            total,
            used,
            available: total - used,
        })
    };
    let mut scene = Scene::new();
    scene.measure_with(1.0, |it| it.inodes = inodes(1000, 990));
    assert_eq!(
        scene.message(),
        "Growing from 100Gi to 110Gi: 99% of its inodes are used, and at least 10% must stay free."
    );
    scene.step();
    scene.measure_with(1.0, |it| it.inodes = inodes(1200, 990));
    assert_eq!(scene.outcome(), "Enough");

    // Some CephFS drivers count the files, and always report none free.
    let mut scene = Scene::new();
    let none_free = |it: &mut VolumeStats| it.inodes = inodes(it.time as u64, it.time as u64);
    assert_eq!(scene.run_with(3000, |_| 1.0, none_free), ["112Gi"]);
    assert!(
        scene
            .message()
            .contains("number of free inodes did not grow")
    );
}

#[test]
fn a_history_that_0_3_0_wrote_still_counts() {
    let mut scene = Scene::using(95.0);
    let time = |hours: i64| scene.now - hours * HOUR;
    let changes = [4, 3, 2, 1].map(|it| json!({"time": time(it), "bytes": (101 - it) << 30}));
    let before = json!({"capacityBytes": 99 * GIB, "usedBytes": 90 * GIB, "inodes": 0});
    let step =
        json!({"time": time(1), "fromBytes": 99 * GIB, "toBytes": 100 * GIB, "before": before});
    let uid = scene.claim.uid.as_str();
    let history = json!({"version": 1, "uid": uid, "changes": changes, "lastStep": step});
    scene.annotate("history", &history.to_string());
    assert!(scene.message().contains("limit is 4 changes in 24 hours"));
    scene.measure_with(95.0, |it| it.bytes = VolumeStats::full(99 * GIB).bytes);
    assert_eq!(scene.outcome(), "DidNotHelp");
}
