//! Edits, crashes and lost replies in the middle of a resize.

use crate::e2e::scene;
use serde_json::json;
use testbed::{
    driver::Reply,
    kubelet::Kubelet,
    objects::*,
    relay::{Fault, Passing},
    replica::{FAST_RETRY, NO_RETRY},
    wait,
};
use tokio_util::sync::CancellationToken;

/// Applies `fault` to the resizer's write of this number, counted from one.
pub fn on_write(number: usize, fault: Fault) -> impl FnMut(&Passing) -> Option<Fault> + Send {
    let mut seen = 0;
    move |passing| {
        seen += usize::from(passing.is_storage_write());
        (passing.is_storage_write() && seen == number).then(|| fault.clone())
    }
}

#[tokio::test]
async fn an_edit_during_the_call_costs_no_second_call_and_no_warning() {
    let scene = scene().await;
    scene.driver.profile().asks_for_node_once = true;
    let _replica = scene.pod().args(NO_RETRY).lead().await;
    let pvc = scene.claim("data", "1Gi").await;
    let gates = [(); 3].map(|()| scene.driver.hold(&pvc.handle, Reply::Normal));
    pvc.request("2Gi").await;
    scene.driver.until_calls(&pvc.handle, 1).await;
    pvc.relabel().await;
    scene
        .api
        .patch(
            &pvc.volume_path(),
            json!({"metadata": {"labels": {"edited": "yes"}}}),
        )
        .await;
    drop(gates);
    pvc.until_event("FileSystemResizeRequired").await;
    assert_eq!(capacity(&pvc.until_node_step().await), "1Gi");
    assert_eq!(scene.driver.asked_gib(&pvc.handle), [2]);
    assert_eq!(
        pvc.reasons().await,
        ["Resizing", "FileSystemResizeRequired"]
    );
}

#[tokio::test]
async fn a_conflict_on_any_write_is_absorbed_and_counted() {
    for write in 1..=3 {
        let scene = scene().await;
        scene.driver.profile().asks_for_node_once = true;
        let replica = scene
            .pod()
            .serving()
            .args(NO_RETRY)
            .relayed()
            .await
            .lead()
            .await;
        let (pvc, edited) = (scene.claim("data", "1Gi").await, CancellationToken::new());
        replica
            .relay()
            .set_rule(on_write(write, Fault::Delay(edited.clone())));
        pvc.request("2Gi").await;
        wait::until_true("the write", || {
            replica
                .relay()
                .seen()
                .iter()
                .filter(|it| it.is_storage_write())
                .count()
                == write
        })
        .await;
        pvc.relabel().await;
        scene
            .api
            .patch(
                &pvc.volume_path(),
                json!({"metadata": {"labels": {"edited": "yes"}}}),
            )
            .await;
        edited.cancel();

        pvc.until_event("FileSystemResizeRequired").await;
        assert_eq!(replica.storage_writes()[write - 1].code, 409);
        assert_eq!(scene.driver.asked_gib(&pvc.handle), [2], "write {write}");
        assert_eq!(
            pvc.reasons().await,
            ["Resizing", "FileSystemResizeRequired"]
        );
        let conflicts = format!(
            "csi_resizer_write_conflicts_total{{driver_name=\"{}\"}} ",
            scene.driver.name()
        );
        assert!(
            !replica
                .until_route("/metrics", 200, &conflicts)
                .await
                .contains(&format!("{conflicts}0"))
        );
    }
}

#[tokio::test]
async fn a_write_that_fails_or_only_seems_to_costs_no_second_call_and_no_warning() {
    let scene = scene().await;
    scene.driver.profile().asks_for_node_once = true;
    let replica = scene.pod().args(NO_RETRY).relayed().await.lead().await;
    let faults = [
        Fault::Refuse(429),
        Fault::Refuse(503),
        Fault::LoseReply(500),
    ];
    for (case, (write, fault)) in (1..=3)
        .flat_map(|write| faults.clone().map(|fault| (write, fault)))
        .enumerate()
    {
        let pvc = scene.claim(&format!("case{case}"), "1Gi").await;
        replica.relay().set_rule(on_write(write, fault.clone()));
        pvc.request("2Gi").await;
        pvc.until_event("FileSystemResizeRequired").await;
        assert_eq!(
            scene.driver.asked_gib(&pvc.handle),
            [2],
            "{fault:?} on write {write}"
        );
        assert_eq!(
            pvc.reasons().await,
            ["Resizing", "FileSystemResizeRequired"]
        );
        assert!(awaits_node(&pvc.get().await));
    }
}

#[tokio::test]
async fn a_crash_after_any_write_is_finished_by_the_next_process_with_the_node_step_kept() {
    for (write, calls) in [(1, 1), (2, 2), (3, 1)] {
        let scene = scene().await;
        scene.driver.profile().asks_for_node_once = true;
        let mut replica = scene.pod().args(NO_RETRY).relayed().await.lead().await;
        let (pvc, landed) = (scene.claim("data", "1Gi").await, CancellationToken::new());
        replica
            .relay()
            .set_rule(on_write(write, Fault::SwallowReply(landed.clone())));
        pvc.request("2Gi").await;
        landed.cancelled().await;
        replica.restart();

        assert_eq!(
            capacity(&pvc.until_node_step().await),
            "1Gi",
            "after write {write}"
        );
        scene.barrier().await;
        let volume = pvc.get_volume().await;
        assert_eq!(
            (volume_capacity(&volume), annotation(&volume, PRE_RESIZE)),
            ("2Gi", Some("1Gi"))
        );
        assert_eq!(
            scene.driver.asked_gib(&pvc.handle),
            vec![2; calls],
            "after write {write}"
        );
        assert_eq!(pvc.warnings().await, [""; 0]);
    }
}

#[tokio::test]
async fn an_old_kubelet_that_finishes_before_the_last_write_is_not_asked_again() {
    let scene = scene().await;
    let replica = scene.pod().args(NO_RETRY).relayed().await.lead().await;
    let (pvc, finished) = (scene.claim("data", "1Gi").await, CancellationToken::new());
    replica
        .relay()
        .set_rule(on_write(3, Fault::Delay(finished.clone())));
    pvc.request("2Gi").await;
    wait::until_true("the last write", || {
        replica
            .relay()
            .seen()
            .iter()
            .filter(|it| it.is_storage_write())
            .count()
            == 3
    })
    .await;
    Kubelet::Old
        .finish(&scene.api, &pvc.get().await)
        .await
        .unwrap();
    finished.cancel();
    scene
        .api
        .until(&pvc.volume_path(), "to lose its annotation", |it| {
            annotation(it, PRE_RESIZE).is_none()
        })
        .await;
    let claim = pvc.get().await;
    assert_eq!(
        (capacity(&claim), state(&claim), conditions(&claim)),
        ("2Gi", "", vec![])
    );
}

#[tokio::test]
async fn a_volume_replaced_during_the_call_is_untouched_even_if_the_watch_lags() {
    for watch_lags in [false, true] {
        let scene = scene().await;
        let pvc = scene.claim("data", "1Gi").await;
        let pod = scene.pod().args(NO_RETRY).relayed().await;
        let never = Fault::DelayBody(CancellationToken::new());
        pod.relay().set_rule(move |it| {
            (watch_lags && it.is_watch_of("persistentvolumes")).then(|| never.clone())
        });
        let other = scene.claim("other", "1Gi").await;
        let replica = pod.args(["--workers=1"]).lead().await;
        let gate = scene.driver.hold(&pvc.handle, Reply::Normal);
        pvc.request("2Gi").await;
        scene.driver.until_calls(&pvc.handle, 1).await;

        let mut volume = pvc.get_volume().await;
        scene.api.delete(&pvc.volume_path()).await;
        merge(
            &mut volume,
            &json!({"metadata": {"uid": null, "resourceVersion": null}, "spec": {"claimRef": null}}),
        );
        let replacement = scene.api.create(&volume).await;
        drop(gate);
        // The one worker is free for this only once it is done with the first.
        other.grow("2Gi").await;
        assert_eq!(pvc.get_volume().await, replacement);
        assert!(!awaits_node(&pvc.get().await));
        assert!(
            replica
                .storage_writes()
                .iter()
                .all(|write| write.name != pvc.volume || write.code == 409)
        );
    }
}

#[tokio::test]
async fn a_claim_deleted_during_the_call_still_has_its_volume_recorded_and_its_successor_untouched()
{
    let scene = scene().await;
    let _replica = scene
        .pod()
        .args(NO_RETRY)
        .args(["--workers=1"])
        .lead()
        .await;
    let pvc = scene.claim("data", "1Gi").await;
    let (gate, mut claim) = (
        scene.driver.hold(&pvc.handle, Reply::Normal),
        pvc.get().await,
    );
    pvc.request("2Gi").await;
    scene.driver.until_calls(&pvc.handle, 1).await;
    scene.api.delete(&pvc.path()).await;
    merge(
        &mut claim,
        &json!({"metadata": {"uid": null, "resourceVersion": null}}),
    );
    let successor = scene.api.create(&claim).await;
    drop(gate);
    scene.barrier().await;
    assert_eq!(volume_capacity(&pvc.get_volume().await), "2Gi");
    assert_eq!(pvc.get().await, successor);
}

#[tokio::test]
async fn a_new_leader_with_a_stale_cache_reads_before_it_calls() {
    let scene = scene().await;
    let mut first = scene.pod().electing().lead().await;
    let pvc = scene.block_claim("data", "1Gi").await;
    let gate = scene.driver.hold(&pvc.handle, Reply::Normal);
    pvc.request("2Gi").await;
    scene.driver.until_calls(&pvc.handle, 1).await;

    // The standby lists the resize in progress, and hears nothing after that.
    let pod = scene.pod().electing().relayed().await;
    let never = Fault::DelayBody(CancellationToken::new());
    pod.relay().set_rule(move |it| {
        it.is_watch_of("persistentvolumeclaims")
            .then(|| never.clone())
    });
    let second = pod.serving().stand_by().await;
    drop(gate);
    pvc.until_capacity("2Gi").await;
    first.terminate().await;
    second
        .until_route(
            "/metrics",
            200,
            &format!(
                "workqueue_work_duration_seconds_count{{name=\"{}-pvc\"}} 1",
                scene.driver.name()
            ),
        )
        .await;
    assert_eq!(scene.driver.asked_gib(&pvc.handle), [2]);
    assert!(
        second
            .storage_writes()
            .iter()
            .all(|write| write.code == 409)
    );
}

#[tokio::test]
async fn a_refused_write_is_explained_on_the_claim_and_the_answer_is_kept() {
    let scene = scene().await;
    let replica = scene.pod().args(FAST_RETRY).relayed().await.lead().await;
    let pvc = scene.claim("data", "1Gi").await;
    replica.relay().set_rule(|it| {
        (it.method == "PATCH" && it.uri.contains("/persistentvolumes/"))
            .then_some(Fault::Refuse(422))
    });
    pvc.request("2Gi").await;
    pvc.until_warning(&format!(
        "updating the volume of PVC {}/data: injected fault",
        scene.name
    ))
    .await;
    replica.relay().heal();
    pvc.until_node_step().await;
    assert_eq!(scene.driver.asked_gib(&pvc.handle), [2]);
}

#[tokio::test]
async fn conflicts_over_a_quota_are_retried_at_a_pace_with_no_warning() {
    let scene = scene().await;
    let replica = scene.pod().args(NO_RETRY).relayed().await.lead().await;
    for (number, fault) in [
        (1, Fault::Refuse(409)),
        (2, Fault::Refuse(409)),
        (3, Fault::Refuse(409)),
        (1, Fault::NotFound),
    ] {
        let pvc = scene
            .claim(&format!("c{:x}", fastrand::u32(..)), "1Gi")
            .await;
        let (times, refused) = std::sync::mpsc::channel();
        let mut writes = 0;
        replica.relay().set_rule(move |it| {
            writes += usize::from(it.is_storage_write());
            let is_refused = it.is_storage_write() && (number..number + 4).contains(&writes);
            is_refused.then(|| times.send(it.at)).map(|_| fault.clone())
        });
        pvc.grow("2Gi").await;
        pvc.until_event("FileSystemResizeRequired").await;
        assert_eq!(pvc.warnings().await, [""; 0]);
        assert_eq!(scene.driver.asked_gib(&pvc.handle), [2]);
        // A lower bound, which load cannot break.
        let refused: Vec<_> = refused.try_iter().collect();
        assert!((refused[3] - refused[1]).as_millis() >= 750);
    }
}

#[tokio::test]
async fn a_conflict_that_lasts_is_reported_as_a_delay() {
    let scene = scene().await;
    let replica = scene.pod().args(NO_RETRY).relayed().await.lead().await;
    let pvc = scene.claim("data", "1Gi").await;
    let conflict = |it: &Passing| it.is_storage_write().then_some(Fault::Refuse(409));
    replica.relay().set_rule(conflict);
    pvc.request("2Gi").await;
    let warning = pvc.until_warning("injected fault").await;
    assert!(warning.message.ends_with("; still trying"), "{warning:?}");
    replica.relay().heal();
    pvc.until_node_step().await;
}
