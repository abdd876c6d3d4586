//! Faults from users' reports.

use crate::e2e::{
    scene,
    user::{User, advice},
};
use serde_json::{Value, json};
use testbed::{
    driver::{Code, Reply},
    kubelet::Kubelet,
    objects::items,
    replica::{FAST_RETRY, NO_RETRY},
};

const FEW_IOPS: &str = "Requested provisioned IOPS cannot be smaller than 256.";

#[cfg(feature = "ctl")]
#[tokio::test]
async fn a_refused_expansion_is_tried_again_once_a_class_is_applied() {
    let scene = scene().await;
    let _replica = scene
        .pod()
        .electing()
        .args(NO_RETRY)
        .args(["--timeout=1h"])
        .lead()
        .await;
    let (pvc, user) = (scene.claim("data", "1Gi").await, User::admin(&scene).await);
    scene.driver.once(
        &pvc.handle,
        Reply::Fail(Code::InvalidArgument, FEW_IOPS.into()),
    );
    pvc.request("2Gi").await;
    let said = advice(&user.until_state("data", "Infeasible").await);
    assert!(
        said.contains("VolumeAttributesClass") && !said.contains("will not help"),
        "{said}"
    );

    // `wait` sees the refusal, both before the class is applied and after.
    let (modify, expand) = [(); 2]
        .map(|()| scene.driver.hold(&pvc.handle, Reply::Normal))
        .into();
    pvc.set_class(Some(&scene.class("fast").await)).await;
    let mut waiting = user.spawn("wait data");
    testbed::wait::until_true("the first look", || waiting.log().contains("Infeasible")).await;
    drop(modify);
    scene.driver.until_calls(&pvc.handle, 3).await;
    drop(expand);
    pvc.finish_on_node(Kubelet::Current).await;
    assert!(waiting.exit().await.success(), "{}", waiting.log());
}

#[cfg(feature = "ctl")]
#[tokio::test]
async fn a_refused_class_is_tried_again_once_the_disk_has_grown() {
    let scene = scene().await;
    let _replica = scene
        .pod()
        .electing()
        .args(NO_RETRY)
        .args(["--timeout=1h"])
        .lead()
        .await;
    let (pvc, user) = (scene.claim("data", "1Gi").await, User::admin(&scene).await);
    let too_many = "Iops to volume size ratio of 3000 is too high; maximum is 500";
    let refusal = Reply::Fail(Code::InvalidArgument, too_many.into());
    scene.driver.once(&pvc.handle, refusal);
    let fast = scene.class("fast").await;
    pvc.set_class(Some(&fast)).await;
    user.until_state("data", "Infeasible").await;
    user.is_refused("wait data", "infeasible").await;

    // `wait` sees the refusal, both before the disk has grown and after.
    let (expand, modify) = [(); 2]
        .map(|()| scene.driver.hold(&pvc.handle, Reply::Normal))
        .into();
    pvc.request("10Gi").await;
    let mut waiting = user.spawn("wait data");
    testbed::wait::until_true("the first look", || waiting.log().contains("Infeasible")).await;
    drop(expand);
    scene.driver.until_calls(&pvc.handle, 3).await;
    pvc.finish_on_node(Kubelet::Current).await;
    drop(modify);
    pvc.until_class(&fast).await;
    assert!(waiting.exit().await.success(), "{}", waiting.log());
    assert_eq!(scene.driver.calls(&pvc.handle).len(), 3);
}

#[cfg(feature = "ctl")]
#[tokio::test]
async fn a_cause_is_stated_only_where_the_drivers_words_show_it() {
    let scene = scene().await;
    let _replica = scene.pod().electing().args(NO_RETRY).lead().await;
    let user = User::reader(&scene).await;
    let secret = scene.secret("creds", "hunter2").await;
    let replicas = r#"Replicas ["r-1"], can't be resized due to required capacity (10737418240) or state(Online) not met."#;
    let pool = "Cannot grow the volume definition by 10485760KiB, as the following storage pool do not have enough free space";
    let attached = "Disks cannot be resized beyond 4095 GiB when attached to a VM. Detach disk";
    let no_secret = "volume expand secrets cannot be nil or empty";
    let named = format!("Secret is {}/creds", scene.name);
    for (name, code, message, state, cause, words) in [
        (
            "range",
            Code::OutOfRange,
            replicas,
            "Infeasible",
            "Unknown",
            "only its message says why",
        ),
        (
            "gone",
            Code::NotFound,
            "no luck",
            "Infeasible",
            "Unknown",
            "often means",
        ),
        (
            "denied",
            Code::PermissionDenied,
            "no luck",
            "Retrying",
            "Unknown",
            "often means",
        ),
        (
            "none",
            Code::InvalidArgument,
            no_secret,
            "Retrying",
            "Credentials",
            "controllerExpandSecretRef",
        ),
        (
            "empty",
            Code::InvalidArgument,
            no_secret,
            "Retrying",
            "Credentials",
            &named,
        ),
        (
            "pool",
            Code::Internal,
            pool,
            "Retrying",
            "Quota",
            "the storage pool is full",
        ),
        (
            "attached",
            Code::Internal,
            attached,
            "Retrying",
            "InUse",
            "not attached",
        ),
    ] {
        let volume = json!({"spec": {"csi": {"controllerExpandSecretRef": (name == "empty").then_some(&secret)}}});
        let pvc = scene.claim_with(name, "1Gi", json!({}), volume).await;
        scene
            .driver
            .always(&pvc.handle, Reply::Fail(code, message.into()));
        pvc.request("2Gi").await;
        let report = user.until_state(name, state).await;
        let said = advice(&report);
        assert!(
            report["cause"] == cause && said.contains(words) && !said.contains("limit"),
            "{report}"
        );
    }
}

/// Kubernetes 1.37 has both. An older API server drops `healthStatus`, so the writes are read too.
#[tokio::test]
async fn conditions_and_status_fields_that_we_do_not_know_are_kept() {
    let scene = scene().await;
    let replica = scene.pod().args(FAST_RETRY).lead().await;
    let pvc = scene.claim("data", "1Gi").await;
    let time = "2026-01-01T00:00:00Z";
    let unused = json!({"type": "Unused", "status": "True", "reason": "NoPodsUsingPVC", "lastTransitionTime": time});
    let health = json!({"healthConditions": [{"status": "Degraded", "reason": "Replica"}], "lastTransitionTime": time});
    pvc.set_status(json!({"conditions": [unused], "healthStatus": health}))
        .await;
    let unknown = |claim: Value| {
        let conditions = items(&claim["status"]["conditions"]).iter();
        let unused: Vec<_> = conditions
            .filter(|it| it["type"] == "Unused")
            .cloned()
            .collect();
        (unused, claim["status"]["healthStatus"].clone())
    };
    let before = unknown(pvc.get().await);
    assert_eq!(before.0.len(), 1);

    let gold = scene.class("gold").await;
    scene
        .driver
        .once(&pvc.handle, Reply::Fail(Code::Internal, "no luck".into()));
    pvc.request_both("2Gi", &gold).await;
    pvc.until_class(&gold).await;
    assert_eq!(unknown(pvc.until_node_step().await), before);
    let ours = [
        "allocatedResources",
        "allocatedResourceStatuses",
        "conditions",
        "$setElementOrder/conditions",
        "currentVolumeAttributesClassName",
        "modifyVolumeStatus",
    ];
    let writes = replica.storage_writes();
    assert!(writes.len() >= 5 && writes.iter().all(|it| it.verb == "patch"));
    for (field, _) in writes
        .iter()
        .filter_map(|it| it.sent["status"].as_object())
        .flatten()
    {
        assert!(ours.contains(&field.as_str()), "{field}");
    }
}
