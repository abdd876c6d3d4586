//! When a step is made, and how large it is.

use super::*;

#[test]
fn it_grows_by_a_tenth_once_free_space_is_below_the_margin() {
    assert_eq!(Scene::using(90.0).outcome(), "Enough");
    let mut scene = Scene::using(91.0);
    assert_eq!(scene.outcome(), "110Gi");
    assert_eq!(
        scene.message(),
        "Growing from 100Gi to 110Gi: 91% used, 9.0Gi free. At least 10% must stay free."
    );
    for (margin, outcome) in [
        ("5%", "Enough"),
        ("8Gi", "Enough"),
        ("30%", "130Gi"),
        ("30Gi", "121Gi"),
    ] {
        scene.annotate("min-free", margin);
        assert_eq!(scene.outcome(), outcome, "{margin}");
    }
}

#[test]
fn a_step_lasts_until_the_provider_allows_another_and_a_rate_adds_half_at_most() {
    let mut scene = Scene::new();
    // A quarter of a day and the time of a step make 6h16m, and the margin comes on top.
    scene.fill(91.0, 5.0);
    assert_eq!(scene.outcome(), "136Gi");
    assert!(
        scene
            .message()
            .ends_with("At that rate the new size lasts about 8h.")
    );
    scene.annotate("changes-per-day", "off");
    assert_eq!(scene.outcome(), "110Gi");
    scene.fill(91.0, 100.0);
    assert_eq!(scene.outcome(), "150Gi");
}

#[test]
fn a_fast_writer_gets_its_step_before_the_margin() {
    let mut scene = Scene::new();
    scene.fill(70.0, 100.0);
    assert_eq!(scene.outcome(), "Enough");
    scene.fill(70.0, 115.0);
    assert_eq!(scene.outcome(), "150Gi");
    assert!(
        scene
            .message()
            .contains("The volume would be full in about 15m")
    );
}

#[test]
fn a_small_claim_grows_in_whole_mi() {
    let mut scene = Scene::new();
    (scene.claim.request, scene.claim.capacity) = (100 << 20, 100 << 20);
    scene.measure(0.09);
    assert_eq!(scene.outcome(), "110Mi");
}

#[test]
fn it_grows_from_what_the_driver_gave_when_that_is_more_than_the_request() {
    let mut scene = Scene::using(95.0);
    scene.claim.request = GIB;
    assert_eq!(scene.outcome(), "110Gi");
}

#[test]
fn a_premium_azure_share_grows_from_the_size_that_it_really_has() {
    let mut scene = Scene::using(95.0);
    scene.resize(20);
    assert_eq!(scene.outcome(), "SharedFileSystem");
    assert!(
        scene
            .message()
            .ends_with("set csi-resizer/min-size to 100Gi.")
    );
    scene.class.provisioner = "file.csi.azure.com".into();
    assert_eq!(scene.outcome(), "110Gi");
}

#[test]
fn a_zfs_volume_whose_snapshots_hold_most_of_it_gets_a_step_that_counts_as_help() {
    let mut scene = Scene::new();
    scene.resize(16);
    let held = (13.84 * GIB as f64) as u64;
    let less_snapshots = |it: &mut VolumeStats| {
        it.bytes.total -= held;
        it.bytes.available = it.bytes.total - it.bytes.used;
    };
    assert_eq!(scene.run_with(10, |_| 2.16, less_snapshots), ["18Gi"]);
    scene.now += HOUR;
    assert_eq!(scene.run_with(10, |_| 4.16, less_snapshots), ["20Gi"]);
}

#[test]
fn a_resize_that_fails_or_stalls_is_told_and_never_added_to() {
    let mut scene = Scene::using(95.0);
    scene.write();
    scene.now += 20 * MINUTE;
    scene.claim.changed = scene.now.try_into().ok();
    scene.measure(99.0);
    assert!(scene.message().contains("nothing has happened for 20m"));
    scene.claim.progress = Progress::Failing {
        why: "no capacity".into(),
        is_too_large: false,
    };
    assert_eq!(scene.outcome(), "ResizeFailing");
    assert!(scene.message().contains("is failing: no capacity."));
}

#[test]
fn only_a_volume_that_is_full_or_soon_will_be_is_urgent() {
    let need = |scene: &Scene| scene.decision().verdict.unmet_need();
    let mut scene = Scene::new();
    scene.annotate("max-size", "100Gi");
    scene.fill(50.0, 5.0);
    assert_eq!(scene.outcome(), "Enough");
    scene.fill(50.0, 10.0);
    assert_eq!(need(&scene), Need::Urgent);

    let mut typo = Scene::using(50.0);
    typo.annotate("min-free", "80%");
    assert_eq!(need(&typo), Need::None);
    typo.measure(95.0);
    assert_eq!(need(&typo), Need::Urgent);

    let mut empty = Scene::using(0.0);
    empty.annotate("min-size", "200Gi");
    empty.leave_in_quota(0);
    assert_eq!(need(&empty), Need::Wanted);

    let mut scaled_down = Scene::unenrolled();
    scaled_down.pod.mounts = [].into();
    scaled_down.annotate("min-size", "150Gi");
    scaled_down.write();
    scaled_down.claim.progress = Progress::AtNode;
    scaled_down.now += DAY;
    scaled_down.annotate("min-size", "200Gi");
    assert_eq!(scaled_down.outcome(), "NotMounted");
}

#[test]
fn the_time_of_reaching_the_ceiling_is_known_a_week_ahead() {
    let mut scene = Scene::new();
    scene.annotate("max-size", "200Gi");
    scene.fill(60.0, 0.5);
    assert_eq!(scene.decision().reaches_ceiling_at, None);
    // It needs more than 200Gi once 180Gi are used.
    scene.fill(60.0, 5.0);
    let left = scene.decision().reaches_ceiling_at.unwrap() - scene.now;
    assert!((left - DAY).abs() < MINUTE, "{left}");
}

#[test]
fn a_volume_that_is_full_again_within_minutes_gets_half_as_much_again_within_its_ceiling() {
    for (minutes, used, ceiling, outcome) in [
        (3, 110.0, "10Ti", "165Gi"),
        (3, 110.0, "130Gi", "130Gi"),
        (3, 100.0, "10Ti", "121Gi"),
        (60, 110.0, "10Ti", "123Gi"),
    ] {
        let mut scene = Scene::using(95.0);
        scene.annotate("changes-per-day", "off");
        scene.annotate("busy-per-tib", "off");
        scene.annotate("max-size", ceiling);
        scene.step();
        scene.restart();
        scene.now += minutes * MINUTE;
        scene.measure(used);
        assert_eq!(scene.outcome(), outcome, "{minutes} {used}");
    }
}

#[test]
fn a_volume_that_filled_before_it_showed_a_rate_is_sized_by_two_intervals_and_never_by_one() {
    for (used, outcome) in [
        ([30.0, 70.0, 100.0], "150Gi"),
        ([30.0, 30.0, 100.0], "112Gi"),
    ] {
        let mut scene = Scene::new();
        for used in used {
            scene.now += MINUTE;
            scene.measure(used);
        }
        assert_eq!(scene.outcome(), outcome);
    }
}

#[test]
fn min_step_is_the_least_that_a_needed_step_adds() {
    for (least, outcome) in [
        ("50%", "150Gi"),
        (" 300 % ", "400Gi"),
        ("2%", "102Gi"),
        ("25Gi", "125Gi"),
        ("5Ti", "1000Gi"),
        ("off", "110Gi"),
        ("50", "InvalidAnnotation"),
        ("0%", "InvalidAnnotation"),
        ("50GB", "InvalidAnnotation"),
    ] {
        let mut scene = Scene::using(91.0);
        scene.annotate("min-step", least);
        assert_eq!(scene.outcome(), outcome, "{least}");
    }
    let mut scene = Scene::using(50.0);
    scene.annotate("min-step", "50%");
    assert_eq!(scene.outcome(), "Enough");
    scene.measure(91.0);
    scene.annotate("max-size", "120Gi");
    assert_eq!(scene.outcome(), "120Gi");
}

#[test]
fn same_size_follows_what_another_claim_of_the_template_has_both_requested_and_got() {
    let level = |name: &str, request: i64, capacity: i64| {
        let mut scene = Scene::unenrolled();
        annotate(&mut scene.set.metadata, "same-size", "true");
        let mut other = summary(name, capacity, &Value::Null);
        other.request = bytes(gib(request));
        (scene.siblings).set(ObjectKey::new("ns", name), Some(other.into()));
        scene
    };
    assert_eq!(level("data-db-1", 150, 100).outcome(), "Enough");
    assert_eq!(level("data-db-1", 100, 128).outcome(), "Enough");
    assert_eq!(level("wal-db-1", 150, 150).outcome(), "Enough");
    let mut scene = level("data-db-1", 2000, 2000);
    assert_eq!(scene.outcome(), "2000Gi");
    scene.annotate("max-size", "120Gi");
    assert_eq!(scene.outcome(), "120Gi");
    scene.leave_in_quota(5);
    assert_eq!(scene.outcome(), "105Gi");
    scene.leave_in_quota(0);
    assert_eq!(scene.outcome(), "Quota");
    scene.annotate("same-size", "false");
    assert_eq!(scene.outcome(), "AwaitingSample");
}

#[test]
fn a_claim_is_near_a_step_only_until_it_comes_to_rest() {
    assert!(!Scene::using(50.0).decision().is_near_step);
    assert!(Scene::using(85.0).decision().is_near_step);
    for (used, hourly, is_near) in [
        (89.0, 0.0, false),
        (85.0, 1.0, false),
        (89.0, 10.0, true),
        (50.0, 200.0, true),
    ] {
        let mut scene = Scene::new();
        scene.fill(used, hourly);
        assert_eq!(scene.decision().is_near_step, is_near, "{used} {hourly}");
    }
}
