//! `csi-resizer/saved-statefulset`, which anyone who may edit a PVC can write.

use crate::e2e::{
    controlled::{self, Database, GROW},
    ctl::{replacement::leave_deleted, resize::relayed},
    user::User,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::{Value, json};
use std::io::Read;
use testbed::{
    objects::{annotation, merge},
    pvc::Pvc,
    scene::Scene,
};

const FINISH: &str = "resize sts/db --update-template --yes";

fn pack(json: &str) -> String {
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(json.as_bytes(), flate2::Compression::best());
    encoder.read_to_end(&mut packed).unwrap();
    BASE64_STANDARD.encode(packed)
}

async fn unpack(pvc: &Pvc) -> Value {
    let claim = pvc.get().await;
    let packed = annotation(&claim, "csi-resizer/saved-statefulset").unwrap();
    let packed = BASE64_STANDARD.decode(packed).unwrap();
    serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap()
}

async fn has_set(scene: &Scene) -> bool {
    let path = format!("/apis/apps/v1/namespaces/{}/statefulsets", scene.name);
    !scene.api.list(&path).await.is_empty()
}

#[tokio::test]
async fn a_set_that_never_existed_is_shown_and_needs_a_person() {
    let scene = controlled::scene().await;
    let pvc = scene.set_claims("db", "data", 1, "1Gi").await.remove(0);
    let mut set = scene.stateful_set("db", 1, &["data"], "1Gi");
    set["spec"]["template"]["spec"]["serviceAccountName"] = "powerful".into();
    let path = testbed::api::collection(&set) + "?dryRun=All";
    set["spec"] = scene.api.request("POST", &path, Some(&set)).await.unwrap()["spec"].take();
    let claims =
        json!({"type": "csi-resizer/claims", "status": "True", "message": pvc.uid().await});
    merge(
        &mut set,
        &json!({"metadata": {"uid": "invented"}, "status": {"conditions": [claims]}}),
    );
    let copy = json!({"time": 1, "manifest": set}).to_string();
    pvc.annotate("saved-statefulset", &pack(&copy)).await;

    let user = User::admin(&scene).await;
    for _ in 0..2 {
        let seen = user.run(FINISH).await;
        assert!(
            seen.status == Some(1) && seen.err.contains("a person must check"),
            "{}",
            seen.err
        );
        assert!(
            seen.out.contains(r#""serviceAccountName": "powerful""#),
            "{}",
            seen.out
        );
    }
    assert_eq!(user.run_on_terminal(FINISH, "n").await.status, Some(1));
    assert!(!has_set(&scene).await);
    user.run_on_terminal(FINISH, "y").await;
    assert!(has_set(&scene).await);
}

#[tokio::test]
async fn a_copy_that_was_changed_or_damaged_is_refused_and_the_true_one_still_finishes() {
    let db = Database::new(json!({}), &[]).await;
    let ((user, relay), before) = (relayed(&db.scene).await, db.essentials().await);
    leave_deleted(&user, &relay, &format!("{GROW} --yes")).await;
    let (other, holder) = (User::admin(&db.scene).await, &db.claims[0]);
    let genuine = unpack(holder).await;
    let template = "/spec/volumeClaimTemplates/0";
    let person = "a person must check";
    for (at, change, cause) in [
        (
            "/spec/template/spec",
            json!({"serviceAccountName": "powerful"}),
            "would restart its pods",
        ),
        ("/spec", json!({"replicas": 50}), person),
        ("/spec", json!({"replicas": 1}), "could delete db-1"),
        ("/spec", json!({"serviceName": "other"}), person),
        (
            "/spec",
            json!({"updateStrategy": {"type": "Recreate"}}),
            "does not know",
        ),
        (
            "/spec",
            json!({"updateStrategy": 7}),
            "not a StatefulSet as resize saves one",
        ),
        (
            template,
            json!({"spec": {"storageClassName": "other"}}),
            person,
        ),
        (
            template,
            json!({"spec": {"resources": {"requests": {"storage": "9Ti"}}}}),
            person,
        ),
        (
            "/metadata",
            json!({"finalizers": ["a/b"]}),
            "not a StatefulSet as resize saves one",
        ),
        ("/status", json!({"conditions": []}), "saved for other PVCs"),
    ] {
        let mut copy = genuine.clone();
        merge(copy["manifest"].pointer_mut(at).unwrap(), &change);
        copy["time"] = (1_i64 << 35).into();
        holder
            .annotate("saved-statefulset", &pack(&copy.to_string()))
            .await;
        // The machine that has the true file is not misled either, nor a second run on any.
        for user in [&other, &other, &user] {
            user.is_refused(FINISH, cause).await;
        }
        assert!(!has_set(&db.scene).await, "{change}");
    }
    holder
        .annotate("saved-statefulset", &pack(&genuine.to_string()))
        .await;
    other.succeeds(FINISH).await;
    assert_eq!(db.essentials().await, before);

    holder.annotate("saved-statefulset", "damaged").await;
    let said = other.is_refused(FINISH, "not JSON in gzip").await;
    other.run_printed(&db.scene, &said, "run: ").await;
    assert_eq!(db.essentials().await, before);
}

#[tokio::test]
async fn one_that_unpacks_to_a_great_deal_takes_no_memory_from_anyone() {
    let scene = controlled::scene().await;
    let claims = scene.set_claims("db", "data", 10, "1Gi").await;
    let maps = r#"{"":0},"#.repeat(290_000);
    let bomb = pack(&format!(r#"{{"time":1,"manifest":[{maps}0]}}"#));
    for pvc in &claims {
        pvc.annotate("saved-statefulset", &bomb).await;
    }
    let other = scene.claim("other", "1Gi").await;
    other.annotate("min-size", "2Gi").await;
    let user = User::admin(&scene).await;
    // Unpacking one takes over 200 MiB.
    let within_limit = |line: &str| format!("ulimit -d 100000; exec csi-resizer {line}");
    for (line, said) in [
        ("status", "has the annotation"),
        ("status sts/db", "does not exist"),
        ("usage", "data-db-9"),
        (FINISH, "unpacks to more than"),
    ] {
        let seen = user.run_in_shell(&scene, &within_limit(line)).await;
        assert!(
            format!("{}{}", seen.out, seen.err).contains(said),
            "{line}: {}",
            seen.err
        );
    }
    let line = within_limit(&format!(
        "autoscaler --dry-run --kubeconfig=$KUBECONFIG --namespace={}",
        scene.name
    ));
    let until_step =
        format!("sh -c 'echo $$; {line} 2>&1' | (read pid; grep -m1 'Growing from'; kill $pid)");
    assert!(user.shell(&scene, &until_step).await.contains("to 2Gi"));
}

#[tokio::test]
async fn a_run_that_a_colleague_has_finished_is_over_on_the_first_machine_too() {
    let db = Database::new(json!({}), &[]).await;
    let (user, relay) = relayed(&db.scene).await;
    leave_deleted(&user, &relay, &format!("{GROW} --yes")).await;
    User::admin(&db.scene).await.succeeds(FINISH).await;
    let update = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"metadata": {"annotations": {"release": "2"}}}});
    db.scene
        .api
        .patch(&db.path(), json!({"spec": update}))
        .await;
    let before = db.essentials().await;

    let said = user.succeeds("status sts/db").await;
    assert!(!said.contains("interrupted"), "{said}");
    let said = user
        .succeeds("resize sts/db --size 3Gi --update-template --yes")
        .await;
    assert!(
        !said.contains("interrupted") && !said.contains("restart"),
        "{said}"
    );
    assert_eq!(
        (db.template_request().await, db.essentials().await),
        ("3Gi".into(), before)
    );
}

#[tokio::test]
async fn the_plan_names_the_scaled_down_claim_that_loses_its_owner() {
    let db = Database::new(json!({}), &[]).await;
    let user = User::admin(&db.scene).await;
    let plan = user.run(&format!("{GROW} --dry-run")).await.out;
    assert!(plan.contains("will not delete data-db-2."), "{plan}");
}

#[tokio::test]
async fn what_0_4_0_stored_on_a_claim_still_opens() {
    let scene = controlled::scene().await;
    let pvc = scene.set_claims("db", "data", 1, "1Gi").await.remove(0);
    let stored: Value = serde_json::from_str(include_str!("../../data/stored-0.4.0.json")).unwrap();
    let (old, uid) = (stored["uid"].as_str().unwrap(), pvc.uid().await);
    let of_this_claim = |text: &str| {
        let namespace = stored["namespace"].as_str().unwrap();
        text.replace(old, &uid).replace(namespace, &scene.name)
    };
    pvc.annotate(
        "history",
        &of_this_claim(stored["history"].as_str().unwrap()),
    )
    .await;
    pvc.annotate(
        "saved-statefulset",
        stored["saved-statefulset"].as_str().unwrap(),
    )
    .await;
    let copy = of_this_claim(&unpack(&pvc).await.to_string());
    pvc.annotate("saved-statefulset", &pack(&copy)).await;

    let user = User::admin(&scene).await;
    assert!(
        user.succeeds("status data-db-0")
            .await
            .contains("from 1Gi to 2Gi (MinSize)")
    );
    pvc.request("2Gi").await;
    let seen = user.run_on_terminal(FINISH, "y").await;
    let path = format!("/apis/apps/v1/namespaces/{}/statefulsets/db", scene.name);
    let set = scene
        .api
        .request("GET", &path, None)
        .await
        .expect(&seen.out);
    let saved: Value = serde_json::from_str(&copy).unwrap();
    for field in ["template", "volumeClaimTemplates", "replicas"] {
        assert_eq!(set["spec"][field], saved["manifest"]["spec"][field]);
    }
}
