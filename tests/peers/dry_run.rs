//! `--dry-run` as one more container beside upstream.

use super::{scene, upstream_program};
use testbed::{driver::Reply, kubelet::Kubelet, process, wait};

#[tokio::test]
async fn beside_upstream_with_the_same_flags_it_tells_what_upstream_then_does() {
    let scene = scene().await;
    let port = format!("--http-endpoint=127.0.0.1:{}", process::free_port());
    let flags = [
        &port,
        "--leader-election",
        "--timeout=1h",
        "--v=0",
        "--leader-election-namespace=kube-system",
    ];
    let dry = scene
        .pod()
        .args(flags)
        .args(["--dry-run"])
        .serving()
        .start();
    // This one was given upstream's port too, and starts first.
    let mut copy = scene.pod().args(flags).args(["--dry-run"]).start();
    let mut upstream = scene.pod().running(&upstream_program()).args(flags).start();
    dry.until_logged("Dry run").await;

    let (pvc, huge) = (
        scene.claim("data", "1Gi").await,
        scene.claim("huge", "1Gi").await,
    );
    let gate = scene.driver.hold(&pvc.handle, Reply::Normal);
    pvc.request("2Gi").await;
    huge.request("100Ti").await;
    dry.until_logged(&format!(
        "Would call ControllerExpandVolume to grow volume {} to 2Gi",
        pvc.volume
    ))
    .await;
    drop(gate);
    let gauge = |state, count| {
        let driver = scene.driver.name();
        format!(
            r#"csi_resizer_claims{{driver_name="{driver}",operation="expand",state="{state}"}} {count}"#
        )
    };
    dry.until_route("/metrics", 200, &gauge("Infeasible", 1))
        .await;
    dry.until_route("/metrics", 200, &gauge("NodePending", 1))
        .await;
    pvc.finish_on_node(Kubelet::Current).await;
    dry.until_route("/metrics", 200, &gauge("NodePending", 0))
        .await;

    wait::until_true("the copy to yield the port", || {
        copy.log().contains("of its own")
    })
    .await;
    assert_eq!(
        (upstream.process.status(), copy.process.status()),
        (None, None)
    );
    assert!(
        scene
            .driver
            .all_calls()
            .iter()
            .all(|call| call.replica == upstream.id())
    );
    assert!(
        dry.requests()
            .iter()
            .all(|it| !it.is_write() && it.resource != "leases")
    );
}
