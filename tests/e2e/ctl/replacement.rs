//! `resize --update-template` when it is interrupted, or when the cluster changes under it.

use crate::e2e::{
    controlled::{self, Database, GROW},
    ctl::resize::{relayed, requests},
    program,
    user::User,
};
use serde_json::{Value, json};
use std::path::PathBuf;
use testbed::{
    control_plane::ControlPlane,
    kubelet::Kubelet,
    node::{Node, Usage},
    objects::{request, text},
    process::{self, Process, Signal},
    relay::{Fault, Passing, Relay},
    scene::Scene,
    wait,
};
use tokio_util::sync::CancellationToken;

const FINISH: &str = "To finish, run: ";

fn is_create(it: &Passing) -> bool {
    it.method == "POST" && !it.uri.contains("dryRun")
}

/// Runs until the set is deleted, and is stopped by two signals before it has created the set.
/// Returns what it said, and the file.
pub async fn leave_deleted(user: &User, relay: &Relay, line: &str) -> (String, PathBuf) {
    relay.set_rule(|it| is_create(it).then(|| Fault::Delay(CancellationToken::new())));
    let mut running = user.spawn(line);
    wait::until_true("the create", || relay.seen().iter().any(is_create)).await;
    running.signal(Signal::INT);
    wait::until_true("its answer", || running.log().contains("Finishing")).await;
    running.signal(Signal::INT);
    assert_eq!(running.exit().await.code(), Some(130));
    relay.heal();
    let said = running.log();
    assert!(said.contains("may not exist now"), "{said}");
    let (_, rest) = said.split_once("db is saved in ").unwrap();
    let path = rest.split_once(", and").unwrap().0.into();
    (said, path)
}

/// As before 0.4.0, when only the file held the set.
async fn remove_copy(db: &Database) {
    let annotations = json!({"csi-resizer/saved-statefulset": null});
    db.claims[0]
        .edit(json!({"metadata": {"annotations": annotations}}))
        .await;
}

fn edit_file(path: &PathBuf, edit: impl FnOnce(&mut Value)) {
    let mut manifest = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    edit(&mut manifest);
    std::fs::write(path, manifest.to_string()).unwrap();
}

#[tokio::test]
async fn a_signal_or_a_closed_terminal_after_the_delete_does_not_stop_the_create() {
    let check = async |signal: Signal, status| {
        let db = Database::new(json!({}), &[]).await;
        let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
        let go = CancellationToken::new();
        let held = go.clone();
        relay.set_rule(move |it| is_create(it).then(|| Fault::Delay(held.clone())));
        let mut command = std::process::Command::new("sh");
        command
            .args(["-c", &format!("exec \"$0\" {GROW} --yes >/dev/full")])
            .arg(program());
        command
            .env("KUBECONFIG", &user.kubeconfig)
            .env("HOME", user.home());
        let mut running =
            Process::spawn(&mut command, &process::scratch("user").join("log")).unwrap();
        wait::until_true("the create", || relay.seen().iter().any(is_create)).await;
        running.signal(signal);
        wait::until_true("its answer", || {
            status == 0 || running.log().contains("Finishing")
        })
        .await;
        go.cancel();
        assert_eq!(
            running.exit().await.code(),
            Some(status),
            "{}",
            running.log()
        );
        assert_eq!(
            (db.template_request().await, db.essentials().await),
            ("2Gi".into(), before)
        );
        assert!(
            status == 0 || running.log().contains("has its new template"),
            "{}",
            running.log()
        );
    };
    tokio::join!(
        check(Signal::INT, 130),
        check(Signal::TERM, 143),
        check(Signal::HUP, 0)
    );
}

#[tokio::test]
async fn a_second_signal_stops_it_and_the_printed_command_finishes() {
    let db = Database::new(json!({}), &[]).await;
    let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
    let folder = process::scratch("it's");
    let line = format!(
        "resize sts/db --by 1Gi --update-template --yes --manifest-dir {}",
        folder.display()
    );
    let (said, _) = leave_deleted(&user, &relay, &line).await;
    assert!(
        said.contains("3 of 3 PVCs were edited") && !said.contains("--by"),
        "{said}"
    );
    user.is_refused(
        &format!("status sts/db --manifest-dir {}", folder.display()),
        "an interrupted resize saved it",
    )
    .await;
    user.run_printed(&db.scene, &said, FINISH).await;
    assert_eq!(
        (db.template_request().await, db.essentials().await),
        ("2Gi".into(), before)
    );
    assert_eq!(requests(&db.claims).await, ["2Gi"; 3]);
}

#[tokio::test]
async fn a_manifest_of_an_earlier_version_is_finished_by_the_command_that_status_prints() {
    let check = async |version| {
        let db = Database::new(json!({}), &[]).await;
        let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
        let (_, path) = leave_deleted(&user, &relay, &format!("{GROW} --yes")).await;
        assert!(path.ends_with(format!("{}_db.unfinished.json", db.scene.name)));
        remove_copy(&db).await;
        if version == "0.2.0" {
            edit_file(&path, |it| {
                drop(it.as_object_mut().unwrap().remove("status"))
            });
        }
        let said = user.is_refused("status sts/db", "does not exist").await;
        let said = said.replace("--update-template", "--update-template --yes");
        user.run_printed(&db.scene, &said, FINISH).await;
        assert_eq!(
            (db.template_request().await, db.essentials().await),
            ("2Gi".into(), before)
        );
    };
    tokio::join!(check("0.2.0"), check("0.3.0"));
}

#[tokio::test]
async fn a_run_that_dies_before_or_after_the_create_is_shown_and_finished_on_another_machine() {
    let check = async |has_created: bool| {
        let db = Database::new(json!({}), &[]).await;
        let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
        let reached = CancellationToken::new();
        let signal = reached.clone();
        relay.set_rule(move |it| match has_created {
            // Without the revisions, it creates the set with a partition.
            true if it.uri.contains("controllerrevisions") => Some(Fault::Refuse(403)),
            _ if !is_create(it) => None,
            true => Some(Fault::SwallowReply(signal.clone())),
            false => {
                signal.cancel();
                Some(Fault::Delay(CancellationToken::new()))
            }
        });
        let mut job = user.spawn(&format!("{GROW} --yes"));
        wait::until_true("the create", || reached.is_cancelled()).await;
        job.kill();

        let other = User::admin(&db.scene).await;
        for line in ["status", "status -A", "status data-db-0"] {
            let said = other.succeeds(line).await;
            let command = format!("resize sts/db -n {} --update-template", db.scene.name);
            assert!(said.contains(&command), "{line}: {said}");
        }
        if has_created {
            let set = db.scene.api.get(&db.path()).await;
            assert_eq!(
                set["spec"]["updateStrategy"]["rollingUpdate"]["partition"],
                1_000_000_000
            );
        }
        let said = other.run("status sts/db").await.err;
        let said = said.replace("--update-template", "--update-template --yes");
        other.run_printed(&db.scene, &said, FINISH.trim_end()).await;
        assert_eq!(
            (db.template_request().await, db.essentials().await),
            ("2Gi".into(), before)
        );
        assert!(!other.succeeds("status").await.contains("--update-template"));
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
async fn a_passing_refusal_or_failure_of_the_create_is_tried_again() {
    let db = Database::new(json!({}), &[]).await;
    let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
    let mut codes = [403, 500, 403].into_iter();
    relay.set_rule(move |it| is_create(it).then(|| codes.next().map(Fault::Refuse))?);
    user.succeeds(&format!("{GROW} --yes")).await;
    assert_eq!(relay.seen().iter().filter(|it| is_create(it)).count(), 4);
    assert_eq!(
        (db.template_request().await, db.essentials().await),
        ("2Gi".into(), before)
    );
}

#[tokio::test]
async fn a_claim_does_not_pass_its_sets_ceiling_while_the_set_is_absent() {
    let annotations = json!({"csi-resizer/max-size": "1Gi"});
    let db = Database::new(json!({"metadata": {"annotations": annotations}}), &[]).await;
    let (scene, node) = (&db.scene, Node::start(&db.scene, "a").await);
    let class = format!("/apis/storage.k8s.io/v1/storageclasses/{}", scene.name);
    let ceiling = json!({"metadata": {"annotations": {"csi-resizer/max-size": "1Ti"}}});
    scene.api.patch(&class, ceiling).await;
    node.mount(scene, &db.claims[1], Usage::of("1Gi", 95)).await;
    let (user, relay) = relayed(scene).await;
    let running = scene
        .autoscaler()
        .await
        .args(["--leader-election=false"])
        .start();
    db.claims[1].until_warning("its ceiling of 1Gi").await;

    // The template follows the largest claim, so this edits none.
    db.claims[2].request("2Gi").await;
    leave_deleted(&user, &relay, "resize sts/db --update-template --yes").await;
    let restarted = scene.autoscaler().await.args(["--dry-run"]).start();
    restarted
        .until_logged("a resize seems to be replacing it")
        .await;
    node.until_asked_again().await;
    assert!(running.storage_writes().is_empty());
    assert_eq!(request(&db.claims[1].get().await), "1Gi");
}

#[tokio::test]
async fn a_manifest_that_the_set_has_outgrown_is_not_created() {
    let db = Database::new(
        json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}}),
        &[],
    )
    .await;
    let ((user, relay), line) = (relayed(&db.scene).await, format!("{GROW} --yes"));
    let (_, path) = leave_deleted(&user, &relay, &line).await;
    edit_file(&path, |manifest| manifest["spec"]["replicas"] = 1.into());
    user.is_refused(&line, "could delete db-1").await;
    edit_file(&path, |manifest| {
        manifest["spec"]["replicas"] = 2.into();
        manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "older".into();
    });
    user.is_refused(&line, "would restart its pods").await;
    assert_eq!(
        db.scene
            .api
            .request("GET", &db.path(), None)
            .await
            .unwrap_err()
            .code,
        404
    );
}

#[tokio::test]
async fn after_kubectl_create_the_next_run_gives_the_fields_back() {
    let mut db = Database::new(json!({}), &["--server-side", "--field-manager=helm"]).await;
    let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
    let (said, path) = leave_deleted(&user, &relay, &format!("{GROW} --yes")).await;
    let created = user
        .run_in_shell(&db.scene, &format!("kubectl create -f {}", path.display()))
        .await;
    assert_eq!(created.status, Some(0), "{}", created.err);
    assert!(
        user.succeeds("status sts/db")
            .await
            .contains("was interrupted")
    );
    user.run_printed(&db.scene, &said, FINISH).await;
    assert_eq!(db.essentials().await, before);
    db.manifest["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
        "2Gi".into();
    db.manifest["metadata"]["labels"]["team"] = "data".into();
    db.apply(&["--server-side", "--field-manager=helm"]).await;
}

#[tokio::test]
async fn two_clusters_behind_one_url_keep_a_manifest_each() {
    let db = Database::in_scene(
        Scene::named(controlled::scene().await.plane, program(), "tunnel").await,
        json!({}),
        &[],
    )
    .await;
    let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
    let line = format!("{GROW} --yes");
    let (said, first) = leave_deleted(&user, &relay, &line).await;
    let only_copy = std::fs::read(&first).unwrap();

    let other = Scene::named(ControlPlane::shared(), program(), "tunnel").await;
    other.set_claims("db", "data", 1, "1Gi").await;
    relay.switch_to(other.api.clone());
    user.is_refused(&line, "is of another cluster").await;
    other
        .api
        .create(&other.stateful_set("db", 0, &["data"], "1Gi"))
        .await;
    other
        .api
        .patch(
            &format!("{}/status", db.path()),
            json!({"status": {"observedGeneration": 1}}),
        )
        .await;
    let mut deletes = 0;
    relay.set_rule(move |it| {
        deletes += usize::from(it.method == "DELETE");
        (it.method == "DELETE" && deletes > 1).then_some(Fault::Refuse(403))
    });
    user.is_refused(&line, "tunnel_db_").await;
    assert_eq!(std::fs::read(&first).unwrap(), only_copy);

    relay.heal();
    relay.switch_to(db.scene.api.clone());
    user.run_printed(&db.scene, &said, FINISH).await;
    assert_eq!(db.essentials().await, before);
}

#[tokio::test]
async fn a_scale_while_the_old_set_is_going_is_kept() {
    let db = Database::new(json!({}), &[]).await;
    let (user, relay) = relayed(&db.scene).await;
    let (orphan, look) = (CancellationToken::new(), CancellationToken::new());
    controlled::cluster()
        .slow_orphaning
        .lock()
        .insert(db.scene.name.clone(), orphan.clone());
    // No poll sees the set between its delete and its end.
    let (held, mut deletes) = (look.clone(), 0);
    relay.set_rule(move |it| {
        deletes += usize::from(it.method == "DELETE");
        (deletes > 1 && it.method == "GET").then(|| Fault::Delay(held.clone()))
    });
    let mut running = user.spawn(&format!("{GROW} --yes"));
    db.scene
        .api
        .until(&db.path(), "to be going", |set| {
            set["metadata"]["deletionTimestamp"].is_string()
        })
        .await;
    db.scene
        .api
        .patch(&db.path(), json!({"spec": {"replicas": 3}}))
        .await;
    orphan.cancel();
    wait::until("its end", async || {
        db.scene
            .api
            .request("GET", &db.path(), None)
            .await
            .err()
            .ok_or("the set".into())
    })
    .await;
    look.cancel();
    assert!(
        running.exit().await.success() && running.log().contains("Someone changed spec.replicas"),
        "{}",
        running.log()
    );
    db.until_settled(3).await;
}

#[tokio::test]
async fn a_claim_that_is_made_during_the_wait_is_not_left_small_in_silence() {
    let db = Database::new(json!({}), &[]).await;
    let (_replica, user) = (
        db.scene.pod().electing().lead().await,
        User::admin(&db.scene).await,
    );
    let mut running = user.spawn("resize sts/db --size 2Gi --wait");
    db.claims[0].until_node_step().await;
    let labels = json!({"metadata": {"labels": {"app": "db"}}});
    let late = db
        .scene
        .claim_with("data-db-3", "1Gi", labels, json!({}))
        .await;
    for pvc in &db.claims[..2] {
        pvc.finish_on_node(Kubelet::Current).await;
    }
    assert!(
        running.exit().await.code() == Some(1)
            && running
                .log()
                .contains("data-db-3: created while this command ran"),
        "{}",
        running.log()
    );
    user.run_printed(&db.scene, &running.log(), FINISH).await;
    assert_eq!(request(&late.get().await), "2Gi");
    let said = user.succeeds("status sts/db").await;
    let said = said.replace("--template data", "--template data --yes");
    user.run_printed(&db.scene, &said, "To make them match:")
        .await;
    assert_eq!(db.template_request().await, "2Gi");
}

#[tokio::test]
async fn a_resumed_run_restores_the_set_as_saved_and_changes_it_only_after_the_wait() {
    let db = Database::new(json!({}), &[]).await;
    let (user, relay) = relayed(&db.scene).await;
    leave_deleted(&user, &relay, &format!("{GROW} --yes")).await;
    let _replica = db.scene.pod().electing().lead().await;
    for pvc in &db.claims {
        pvc.finish_on_node(Kubelet::Current).await;
    }
    user.is_refused(
        "resize sts/db --size 100Ti --force --wait --update-template --yes",
        "template was not updated",
    )
    .await;
    assert_eq!(db.template_request().await, "2Gi");
}

#[tokio::test]
async fn what_would_fail_halfway_is_found_first() {
    let db = Database::new(json!({}), &[]).await;
    let line = format!("{GROW} --yes");
    let full_disk = format!("trap '' XFSZ; ulimit -f 0; csi-resizer {line}");
    let seen = User::admin(&db.scene)
        .await
        .run_in_shell(&db.scene, &full_disk)
        .await;
    assert!(
        seen.status == Some(1) && seen.err.contains("Refused: the saved manifest"),
        "{}",
        seen.err
    );

    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "patch", "create"]});
    let account = db.scene.plane.stranger();
    let sets = json!({"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["delete"]});
    db.scene.grant(&account.user, None, vec![rule, sets]).await;
    let user = User {
        kubeconfig: db.scene.pod_as(account).kubeconfig(),
    };
    user.is_refused(
        &format!("{line} -n {}", db.scene.name),
        "from the owners of data-db-2",
    )
    .await;
    assert_eq!(requests(&db.claims).await, ["1Gi"; 3]);
}

#[tokio::test]
async fn an_on_delete_set_with_old_pods_is_replaced_and_keeps_them() {
    let db = Database::new(
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}),
        &[],
    )
    .await;
    let edit = json!({"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}});
    db.scene.api.patch(&db.path(), edit).await;
    let before = db.essentials().await;
    User::admin(&db.scene)
        .await
        .succeeds(&format!("{GROW} --yes"))
        .await;
    assert_eq!(
        (db.template_request().await, db.essentials().await),
        ("2Gi".into(), before)
    );
}

#[tokio::test]
async fn a_revision_from_before_1_34_survives_a_controller_that_sees_revisions_late() {
    let scene = controlled::scene().await;
    // As the controller of 1.33 stored it.
    let path = format!(
        "/apis/apps/v1/namespaces/{}/statefulsets?dryRun=All",
        scene.name
    );
    let set = scene.stateful_set("db", 3, &["data"], "1Gi");
    let mut template =
        scene.api.request("POST", &path, Some(&set)).await.unwrap()["spec"]["template"].take();
    template["$patch"] = "replace".into();
    template["metadata"]["creationTimestamp"] = Value::Null;
    let metadata = json!({"name": "db-old", "namespace": scene.name, "labels": {"app": "db"}});
    let revision = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 1, "data": {"spec": {"template": template}}});
    scene.api.create(&revision).await;
    // An idle set adopts it, which shows that the controller's cache has it.
    let revisions = testbed::api::collection(&revision);
    let mut idle = set.clone();
    idle["spec"]["replicas"] = 0.into();
    idle["metadata"]["name"] = "probe".into();
    idle["spec"]["selector"]["matchLabels"]["app"] = "probe".into();
    idle["spec"]["template"]["metadata"]["labels"]["app"] = "probe".into();
    let mut probe = revision.clone();
    probe["metadata"] =
        json!({"name": "probe-old", "namespace": scene.name, "labels": {"app": "probe"}});
    scene.api.create(&probe).await;
    scene.api.create(&idle).await;
    wait::until("the cache", async || {
        let stir = json!({"metadata": {"annotations": {"stir": fastrand::u32(..).to_string()}}});
        scene
            .api
            .patch(&format!("{}/probe", testbed::api::collection(&idle)), stir)
            .await;
        let owners =
            scene.api.get(&format!("{revisions}/probe-old")).await["metadata"]["ownerReferences"]
                .take();
        owners.is_array().then_some(()).ok_or("no owner".into())
    })
    .await;
    let db = Database::in_scene(scene, json!({}), &[]).await;
    let before = db.essentials().await;
    assert_eq!(before["revision"], "db-old");

    let lag = &controlled::cluster().revisions_lag;
    let user = User::admin(&db.scene).await;
    lag.send_replace(true);
    let mut running = user.spawn(&format!("{GROW} --yes"));
    let is_stray = |set: &Value| !["db-old", ""].contains(&text(&set["status"]["updateRevision"]));
    db.scene
        .api
        .until(&db.path(), "to get a new revision", is_stray)
        .await;
    lag.send_replace(false);
    assert!(running.exit().await.success(), "{}", running.log());
    assert_eq!(
        (db.template_request().await, db.essentials().await),
        ("2Gi".into(), before)
    );
}

#[tokio::test]
async fn two_templates_take_one_replacement_and_keep_the_sizes_as_typed() {
    let scene = controlled::scene().await;
    let data = scene.set_claims("db", "data", 2, "1Gi").await;
    let wal = scene.set_claims("db", "wal", 1, "1Gi").await;
    let emergency = scene.claim("wal-db-1", "9Gi").await;
    let mut manifest = scene.stateful_set("db", 2, &["data", "wal"], "1Gi");
    scene.api.create(&manifest).await;
    let (user, relay) = relayed(&scene).await;
    let out = user
        .succeeds("resize sts/db --template data --template wal --size 2Gi --dry-run")
        .await;
    assert_eq!(out.matches("1Gi -> 2Gi").count(), 3, "{out}");

    let line = "resize sts/db --size data=1.2Gi,wal=2Gi --update-template --yes";
    assert!(user.succeeds(line).await.contains("1Gi -> 1.2Gi"));
    assert_eq!(relay.seen().iter().filter(|it| is_create(it)).count(), 1);
    assert_eq!(
        requests(&[data, wal, vec![emergency]].concat()).await,
        ["1288490188800m", "1288490188800m", "2Gi", "9Gi"]
    );
    assert!(user.succeeds(line).await.contains("nothing to change"));
    for (at, size) in ["1.2Gi", "2Gi"].into_iter().enumerate() {
        manifest["spec"]["volumeClaimTemplates"][at]["spec"]["resources"]["requests"]["storage"] =
            size.into();
    }
    scene
        .api
        .patch(
            &format!("{}/db", testbed::api::collection(&manifest)),
            manifest,
        )
        .await;
}
