//! The ceiling, the quota and the providers' limits.

use super::*;

fn on(provisioner: &str, disk_type: &str, size: i64) -> Scene {
    let mut scene = Scene::new();
    scene.class.provisioner = provisioner.into();
    scene.class.parameters = [("type".into(), disk_type.into())].into();
    scene.resize(size);
    scene
}

#[test]
fn a_step_stays_within_the_ceiling_and_the_quota() {
    let mut scene = Scene::new();
    scene.fill(95.0, 10.0);
    scene.annotate("max-size", "120.5Gi");
    assert_eq!(scene.outcome(), "120Gi");
    scene.leave_in_quota(3);
    assert_eq!(scene.outcome(), "103Gi");
    scene.leave_in_quota(0);
    assert!(scene.message().contains("the ResourceQuota team has only"));
    for ceiling in ["100Gi", "100.5Gi", "50Gi"] {
        scene.annotate("max-size", ceiling);
        assert_eq!(scene.outcome(), "Ceiling");
    }
    assert_eq!(
        scene.message(),
        "The PVC will be full at about 1972-09-27 11:11 UTC and cannot grow (95% used, 5.0Gi free, filling at 10Gi an hour): \
         it has reached its ceiling of 50Gi. Raise csi-resizer/max-size."
    );
}

#[test]
fn changes_by_people_count_towards_the_days_four_and_outlast_a_restart() {
    let mut scene = Scene::new();
    scene.restart();
    let first = scene.now + MINUTE;
    for change in 0..4 {
        match change {
            1 => scene.claim.class = Some("fast".into()),
            _ => scene.claim.request += GIB,
        }
        scene.finish();
        // The claim's status shows its latest change, so every other one needs a write.
        if change % 2 == 1 {
            scene.write();
        }
        assert_eq!(scene.decision().write, None);
        scene.now += HOUR;
        scene.restart();
    }
    scene.measure(100.0);
    assert!(scene.message().ends_with(
        "the provider's limit is 4 changes in 24 hours, and it allows the next at about 1972-09-28 10:01 UTC."
    ));
    scene.now = first + DAY;
    scene.measure(100.0);
    assert_eq!(scene.outcome(), "114Gi");
}

#[test]
fn a_disk_that_may_still_be_optimizing_is_asked_once_it_is_nearly_full() {
    let mut scene = on(in_tree::AWS_EBS, "gp3", 909);
    scene.measure(820.0);
    scene.step();
    scene.now += HOUR;
    scene.measure(950.0);
    assert!(scene.message().contains("one change at a time"));
    scene.measure(1000.0 - 20.0 / f64::from(1 << 20));
    assert_eq!(scene.outcome(), "1112Gi");
    scene.now += 6 * HOUR;
    scene.measure(950.0);
    assert_eq!(scene.outcome(), "1100Gi");
}

#[test]
fn a_step_on_gce_lasts_until_the_next_is_allowed() {
    let mut scene = on("pd.csi.storage.gke.io", "pd-extreme", 1000);
    scene.fill(901.0, 60.0);
    assert_eq!(scene.outcome(), "1419Gi");
    scene.step();
    scene.measure(1400.0);
    assert!(scene.message().contains("limit is 1 change in 6 hours"));
    scene.class.parameters = [("type".into(), "pd-ssd".into())].into();
    assert_eq!(scene.decision().verdict.as_str(), "Growing");
}

#[test]
fn an_azure_disk_grows_up_to_its_boundary() {
    let mut scene = on("disk.csi.azure.com", "premium_lrs", 4000);
    assert_eq!(scene.run(10, |_| 3990.0), ["4095Gi"]);
    assert!(
        scene
            .message()
            .contains("beyond 4095Gi while it is attached")
    );
    scene.now += HOUR;
    scene.measure(4095.0);
    scene.class.parameters = [("skuname".into(), "PremiumV2_LRS".into())].into();
    assert_eq!(scene.outcome(), "4550Gi");
}

#[test]
fn a_step_that_the_provider_refuses_for_its_size_is_halved_and_stays_one_change() {
    let mut scene = Scene::new();
    scene.fill(91.0, 100.0);
    scene.write();
    scene.claim.progress = Progress::Failing {
        why: "too large".into(),
        is_too_large: true,
    };
    assert_eq!(
        scene.message(),
        "Growing from 100Gi to 125Gi instead, since the provider has refused 150Gi."
    );
    scene.write();
    let history = scene.claim.history().unwrap();
    assert_eq!((history.changes.len(), history.steps.len()), (1, 1));
    // A person's request is theirs to lower.
    scene.claim.request = 300 * GIB;
    scene.claim.progress = Progress::Failing {
        why: "too large".into(),
        is_too_large: true,
    };
    assert_eq!(scene.outcome(), "ResizeFailing");
}

#[test]
fn another_driver_has_no_limits() {
    let mut scene = on("csi.example.com", "", 100);
    assert!(scene.run(20, |_| f64::MAX).len() > 6);
}

#[test]
fn a_disks_limits_follow_the_type_that_its_attributes_class_gave_it() {
    let (azure, ebs) = ("disk.csi.azure.com", in_tree::AWS_EBS);
    for (provisioner, size, first, applied, outcome) in [
        (
            azure,
            4095,
            "Premium_LRS",
            Some(("skuName", "PremiumV2_LRS")),
            "Growing",
        ),
        (
            azure,
            4095,
            "Premium_LRS",
            Some(("DiskIOPSReadWrite", "5000")),
            "ProviderLimit",
        ),
        (azure, 4095, "Premium_LRS", None, "Growing"),
        (ebs, 16384, "gp2", Some(("type", "gp3")), "Growing"),
        (ebs, 16384, "gp3", Some(("type", "io1")), "ProviderLimit"),
        (ebs, 16384, "gp2", Some(("iops", "5000")), "ProviderLimit"),
    ] {
        let mut scene = on(provisioner, first, size);
        scene.annotate("max-size", "60Ti");
        scene.claim.class = Some("fast".into());
        scene.attributes_class = applied.map(|(key, value)| AttributesClass {
            name: "fast".into(),
            driver: provisioner.into(),
            parameters: [(key.into(), value.into())].into(),
        });
        scene.measure(size as f64);
        assert_eq!(
            scene.decision().verdict.as_str(),
            outcome,
            "{first} {applied:?}"
        );
    }
}

#[test]
fn a_dynamic_gce_disk_is_sized_as_a_hyperdisk_and_never_held_back_as_one() {
    let steps = |disk_type| {
        let mut scene = on("pd.csi.storage.gke.io", disk_type, 100);
        scene.run(180, |minute| 60.0 + minute * 3.0)
    };
    let (dynamic, hyperdisk) = (steps("dynamic"), steps("hyperdisk-balanced"));
    assert_eq!((&dynamic[..2], hyperdisk.len()), (&hyperdisk[..], 2));
    assert!(
        dynamic.len() > 2 && dynamic != steps("pd-balanced"),
        "{dynamic:?}"
    );
}

#[test]
fn a_bad_annotation_leaves_a_full_claim_as_urgent_as_it_was() {
    for (provisioner, need) in [
        ("file.csi.azure.com", Need::Urgent),
        ("nfs.csi.k8s.io", Need::None),
    ] {
        // Azure gives no premium share less than 100Gi.
        let mut scene = on(provisioner, "", 10);
        scene.annotate("max-sise", "1Ti");
        scene.measure_with(0.0, |it| it.bytes = VolumeStats::full(100 * GIB).bytes);
        let verdict = scene.decision().verdict;
        assert_eq!(
            (verdict.as_str(), verdict.unmet_need()),
            ("InvalidAnnotation", need)
        );
    }
}
