//! The autoscaler from its chart, with volumes that really fill.

use super::{NODE, admin};
use serde_json::{Value, json};
use testbed::{
    objects::{annotation, request, text},
    process,
    real_node::Workload,
    wait,
};

#[tokio::test]
async fn a_steady_writer_gets_space_before_it_is_full() {
    let workload = Workload::start(&NODE, "steady", Workload::STEADY_WRITER, json!({})).await;
    workload.pvc.annotate("max-size", "1Gi").await;
    workload.until_space("to grow", |it| it.total > 100.0).await;
    assert_eq!(workload.restarts().await, 0);
    assert_eq!(workload.pvc.warnings().await, [""; 0]);
    assert!(
        admin()
            .await
            .succeeds("status data-steady-0")
            .await
            .contains("UTC: from 100Mi to")
    );
}

/// Kubelet could measure the volume during a run, so it is given no stats.
async fn crashing(name: &str, messages: &str) -> Workload<'static> {
    NODE.plugin
        .refuse("NodeGetVolumeStats", &format!("vol-data-{name}-0"), true);
    let container = json!({"terminationMessagePolicy": messages});
    let workload = Workload::start(&NODE, name, Workload::CRASHER, container).await;
    workload.pvc.annotate("max-size", "1Gi").await;
    workload
}

#[tokio::test]
async fn a_pod_whose_termination_message_says_that_it_has_no_space_recovers_unaided() {
    let workload = crashing("telling", "FallbackToLogsOnError").await;
    workload.until_total(112.0).await;
    assert!(
        workload
            .pvc
            .until_event("VolumeAutoscaled")
            .await
            .message
            .contains("keeps crashing")
    );
}

#[tokio::test]
async fn with_no_evidence_the_warning_names_the_pod_and_its_commands_end_the_crash_loop() {
    let workload = crashing("silent", "File").await;
    let warning = workload
        .pvc
        .until_warning("pod silent-0 keeps crashing")
        .await
        .message;
    assert_eq!(request(&workload.pvc.get().await), "100Mi");
    let user = admin().await;
    let report = user.until_state("data-silent-0", "CrashLoop").await;
    assert!(
        report["explanation"]
            .to_string()
            .contains("ended for lack of space"),
        "{report}"
    );
    user.is_refused("usage sts/silent --over 80%", "Pod silent-0 keeps crashing")
        .await;
    let printed = user.run_printed(&NODE.scene, &warning, "run: ").await;
    // Kubelet may have started the container meanwhile.
    if printed.contains("has crashed") {
        user.run_printed(&NODE.scene, &printed, "makes a new one:")
            .await;
    }
    workload.until_total(150.0).await;
}

#[tokio::test]
async fn a_larger_size_in_helms_values_ends_in_a_larger_file_system_in_the_same_pod() {
    let (chart, user) = (process::scratch("chart"), admin().await);
    let set = Workload::manifest(&NODE, "helmed", "sleep 1000000", json!({}));
    let template = set.to_string().replace("100Mi", "{{ .Values.size }}");
    let about = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0"});
    std::fs::create_dir(chart.join("templates")).unwrap();
    std::fs::write(chart.join("templates/set.yaml"), template).unwrap();
    std::fs::write(chart.join("Chart.yaml"), about.to_string()).unwrap();
    let run = async |line: &str| user.shell(&NODE.scene, line).await;
    let helm = async |size| {
        run(&format!(
            "helm upgrade --install shop {} --set size={size}",
            chart.display()
        ))
        .await
    };
    helm("100Mi").await;
    let workload = Workload::of(&NODE, "helmed").await;
    workload.until_total(100.0).await;
    let uids = "kubectl get sts/helmed pod/helmed-0 pvc/data-helmed-0 -o jsonpath='{.items[*].metadata.uid}'";
    let before = run(uids).await;
    helm("150Mi").await;
    user.succeeds("wait sts/helmed --size=150Mi").await;
    workload.until_total(150.0).await;
    run("helm rollback shop 1").await;
    assert_eq!((run(uids).await, workload.restarts().await), (before, 0));
}

#[tokio::test]
async fn a_fast_writer_is_rescued_through_its_woken_kubelet_and_status_is_true_meanwhile() {
    let (workload, user) = (Workload::fast(&NODE, "fast").await, admin().await);
    let pod = format!(
        "/api/v1/namespaces/{}/pods/{}",
        NODE.scene.name, workload.pod
    );
    workload.until_total(50.0).await;
    for size in [50.0, 75.0] {
        wait::until(&format!("more than {size}Mi"), async || {
            let said = user.run("status data-fast-0 -o json").await.out;
            let report = &serde_json::from_str::<Value>(&said).unwrap()["items"][0];
            let space = workload.until_space("to be measured", |_| true).await;
            // The writer only adds, so unless the volume has grown since, it is at least as full now.
            if report["state"] == "Done" && report["actual"] == format!("{}Mi", space.total) {
                let used = 100.0 * (1.0 - space.free / space.total);
                assert!(
                    report["usedPercent"].as_f64() <= Some(used + 1.0),
                    "{space:?} {report}"
                );
            }
            assert!(
                ["Done", "Queued", "InProgress", "NodePending"].contains(&text(&report["state"])),
                "{report}"
            );
            (space.total > size).then_some(()).ok_or(said)
        })
        .await;
    }
    assert!(annotation(&NODE.scene.api.get(&pod).await, "csi-resizer/nudged-at").is_some());
    assert_eq!(
        (
            workload.pvc.warnings().await.len(),
            workload.restarts().await
        ),
        (0, 0)
    );
    workload.scale(0).await;
}
