//! What `status` says when the cause is not the driver: kubelet, a template, a class, or access.

use crate::e2e::{
    ctl::resize::relayed,
    scene,
    user::{User, advice, follow_advice},
};
use serde_json::json;
use testbed::{objects::*, replica::NO_RETRY, scene::Scene, wait};

async fn kubelet_warns(scene: &Scene, pod: &str, reason: &str, message: &str) {
    let now = k8s_openapi::jiff::Timestamp::now()
        .strftime("%Y-%m-%dT%H:%M:%SZ")
        .to_string();
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "e-", "namespace": scene.name},
        "involvedObject": {"kind": "Pod", "namespace": scene.name, "name": pod},
        "source": {"component": "kubelet"}, "type": "Warning", "reason": reason, "message": message,
        "lastTimestamp": now, "count": 3,
    });
    scene.api.create(&event).await;
}

#[tokio::test]
async fn kubelets_reasons_are_given_in_its_own_words() {
    let scene = scene().await;
    let (_replica, user) = (scene.pod().lead().await, User::reader(&scene).await);
    let cases = [
        (
            "FileSystemResizeFailed",
            "MountVolume.NodeExpandVolume failed",
            "requested read-only file system",
            "for writing",
        ),
        (
            "VolumeResizeFailed",
            "NodeExpandVolume.NodeExpandVolume failed",
            ": resize2fs: Bad magic number",
            "node plugin",
        ),
        (
            "FailedMount",
            "MountVolume.Setup failed while expanding volume",
            ": NodeExpand is not supported",
            "cannot do this",
        ),
    ];
    for (reason, what, why, expected) in cases {
        let pvc = scene.claim(&reason.to_lowercase(), "1Gi").await;
        scene
            .app(&pvc.name, Some("node"), pvc.as_pod_volume())
            .await;
        pvc.grow("2Gi").await;
        kubelet_warns(
            &scene,
            &pvc.name,
            "FailedMount",
            &format!("MountVolume.SetUp failed for volume {:?}", pvc.volume),
        )
        .await;
        user.until_state(&pvc.name, "NodePending").await;
        let message = format!("{what} for volume {:?} {why}", pvc.volume);
        kubelet_warns(&scene, &pvc.name, reason, &message).await;
        let report = user.until_state(&pvc.name, "NodeFailing").await;
        assert!(
            report["message"] == message && report["failures"] == 3,
            "{report}"
        );
        assert!(
            advice(&report).contains(expected) && !advice(&report).contains("restart"),
            "{report}"
        );
    }
}

#[tokio::test]
async fn what_kubelet_does_not_report_is_read_from_the_pod_and_the_claim() {
    let scene = scene().await;
    let (_replica, user) = (scene.pod().lead().await, User::reader(&scene).await);
    let [reading, starting, offline] = [
        scene.barrier().await,
        scene.barrier().await,
        scene.barrier().await,
    ];
    let mut read_only = reading.as_pod_volume();
    read_only["persistentVolumeClaim"]["readOnly"] = true.into();
    scene.app("reader", Some("node"), read_only).await;
    assert!(advice(&user.until_state(&reading.name, "NodePending").await).contains("read-only"));

    let pod = scene
        .app("starting", Some("node"), starting.as_pod_volume())
        .await;
    let creating =
        json!({"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0});
    scene
        .api
        .patch(
            &format!("{pod}/status"),
            json!({"status": {"containerStatuses": [creating]}}),
        )
        .await;
    assert!(
        advice(&user.until_state(&starting.name, "NodePending").await).contains("has not started")
    );

    let mut conditions = items(&offline.get().await["status"]["conditions"]).to_vec();
    let message = "failed to expand pvc with rpc error: code = FailedPrecondition desc = mounted";
    conditions.push(json!({"type": "NodeResizeError", "status": "True", "message": message}));
    offline.set_status(json!({"conditions": conditions})).await;
    assert!(
        advice(&user.until_state(&offline.name, "NodeFailing").await).contains("Restart the pod")
    );
}

#[tokio::test]
async fn a_larger_template_is_explained_and_a_finished_claim_shows_its_driver_and_class() {
    let scene = scene().await;
    let (_replica, user) = (
        scene.pod().electing().lead().await,
        User::reader(&scene).await,
    );
    let (pvc, other) = (
        scene.claim("data-db-0", "120Gi").await,
        scene.claim("data-db-old-0", "120Gi").await,
    );
    let (labels, resources) = (
        json!({"app": "db"}),
        json!({"requests": {"storage": "140Gi"}}),
    );
    let set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "namespace": scene.name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "db", "image": "db"}]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": resources}}],
        },
    });
    scene.api.create(&set).await;
    let gold = scene.class("gold").await;
    other.set_class(Some(&gold)).await;
    let done = user.until_state(&other.name, "Done").await;
    assert!(
        done["driver"] == scene.driver.name() && done["class"] == gold && done["command"].is_null(),
        "{done}"
    );

    let report = user.until_state(&pvc.name, "Done").await;
    assert!(
        advice(&report).contains("StatefulSet db says 140Gi"),
        "{report}"
    );
    follow_advice(&scene, &report).await;
    assert_eq!(allocated(&pvc.until_node_step().await), "140Gi");
}

#[tokio::test]
async fn a_class_of_another_driver_gets_no_call_and_a_warning_that_names_both() {
    let (scene, other) = (scene().await, scene().await);
    let (_replica, pvc) = (
        scene.pod().args(NO_RETRY).lead().await,
        scene.claim("data", "1Gi").await,
    );
    pvc.set_class(Some(&other.class("gold").await)).await;
    assert!(
        pvc.until_warning(&other.driver.name())
            .await
            .message
            .contains(&scene.driver.name())
    );
    User::reader(&scene)
        .await
        .until_state("data", "Unsupported")
        .await;
    assert!(scene.driver.all_calls().is_empty());
    let own = scene.class("gold").await;
    pvc.set_class(Some(&own)).await;
    pvc.until_class(&own).await;
}

#[tokio::test]
async fn a_class_that_the_gate_keeps_from_being_applied_is_explained() {
    let scene = scene().await;
    let _replica = scene
        .pod()
        .args(["--feature-gates=VolumeAttributesClass=false"])
        .lead()
        .await;
    scene
        .claim("data", "1Gi")
        .await
        .set_class(Some(&scene.class("gold").await))
        .await;
    let report = User::reader(&scene)
        .await
        .until_state("data", "Unsupported")
        .await;
    assert!(
        report["cause"] == "FeatureGate" && advice(&report).contains("--api-versions"),
        "{report}"
    );
}

#[tokio::test]
async fn status_says_what_it_could_not_see_and_names_the_real_controller_pod() {
    let scene = scene().await;
    let _replica = scene.pod().electing().args(NO_RETRY).lead().await;
    let volume = json!({"spec": {"csi": {"controllerExpandSecretRef": {"name": "creds", "namespace": "default"}}}});
    let pvc = scene.claim_with("data", "1Gi", json!({}), volume).await;
    pvc.request("2Gi").await;
    pvc.until_warning("error getting secret").await;

    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get", "list"]});
    let limited = User::with(&scene, Some(&scene.name), rule).await;
    let report = limited.until_state("data", "InProgress").await;
    assert!(
        report["unread"][0] == "events" && report["nextStep"] != "Wait.",
        "{report}"
    );
    assert!(
        limited
            .run("status data")
            .await
            .out
            .contains("You may not read events")
    );
    assert!(
        limited
            .run("status")
            .await
            .err
            .contains("You may not read events")
    );

    let name = format!("{}-controller-5f6d-x7k2p", scene.name);
    let containers = json!([{"name": "driver", "image": "d", "args": [scene.driver.name()]}, {"name": "resizer", "image": "r"}]);
    let metadata = json!({"name": name, "namespace": "kube-system"});
    scene.api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}})).await;
    let report = User::reader(&scene)
        .await
        .until_state("data", "Retrying")
        .await;
    assert_eq!(report["cause"], "Secret");
    assert_eq!(
        report["command"],
        format!("kubectl exec -n kube-system {name} -c resizer -- /csi-resizer --doctor")
    );
}

#[tokio::test]
async fn a_namespace_that_does_not_exist_is_an_error() {
    let user = User::reader(&scene().await).await;
    for line in [
        "status -n nosuch",
        "status data -n nosuch",
        "wait data -n nosuch",
    ] {
        let seen = user.run(line).await;
        assert!(
            seen.status == Some(1) && seen.err.contains("the namespace nosuch does not exist"),
            "{}",
            seen.err
        );
    }
}

#[tokio::test]
async fn many_claims_cost_one_list_of_volumes_and_not_a_read_each() {
    let scene = scene().await;
    let (claims, account) = (scene.claims("data", 25).await, scene.plane.stranger());
    futures::future::join_all(claims.iter().map(|pvc| pvc.request("2Gi"))).await;
    scene
        .grant(
            &account.user,
            None,
            vec![json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]})],
        )
        .await;
    let user = User {
        kubeconfig: scene.pod_as(account.clone()).kubeconfig(),
    };
    assert_eq!(
        user.run(&format!("status -n {}", scene.name))
            .await
            .out
            .matches("Queued")
            .count(),
        25
    );
    let of_volumes = || {
        scene
            .plane
            .audit_log()
            .by(&account.id)
            .into_iter()
            .filter(|it| it.resource == "persistentvolumes")
    };
    wait::until_true("the audit log", || of_volumes().count() > 0).await;
    assert!(of_volumes().all(|request| request.verb == "list"));
}

#[tokio::test]
async fn a_few_unfinished_claims_cost_one_list_of_claims_and_need_no_right_to_get_them() {
    let scene = scene().await;
    let claims = scene.claims("data", 25).await;
    claims[3].request("2Gi").await;
    let (user, relay) = relayed(&scene).await;
    let rule =
        json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["list"]});
    let lister = User::with(&scene, Some(&scene.name), rule).await;
    for user in [user, lister] {
        assert_eq!(
            user.run("status -o name").await.out.trim(),
            format!("persistentvolumeclaim/{}", claims[3].name)
        );
    }
    let seen = relay.seen();
    let lists = seen
        .iter()
        .filter(|it| it.is_list_of("persistentvolumeclaims"));
    assert_eq!(lists.count(), 1);
}
