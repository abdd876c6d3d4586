//! Drivers of every kind, in-tree volumes, and the feature gates.

use crate::e2e::{
    program, scene,
    user::{User, advice, follow_advice},
};
use serde_json::json;
use testbed::{
    audit::Audit,
    control_plane::ControlPlane,
    driver::{Access, Code, Reply, Request},
    in_tree,
    kubelet::Kubelet,
    objects::*,
    replica::{FAST_RETRY, NO_RETRY},
    scene::Scene,
    wait,
};

fn in_use() -> Reply {
    Reply::Fail(Code::FailedPrecondition, "the volume is attached".into())
}

#[tokio::test]
async fn a_node_only_driver_gets_no_call_with_or_without_a_controller_service() {
    for controller_service in [true, false] {
        let scene = scene().await;
        scene.driver.profile().controller_expand = false;
        scene.driver.profile().controller_service = controller_service;
        let _replica = scene.pod().lead().await;
        let pvc = scene.claim("data", "1Gi").await;
        pvc.grow("1500Mi").await;
        assert_eq!(volume_capacity(&pvc.get_volume().await), "1500Mi");
        assert!(scene.driver.all_calls().is_empty());
    }
}

#[tokio::test]
async fn a_driver_that_can_do_nothing_gets_a_clear_error() {
    let scene = scene().await;
    let profile = scene.driver.profile().clone();
    *scene.driver.profile() = testbed::driver::Profile {
        controller_expand: false,
        node_expand: false,
        modify: false,
        ..profile
    };
    let mut replica = scene.pod().start();
    assert_eq!(replica.process.exit().await.code(), Some(1));
    assert!(
        replica
            .log()
            .contains("can neither expand nor modify volumes")
    );
}

#[tokio::test]
async fn an_offline_driver_resumes_when_the_last_pod_leaves_and_pods_are_watched_only_until_then() {
    let scene = scene().await;
    let replica = scene.pod().args(NO_RETRY).lead().await;
    let pvc = scene.claim("second-scratch", "1Gi").await;
    let first = scene.app("first", Some("node"), pvc.as_pod_volume()).await;
    let template = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let second = scene
        .app(
            "second",
            Some("node"),
            json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}),
        )
        .await;
    scene.app("unscheduled", None, pvc.as_pod_volume()).await;
    scene.barrier().await;
    assert!(
        !replica
            .requests()
            .iter()
            .any(|request| request.resource == "pods")
    );

    scene.driver.once(&pvc.handle, in_use());
    pvc.request("2Gi").await;
    let message = format!(
        "Unable to expand {}/{} because CSI driver {} only supports offline expansion and volume is currently in-use",
        scene.name,
        pvc.name,
        scene.driver.name()
    );
    pvc.until_warning(&message).await;
    scene.api.delete(&first).await;
    scene.barrier().await;
    assert_eq!(
        scene.driver.calls(&pvc.handle).len(),
        1,
        "the ephemeral volume's pod is still there"
    );
    scene
        .api
        .patch(
            &format!("{second}/status"),
            json!({"status": {"phase": "Succeeded"}}),
        )
        .await;
    pvc.until_node_step().await;

    let pod_requests = || {
        scene
            .plane
            .audit_log()
            .entries(&format!("\"{}\"", replica.id()))
            .into_iter()
            .filter(|it| it.resource == "pods")
    };
    assert!(pod_requests().all(|it| {
        it.uri
            .starts_with(&format!("/api/v1/namespaces/{}/pods", scene.name))
    }));
    // Sets, because Kubernetes 1.30 logs the start of a watch twice.
    let watches = |complete| {
        let entries = pod_requests().filter(|it| it.verb == "watch" && it.complete == complete);
        entries
            .map(|it| it.received)
            .collect::<std::collections::BTreeSet<_>>()
    };
    wait::until_true("the pod watch to end", || watches(true) == watches(false)).await;
}

#[tokio::test]
async fn no_call_is_made_while_a_pod_uses_the_claim_however_short_the_back_off() {
    let scene = scene().await;
    let _replica = scene.pod().args(FAST_RETRY).lead().await;
    let (pvc, clock) = (
        scene.claim("data", "1Gi").await,
        scene.claim("clock", "1Gi").await,
    );
    scene.app("app", Some("node"), pvc.as_pod_volume()).await;
    for pvc in [&pvc, &clock] {
        scene.driver.always(&pvc.handle, in_use());
        pvc.request("2Gi").await;
    }
    scene.driver.until_calls(&clock.handle, 5).await;
    assert_eq!(scene.driver.calls(&pvc.handle).len(), 1);
}

#[tokio::test]
async fn with_the_wait_turned_off_an_in_use_volume_is_retried_and_no_pod_is_read() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .args(FAST_RETRY)
        .args(["--handle-volume-inuse-error=false"])
        .lead()
        .await;
    let pvc = scene.claim("data", "1Gi").await;
    scene.app("app", Some("node"), pvc.as_pod_volume()).await;
    scene.driver.once(&pvc.handle, in_use());
    pvc.grow("2Gi").await;
    assert!(
        !replica
            .requests()
            .iter()
            .any(|request| request.resource == "pods")
    );
}

#[tokio::test]
async fn in_tree_volumes_of_all_seven_drivers_are_translated() {
    let check = async |driver: &str| {
        let scene = scene().await;
        scene.driver.profile().name = driver.into();
        let replica = scene.pod().serving().args(NO_RETRY).lead().await;
        scene.secret("px", "token").await;
        for (number, case) in in_tree::cases(&scene.name)
            .into_iter()
            .enumerate()
            .filter(|(_, case)| case.driver == driver)
        {
            let pvc = case.claim(&scene, &format!("c{number}")).await;
            pvc.request("2Gi").await;
            scene.barrier().await;
            assert_eq!(
                conditions(&pvc.get().await),
                [""; 0],
                "it is ours only once Kubernetes says so"
            );
            pvc.edit(in_tree::handed_to(driver)).await;
            let Some(handle) = case
                .handle
                .map(|handle| handle.replace("{volume}", &pvc.volume))
            else {
                pvc.until_warning("failed to translate persistent volume")
                    .await;
                continue;
            };
            pvc.until_node_step().await;
            let call = scene.driver.until_calls(&handle, 1).await.remove(0);
            let access = Access::Mount {
                fs_type: case.fs_type.into(),
                flags: vec![],
            };
            assert_eq!(
                call.request,
                Request::Expand {
                    bytes: 2 << 30,
                    access,
                    mode: 1
                },
                "{handle}"
            );
            assert_eq!(
                call.secrets.len(),
                usize::from(driver == "pxd.portworx.com")
            );
        }
        let series =
            "grpc_status_code=\"OK\",method_name=\"/csi.v1.Controller/ControllerExpandVolume\"";
        let metrics = replica
            .until_route("/metrics", 200, &format!("{series},migrated=\"true\""))
            .await;
        assert!(metrics.contains(&format!("{series},migrated=\"false\"")));
    };
    futures::future::join_all(in_tree::DRIVERS.map(check)).await;
}

#[cfg(feature = "ctl")]
#[tokio::test]
async fn a_class_on_an_in_tree_volume_is_refused_though_no_resizer_is_named() {
    // The other tests of in-tree volumes use the same drivers' names.
    let plane = ControlPlane::start(Audit::Requests, &[]).await.unwrap();
    let scene = Scene::new(plane, program()).await;
    let case = in_tree::cases(&scene.name).remove(0);
    scene.driver.profile().name = case.driver.into();
    let replica = scene.pod().args(NO_RETRY).lead().await;
    let (pvc, user) = (case.claim(&scene, "data").await, User::admin(&scene).await);
    pvc.set_class(Some(&scene.class("gold").await)).await;
    let warning = pvc.until_warning("in-tree volume, which cannot be modified");
    assert_eq!(warning.await.reason, "VolumeModifyFailed");
    let report = user.until_state("data", "Unsupported").await;
    assert!(advice(&report).contains("cannot be modified"), "{report}");

    pvc.request("2Gi").await;
    scene.barrier().await;
    let is_its = |it: &testbed::audit::Request| it.name.ends_with("data");
    assert!(!replica.storage_writes().iter().any(is_its));
    follow_advice(&scene, &report).await;
    assert!(pvc.get().await["spec"]["volumeAttributesClassName"].is_null());
}

#[tokio::test]
async fn without_recovery_the_conditions_alone_carry_the_flow() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .args(FAST_RETRY)
        .args(["--feature-gates=RecoverVolumeExpansionFailure=false"])
        .lead()
        .await;
    let (pvc, block) = (
        scene.claim("data", "1Gi").await,
        scene.block_claim("block", "1Gi").await,
    );
    scene
        .driver
        .once(&pvc.handle, Reply::Fail(Code::OutOfRange, "not now".into()));
    let claim = pvc.grow("2Gi").await;
    assert_eq!(
        (conditions(&claim), allocated(&claim), state(&claim)),
        (vec!["FileSystemResizePending"], "", "")
    );
    assert!(
        !replica
            .storage_writes()
            .iter()
            .any(|write| write.sent.to_string().contains("ControllerResizeError"))
    );

    pvc.request("3Gi").await;
    scene
        .api
        .until(&pvc.volume_path(), "to grow again", |volume| {
            volume_capacity(volume) == "3Gi"
        })
        .await;
    assert_eq!(capacity(&pvc.finish_on_node(Kubelet::Current).await), "3Gi");
    block.request("2Gi").await;
    assert_eq!(
        annotation(&block.until_capacity("2Gi").await, NO_NODE_STEP),
        None
    );
}

#[tokio::test]
async fn without_recovery_a_claim_that_has_an_allocation_keeps_getting_one() {
    let scene = scene().await;
    let _replica = scene
        .pod()
        .args(["--feature-gates=RecoverVolumeExpansionFailure=false"])
        .lead()
        .await;
    let pvc = scene.claim("data", "1Gi").await;
    pvc.set_status(json!({"allocatedResources": {"storage": "1Gi"}}))
        .await;
    let claim = pvc.grow("2Gi").await;
    assert_eq!(
        (allocated(&claim), state(&claim)),
        ("2Gi", "NodeResizePending")
    );
}

#[tokio::test]
async fn with_its_gate_off_the_volume_is_not_annotated() {
    let scene = scene().await;
    let _replica = scene
        .pod()
        .args(["--feature-gates=AnnotateFsResize=false"])
        .lead()
        .await;
    assert_eq!(
        annotation(&scene.barrier().await.get_volume().await, PRE_RESIZE),
        None
    );
}
