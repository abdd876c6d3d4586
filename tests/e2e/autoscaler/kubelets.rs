//! What kubelets get from the autoscaler, and what it takes from them.

use crate::e2e::{autoscaler::growth::enrolled, quiet_scene, scene, user::User};
use serde_json::json;
use testbed::{
    node::{Answer, Node},
    pki::Spec,
    process, wait,
};

#[tokio::test]
async fn a_kubelets_token_can_do_nothing_but_read_stats() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    let pvc = enrolled(&scene, &node, "data", 95).await;
    let _autoscaler = scene.autoscaler().await.lead().await;
    pvc.until_raised_from("100Gi").await;
    let [token] = node.tokens().try_into().unwrap();
    let (api, patch) = (
        scene.plane.api_as(&token),
        json!({"metadata": {"labels": {"a": "b"}}}),
    );
    let pods = format!("/api/v1/namespaces/{}/pods", scene.name);
    for (method, path, body) in [("PATCH", pvc.path(), Some(&patch)), ("GET", pods, None)] {
        let refusal = api.request(method, &path, body).await.unwrap_err();
        assert_eq!(refusal.code, 403);
    }

    let _blind = scene
        .autoscaler_without("token")
        .await
        .args(["--leader-election=false"])
        .start();
    let other = enrolled(&scene, &node, "other", 10).await;
    other.until_warning("serviceaccounts/token").await;
    assert_eq!(node.tokens(), [token]);
}

#[tokio::test]
async fn a_certificate_may_have_the_nodes_name_in_place_of_its_address() {
    let scene = scene().await;
    let authority = Spec::authority("kubelets").sign(None);
    let folder = process::scratch("kubelets");
    authority.write(&folder, "ca");
    let name = format!("{}-named", scene.name);
    let certificate = Spec::leaf("kubelet", &[&name]).sign(Some(&authority));
    let named = Node::with_certificate(&scene, "named", &certificate).await;
    let other = Node::with_certificate(&scene, "other", &certificate).await;
    let (seen, unseen) = (
        enrolled(&scene, &named, "seen", 95).await,
        enrolled(&scene, &other, "unseen", 95).await,
    );
    let flag = format!(
        "--kubelet-certificate-authority={}",
        folder.join("ca.crt").display()
    );
    let _autoscaler = scene.autoscaler().await.args([flag]).lead().await;
    assert_eq!(seen.until_raised_from("100Gi").await, "110Gi");
    let warning = unseen
        .until_warning("neither the node's address nor its name")
        .await;
    assert!(!warning.message.contains("SSL routines"), "{warning:?}");
    assert_eq!(other.asked(), 0);
}

#[tokio::test]
async fn a_new_installation_that_can_read_no_kubelet_is_not_ready() {
    // On the shared server, other tests' autoscalers would ask this node too.
    let scene = quiet_scene().await;
    let node = Node::signed_by(&scene, "a", &Spec::authority("unknown").sign(None)).await;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    scene
        .api
        .patch(&format!("/api/v1/nodes/{}/status", node.name), ready)
        .await;
    let mut blind = scene.autoscaler().await.serving().lead().await;
    for words in [
        "no kubelet gives volume stats",
        "--kubelet-certificate-authority",
        "kubelet.certificateAuthority.pem",
    ] {
        blind.until_route("/readyz", 503, words).await;
    }
    assert!(blind.terminate().await.success());

    node.answer(Answer::Tiny(700_000));
    let trusting = scene
        .autoscaler()
        .await
        .serving()
        .args(["--kubelet-insecure-tls"])
        .lead()
        .await;
    testbed::wait::until_true("a probe", || node.asked() > 0).await;
    trusting.until_route("/readyz", 200, "").await;
}

#[tokio::test]
async fn with_default_flags_a_kubelet_gets_no_token_and_is_asked_through_the_api_server() {
    let scene = scene().await;
    let node = Node::start(&scene, "a").await;
    enrolled(&scene, &node, "data", 95).await;
    let start = |user: &User| {
        let (namespace, kubeconfig) = (&scene.name, user.kubeconfig.display());
        user.spawn(&format!(
            "autoscaler --dry-run --namespace={namespace} --kubeconfig={kubeconfig}"
        ))
    };
    let admin = User::admin(&scene).await;
    let relay = admin.through_relay(&scene).await;
    relay.proxy_to(std::slice::from_ref(&node));
    let running = start(&admin);
    wait::until_true("a step", || running.log().contains("Growing from 100Gi")).await;

    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]});
    let running = start(&User::with(&scene, None, rule).await);
    let advice = "pass --kubelet-service-account";
    wait::until_true("its advice", || running.log().contains(advice)).await;
    assert_eq!(node.tokens(), [""; 0]);
}
