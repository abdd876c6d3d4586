//! `csi-resizer resize` on claims, and the policy against typos.

use crate::e2e::{quiet_scene, scene, user::User};
use serde_json::{Value, json};
use testbed::{
    kubelet::Kubelet,
    manifests,
    objects::request,
    pvc::Pvc,
    relay::{Fault, Relay},
    replica::NO_RETRY,
    scene::Scene,
    wait,
};
use tokio_util::sync::CancellationToken;

pub async fn requests(claims: &[Pvc]) -> Vec<String> {
    let claims = futures::future::join_all(claims.iter().map(Pvc::get)).await;
    claims.iter().map(|claim| request(claim).into()).collect()
}

/// An administrator whose requests pass through the relay.
pub async fn relayed(scene: &Scene) -> (User, Relay) {
    let (user, relay) = (
        User::admin(scene).await,
        Relay::start(scene.plane.admin()).await,
    );
    scene
        .plane
        .write_kubeconfig(&user.kubeconfig, &relay.url, "", &scene.name);
    (user, relay)
}

pub async fn quota(scene: &Scene, name: &str, hard: Value, used: Value, scope: Value) -> String {
    let metadata = json!({"name": name, "namespace": scene.name});
    let spec = json!({"hard": hard, "scopeSelector": scope});
    scene.api.create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})).await;
    let path = format!("/api/v1/namespaces/{}/resourcequotas/{name}", scene.name);
    scene
        .api
        .patch(
            &format!("{path}/status"),
            json!({"status": {"hard": hard, "used": used}}),
        )
        .await;
    path
}

#[tokio::test]
async fn size_and_class_go_in_one_edit_and_a_second_run_changes_nothing() {
    let scene = scene().await;
    let (_replica, user) = (
        scene.pod().electing().lead().await,
        User::admin(&scene).await,
    );
    let (pvc, gold) = (
        scene.block_claim("data", "1Gi").await,
        scene.class("gold").await,
    );
    let edits = || {
        let mut edits = scene
            .plane
            .audit_log()
            .matching(&format!("{}?", pvc.path()));
        edits.retain(|it| it.is_write() && !it.uri.contains("dryRun"));
        edits
    };
    // The driver rounds this up, so the claim ends with more than it requests.
    let line = format!("resize data --size 1500Mi --class {gold}");
    let plan = user.succeeds(&format!("{line} --dry-run")).await;
    assert!(
        plan.contains("1Gi -> 1500Mi") && plan.contains(&format!("none -> {gold}")),
        "{plan}"
    );
    assert_eq!(request(&pvc.get().await), "1Gi");

    let out = user.succeeds(&format!("{line} --wait")).await;
    assert!(
        out.ends_with(&format!("data has 2Gi and class {gold}\n")),
        "{out}"
    );
    assert!(user.succeeds(&line).await.contains("nothing to change"));
    let [edit] = &edits()[..] else {
        panic!("{:?}", edits())
    };
    assert!(
        request(&edit.sent) == "1500Mi" && edit.sent["spec"]["volumeAttributesClassName"] == gold
    );
}

#[tokio::test]
async fn by_adds_to_each_claim_but_not_to_one_that_is_on_its_way() {
    let scene = scene().await;
    let user = User::admin(&scene).await;
    let claims = [
        scene.claim("a", "100Gi").await,
        scene.claim("b", "1Gi").await,
        scene.claim("c", "33Gi").await,
    ];
    user.succeeds("resize a b c pvc/a --by 10% --skip-leader-check")
        .await;
    assert_eq!(requests(&claims).await, ["110Gi", "1127Mi", "37Gi"]);
    user.is_refused("resize a --by 10% --skip-leader-check", "use --size")
        .await;
    let _replica = scene.pod().electing().lead().await;
    claims[0].until_node_step().await;
    user.succeeds("resize a --by 5Gi").await;
    assert_eq!(request(&claims[0].get().await), "115Gi");
}

#[tokio::test]
async fn typos_are_refused_with_their_likely_meaning_and_an_impossible_request_may_be_lowered() {
    let scene = scene().await;
    let (_replica, user) = (
        scene.pod().electing().args(NO_RETRY).lead().await,
        User::admin(&scene).await,
    );
    let pvc = scene.claim("data", "100Gi").await;
    for (size, meant) in [
        ("150Ti", "150Gi? If you mean 150Ti, pass --force"),
        ("1500Gi", "150Gi?"),
        ("150Mi", "150Gi?"),
        ("105G", "105Gi?"),
        ("20Gi", "--by 20Gi?"),
    ] {
        user.is_refused(
            &format!("resize data --size {size}"),
            &format!("Did you mean {meant}"),
        )
        .await;
    }
    scene.claim("small", "10Gi").await;
    let out = user.succeeds("resize data small --size 20Gi").await;
    assert!(
        out.contains("data: it is larger than that already") && out.contains("small edited"),
        "{out}"
    );
    user.is_refused("resize data small --size 5Gi", "a disk cannot shrink")
        .await;
    user.succeeds("resize data --size 1000Gi --dry-run").await;
    assert_eq!(request(&pvc.get().await), "100Gi");

    user.is_refused("resize data --size 150Ti --force --wait", "infeasible")
        .await;
    user.is_refused("resize data --size 100Gi", "only to a size above")
        .await;
    user.succeeds("resize data --size 150Gi").await;
    pvc.until_node_step().await;
    user.is_refused(
        "resize data --size 120Gi",
        "less than the 150Gi that it has",
    )
    .await;
}

#[tokio::test]
async fn one_failed_check_stops_the_whole_plan() {
    let scene = scene().await;
    let (user, claims) = (User::admin(&scene).await, scene.claims("data", 3).await);
    let all = "resize data0 data1 data2 --size 3Gi";
    let out = user.succeeds(&format!("{all} --dry-run")).await;
    assert!(
        out.contains("Note: The driver") && out.contains("has no Lease"),
        "{out}"
    );
    scene.pod().electing().lead().await.terminate().await;
    user.is_refused(all, "was released").await;
    let _replica = scene.pod().electing().lead().await;

    user.is_refused(&format!("{all} --class nowhere"), "nowhere does not exist")
        .await;
    let theirs = crate::e2e::scene().await.class("theirs").await;
    user.is_refused(&format!("{all} --class {theirs}"), "is for the driver")
        .await;
    user.is_refused(&format!("{all} nothing"), "no PVC nothing")
        .await;
    scene
        .claim("lost", "1Gi")
        .await
        .set_status(json!({"phase": "Lost"}))
        .await;
    user.is_refused(&format!("{all} lost"), "lost: it is not bound")
        .await;

    let fixed = format!("{}-fixed", scene.name);
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": fixed}, "provisioner": "other"});
    scene.api.create(&class).await;
    scene
        .claim_with(
            "fixed",
            "1Gi",
            json!({"spec": {"storageClassName": fixed}}),
            json!({}),
        )
        .await;
    user.is_refused(&format!("{all} fixed"), "allowVolumeExpansion")
        .await;

    // Each edit alone fits.
    for resource in [
        "requests.storage".into(),
        format!(
            "{}.storageclass.storage.k8s.io/requests.storage",
            scene.name
        ),
    ] {
        let path = quota(
            &scene,
            "disks",
            json!({&resource: "8Gi"}),
            json!({&resource: "3Gi"}),
            Value::Null,
        )
        .await;
        user.is_refused(
            all,
            &format!("limits {resource} to 8Gi, of which 3Gi is used, and this needs 6Gi more"),
        )
        .await;
        user.succeeds("resize data0 data1 --size 3Gi --dry-run")
            .await;
        scene.api.delete(&path).await;
    }
    let gold = scene.class("gold").await;
    let scope = json!({"matchExpressions": [{"scopeName": "VolumeAttributesClass", "operator": "In", "values": [gold]}]});
    quota(
        &scene,
        "gold",
        json!({"requests.storage": "8Gi"}),
        json!({"requests.storage": "0"}),
        scope,
    )
    .await;
    user.is_refused(&format!("{all} --class {gold}"), "needs 9Gi more")
        .await;
    user.succeeds(&format!("{all} --dry-run")).await;

    User::reader(&scene)
        .await
        .is_refused(all, "the API server refuses the edit")
        .await;
    assert_eq!(requests(&claims).await, ["1Gi"; 3]);
}

#[tokio::test]
async fn the_right_to_edit_claims_is_enough_and_what_was_not_checked_is_said() {
    let scene = scene().await;
    let rule = json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["get", "patch"]});
    let (user, pvc) = (
        User::with(&scene, Some(&scene.name), rule).await,
        scene.claim("data", "1Gi").await,
    );
    let out = user.succeeds("resize data --size 2Gi").await;
    assert!(
        out.contains("may not read Leases") && out.contains("may not read ResourceQuotas"),
        "{out}"
    );
    assert_eq!(request(&pvc.get().await), "2Gi");
}

#[tokio::test]
async fn a_second_run_finishes_an_interrupted_one_and_a_rivals_edit_is_never_overwritten() {
    let scene = scene().await;
    let ((user, relay), claims) = (relayed(&scene).await, scene.claims("data", 3).await);
    let line = "resize data0 data1 data2 --size 2Gi --skip-leader-check";
    let hold_second_edit = async |line: &str| {
        let (go, before) = (CancellationToken::new(), relay.seen().len());
        let is_held = |it: &testbed::relay::Passing| {
            it.method == "PATCH" && it.uri.contains("data1") && !it.uri.contains("dryRun")
        };
        let held = go.clone();
        relay.set_rule(move |it| is_held(it).then(|| Fault::Delay(held.clone())));
        let running = user.spawn(line);
        wait::until_true("the second edit", || {
            relay.seen()[before..].iter().any(is_held)
        })
        .await;
        (running, go)
    };
    drop(hold_second_edit(line).await);
    assert_eq!(requests(&claims).await, ["2Gi", "1Gi", "1Gi"]);

    let (mut running, go) = hold_second_edit(line).await;
    claims[1].relabel().await;
    claims[2].request("5Gi").await;
    go.cancel();
    assert_eq!(running.exit().await.code(), Some(1));
    assert!(
        running.log().contains("data2: someone else has edited it"),
        "{}",
        running.log()
    );
    assert_eq!(requests(&claims).await, ["2Gi", "2Gi", "5Gi"]);
}

#[tokio::test]
async fn a_lost_reply_or_a_busy_server_neither_stops_the_edits_nor_repeats_one() {
    let scene = scene().await;
    let ((user, relay), claims) = (relayed(&scene).await, scene.claims("data", 2).await);
    let mut faults = vec![Fault::LoseReply(504), Fault::Refuse(429)];
    relay.set_rule(move |it| {
        (it.method == "PATCH" && !it.uri.contains("dryRun"))
            .then(|| faults.pop())
            .flatten()
    });
    user.succeeds("resize data0 data1 --by 1Gi --skip-leader-check")
        .await;
    assert_eq!(requests(&claims).await, ["2Gi"; 2]);

    relay.set_rule(|it| it.uri.contains("/leases").then_some(Fault::Refuse(503)));
    user.is_refused("resize data0 --size 3Gi", "injected fault")
        .await;
}

#[tokio::test]
async fn on_a_terminal_the_progress_is_redrawn_in_place() {
    let scene = scene().await;
    let (_replica, user) = (
        scene.pod().electing().lead().await,
        User::admin(&scene).await,
    );
    scene.claim("stuck", "1Gi").await;
    let seen = user
        .run_on_terminal("resize stuck --size 2Gi --wait --timeout 0", "")
        .await;
    assert!(
        seen.status == Some(1) && seen.out.contains("\x1b[1A"),
        "{:?}",
        seen.out
    );

    let pvc = scene.claim("data", "1Gi").await;
    let mut piped = user.spawn("resize data --size 2Gi --wait");
    wait::until_true("the node's turn", || piped.log().contains("NodePending")).await;
    pvc.finish_on_node(Kubelet::Current).await;
    assert!(
        piped.exit().await.success() && !piped.log().contains('\x1b'),
        "{}",
        piped.log()
    );
}

#[tokio::test]
async fn the_policy_refuses_a_tenfold_growth_unless_the_claim_is_annotated_for_it() {
    let scene = quiet_scene().await;
    let (early, pvc) = (
        scene.claim("early", "1Gi").await,
        scene.claim("data", "100Gi").await,
    );
    early.request("1Ti").await;
    let mut apply = scene.plane.kubectl();
    apply
        .args(["apply", "--validate=strict", "-f"])
        .arg(manifests::path("policy"));
    let applied = crate::e2e::user::run(apply).await;
    assert_eq!(applied.status, Some(0), "{}", applied.err);
    let refusal = async |size: &str, allowed: Option<&str>| {
        let patch = json!({
            "metadata": {"annotations": allowed.map(|it| json!({"csi-resizer/allowed-size": it}))},
            "spec": {"resources": {"requests": {"storage": size}}},
        });
        let reply = scene
            .api
            .request("PATCH", &format!("{}?dryRun=All", pvc.path()), Some(&patch))
            .await;
        reply.err().map(|it| it.message)
    };
    let message = wait::until("the policy", async || {
        refusal("150Ti", None).await.ok_or("allowed".into())
    })
    .await;
    assert!(
        message.contains("150Ti is more than ten times the 100Gi")
            && message.contains("allowed-size=150Ti"),
        "{message}"
    );
    for (size, allowed, is_refused) in [
        ("1000Gi", None, false),
        ("1001Gi", None, true),
        ("2Ti", Some("2Ti"), false),
        ("3Ti", Some("2Ti"), true),
        ("2Ti", Some("150Ti"), true),
        ("2Ti", Some("true"), true),
    ] {
        assert_eq!(
            refusal(size, allowed).await.is_some(),
            is_refused,
            "{size} {allowed:?}"
        );
    }
    early.relabel().await;
    // Before 1.32 a request cannot be lowered, whatever the policy says.
    if scene.plane.tracks_allocation() {
        early.request("5Gi").await;
    }
    scene.claim("new", "1Gi").await.relabel().await;

    let _replica = scene.pod().electing().lead().await;
    User::admin(&scene)
        .await
        .succeeds("resize data --size 2Ti --force")
        .await;
    pvc.finish_on_node(Kubelet::Current).await;
    assert!(refusal("21Ti", Some("2Ti")).await.is_some());
}
