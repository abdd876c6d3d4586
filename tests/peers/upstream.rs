//! The same scenarios on both programs. Each names the parts of the outcome that differ, and no
//! other may.
//! docs/switching.md has a row for each difference.

use super::{scene, upstream_program};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use testbed::{
    GIB,
    driver::{Code, Reply},
    in_tree,
    kubelet::Kubelet,
    objects::*,
    pvc::Pvc,
    replica::NO_RETRY,
    scene::Scene,
};

/// What a driver, kubelet or an operator can see of a claim in the end, less timestamps and the
/// scene's name.
async fn outcome(scene: &Scene, pvc: &Pvc) -> Map<String, Value> {
    let barrier = scene.barrier().await;
    let (mut claim, volume) = (pvc.get().await, pvc.get_volume().await);
    let calls = scene
        .driver
        .all_calls()
        .into_iter()
        .filter(|call| call.handle != barrier.handle);
    let mut calls: Vec<_> = calls
        .map(|call| format!("{} {:?} {:?}", call.handle, call.request, call.secrets))
        .collect();
    // Upstream repeats a call, and warns, whenever it loses a race with its own cache. That varies
    // from run to run.
    calls.dedup();
    let events = pvc
        .events()
        .await
        .into_iter()
        .filter(|event| !event.message.contains("the object has been modified"));
    let events: BTreeSet<_> = events
        .map(|it| format!("{} {} {}: {}", it.source, it.kind, it.reason, it.message))
        .collect();
    let conditions = claim["status"]
        .as_object_mut()
        .unwrap()
        .remove("conditions")
        .unwrap_or_default();
    let field = |name| {
        items(&conditions)
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it["type"], it[name].as_str()?)))
            .collect::<Vec<_>>()
    };
    let outcome = json!({
        "calls": calls, "events": events, "status": claim["status"], "claim annotations": claim["metadata"]["annotations"],
        "conditions": field("status"), "reasons": field("reason"), "messages": field("message"),
        "capacity": volume["spec"]["capacity"], "class": volume["spec"]["volumeAttributesClassName"],
        "volume annotations": volume["metadata"]["annotations"],
    });
    serde_json::from_str(&outcome.to_string().replace(&scene.name, "scene")).unwrap()
}

/// `scenario` calls its second argument once the driver is as it wants it.
async fn compare(
    flags: &[&str],
    differences: &[&str],
    scenario: impl AsyncFn(&Scene, &mut dyn FnMut()) -> Pvc,
) {
    let mut outcomes = Vec::new();
    for upstream in [false, true] {
        let (scene, mut replica) = (scene().await, None);
        let mut start = || {
            let pod = scene
                .pod()
                .args(["--kube-api-qps=1000", "--kube-api-burst=1000"])
                .args(flags);
            replica = Some(
                if upstream {
                    pod.running(&upstream_program())
                } else {
                    pod
                }
                .start(),
            );
        };
        let pvc = scenario(&scene, &mut start).await;
        outcomes.push(outcome(&scene, &pvc).await);
        // The next scene may have the same driver name.
        scene.api.delete(&pvc.path()).await;
    }
    let differing: Vec<_> = outcomes[0]
        .iter()
        .filter(|(part, ours)| outcomes[1][*part] != **ours)
        .collect();
    let shown: Vec<_> = differing
        .iter()
        .map(|(part, ours)| {
            format!(
                "{part}\n  ours:     {ours}\n  upstream: {}",
                outcomes[1][*part]
            )
        })
        .collect();
    assert_eq!(
        differing.iter().map(|(part, _)| *part).collect::<Vec<_>>(),
        differences,
        "\n{}",
        shown.join("\n")
    );
}

/// A 10Gi claim, and a resizer that starts with it.
async fn begin(scene: &Scene, start: &mut dyn FnMut()) -> Pvc {
    let pvc = scene.claim("data", "10Gi").await;
    start();
    pvc
}

async fn fails(scene: &Scene, start: &mut dyn FnMut(), code: Code) -> Pvc {
    let pvc = begin(scene, start).await;
    scene
        .driver
        .always(&pvc.handle, Reply::Fail(code, "no luck".into()));
    pvc.request("20Gi").await;
    pvc.until_warning("no luck").await;
    pvc
}

async fn grows(scene: &Scene, start: &mut dyn FnMut()) -> Pvc {
    let pvc = begin(scene, start).await;
    pvc.grow("15500M").await;
    pvc
}

async fn grows_a_block_volume(scene: &Scene, start: &mut dyn FnMut()) -> Pvc {
    let pvc = scene.block_claim("data", "10Gi").await;
    start();
    pvc.request("20Gi").await;
    pvc.until_capacity("20Gi").await;
    pvc
}

#[tokio::test]
async fn a_file_system_and_a_block_volume_under_each_gate() {
    for gates in [
        "AnnotateFsResize=true",
        "AnnotateFsResize=false",
        "RecoverVolumeExpansionFailure=false",
    ] {
        let flag = format!("--feature-gates={gates}");
        compare(&[&flag], &[], grows).await;
        compare(&[&flag], &[], grows_a_block_volume).await;
    }
}

#[tokio::test]
async fn secrets_mount_options_and_access_modes() {
    for (mode, multi_writer) in [
        ("ReadWriteOnce", true),
        ("ReadWriteOncePod", true),
        ("ReadWriteOncePod", false),
        ("ReadOnlyMany", false),
    ] {
        compare(&[], &[], async |scene, start| {
            scene.driver.profile().single_node_multi_writer = multi_writer;
            let csi = json!({"controllerExpandSecretRef": scene.secret("creds", "hunter2").await});
            let volume = json!({"spec": {"accessModes": [mode], "mountOptions": ["noatime", "a=b"], "csi": csi}});
            let pvc = scene.claim_with("data", "10Gi", json!({}), volume).await;
            start();
            pvc.grow("20Gi").await;
            pvc
        })
        .await;
    }
}

#[tokio::test]
async fn a_node_only_driver() {
    compare(&[], &[], async |scene, start| {
        scene.driver.profile().controller_expand = false;
        grows(scene, start).await
    })
    .await;
}

#[tokio::test]
async fn a_rounded_up_volume_after_the_node_step() {
    compare(&[], &["volume annotations"], async |scene, start| {
        let pvc = grows(scene, start).await;
        pvc.finish_on_node(Kubelet::Current).await;
        pvc
    })
    .await;
}

#[tokio::test]
async fn each_class_of_failure() {
    compare(&NO_RETRY, &[], async |scene, start| {
        fails(scene, start, Code::Unavailable).await
    })
    .await;
    for code in [
        Code::OutOfRange,
        Code::NotFound,
        Code::Internal,
        Code::FailedPrecondition,
    ] {
        compare(&NO_RETRY, &["reasons"], async |scene, start| {
            fails(scene, start, code).await
        })
        .await;
    }
}

#[tokio::test]
async fn recovery_by_a_smaller_request() {
    compare(&[], &[], async |scene, start| {
        let pvc = begin(scene, start).await;
        pvc.request("100Ti").await;
        pvc.until_state("ControllerResizeInfeasible").await;
        pvc.grow("20Gi").await;
        pvc
    })
    .await;
}

#[tokio::test]
async fn an_offline_driver() {
    compare(&[], &["conditions", "messages"], async |scene, start| {
        let app = scene
            .app("app", Some("node"), scene.pvc("data").as_pod_volume())
            .await;
        let pvc = fails(scene, start, Code::FailedPrecondition).await;
        pvc.until_warning("only supports offline expansion").await;
        scene.driver.always(&pvc.handle, Reply::Normal);
        scene.api.delete(&app).await;
        pvc.until_node_step().await;
        pvc
    })
    .await;
}

#[tokio::test]
async fn success_with_too_little() {
    let differences = [
        "capacity",
        "conditions",
        "events",
        "messages",
        "reasons",
        "status",
    ];
    // Upstream would annotate the volume, and take that back or not as its cache allows.
    let flags = [
        NO_RETRY[0],
        NO_RETRY[1],
        "--feature-gates=AnnotateFsResize=false",
    ];
    compare(&flags, &differences, async |scene, start| {
        let pvc = begin(scene, start).await;
        scene.driver.always(&pvc.handle, Reply::Capacity(GIB));
        pvc.request("20Gi").await;
        pvc.until("to have an outcome", |claim| conditions(claim).len() > 1)
            .await;
        pvc
    })
    .await;
}

#[tokio::test]
async fn modification_and_each_way_that_it_can_fail() {
    for code in [
        None,
        Some(Code::InvalidArgument),
        Some(Code::Internal),
        Some(Code::Unavailable),
    ] {
        compare(
            &[NO_RETRY[0], NO_RETRY[1], "--extra-modify-metadata"],
            &[],
            async |scene, start| {
                let gold = scene.class("gold").await;
                let pvc = begin(scene, start).await;
                scene.driver.always(
                    &pvc.handle,
                    code.map_or(Reply::Normal, |code| Reply::Fail(code, "no luck".into())),
                );
                pvc.set_class(Some(&gold)).await;
                pvc.until_event(if code.is_some() {
                    "VolumeModifyFailed"
                } else {
                    "VolumeModifySuccessful"
                })
                .await;
                if code == Some(Code::InvalidArgument) {
                    pvc.set_class(None).await;
                    pvc.until("to be canceled", |claim| {
                        condition(claim, "ModifyingVolume").is_none()
                    })
                    .await;
                }
                pvc
            },
        )
        .await;
    }
}

#[tokio::test]
async fn a_missing_class() {
    compare(&[], &[], async |scene, start| {
        let pvc = begin(scene, start).await;
        pvc.set_class(Some("nowhere")).await;
        pvc.until("to be pending", |claim| {
            claim["status"]["modifyVolumeStatus"]["status"] == "Pending"
        })
        .await;
        pvc.until_warning("does not exist").await;
        pvc
    })
    .await;
}

/// Upstream's handles come from csi-translation-lib itself.
#[tokio::test]
async fn every_in_tree_case() {
    for (number, case) in in_tree::cases("any").iter().enumerate() {
        // Only the wording of why a volume has no translation differs.
        compare(
            &NO_RETRY,
            if case.handle.is_some() {
                &[]
            } else {
                &["events"]
            },
            async |scene, start| {
                let case = in_tree::cases(&scene.name).remove(number);
                scene.driver.profile().name = case.driver.into();
                scene.secret("px", "token").await;
                let pvc = case.claim(scene, "data").await;
                pvc.edit(in_tree::handed_to(case.driver)).await;
                pvc.request("2Gi").await;
                start();
                pvc.until_event(if case.handle.is_some() {
                    "FileSystemResizeRequired"
                } else {
                    "VolumeResizeFailed"
                })
                .await;
                pvc
            },
        )
        .await;
    }
}

#[tokio::test]
async fn the_metrics_that_only_upstream_serves_are_those_that_the_docs_name() {
    let mut families = Vec::new();
    for upstream in [false, true] {
        let (scene, port) = (scene().await, testbed::process::free_port());
        let pod = scene
            .pod()
            .electing()
            .args([format!("--http-endpoint=127.0.0.1:{port}")]);
        let _replica = if upstream {
            pod.running(&upstream_program())
        } else {
            pod
        }
        .start();
        scene.barrier().await;
        let url = format!("http://127.0.0.1:{port}/metrics");
        let (_, page) = testbed::api::plain_http("GET", &url, String::new())
            .await
            .unwrap();
        let names = page
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        families.push(names.map(String::from).collect::<BTreeSet<_>>());
    }
    let docs = testbed::manifests::repository().join("docs/switching.md");
    let docs = std::fs::read_to_string(docs).unwrap();
    let section = docs
        .split("## ")
        .find(|it| it.starts_with("Metrics"))
        .unwrap();
    let patterns: Vec<_> = section.split('`').skip(1).step_by(2).collect();
    let is_named = |name: &&String| {
        patterns.iter().any(|it| {
            it.strip_suffix('*')
                .map_or(it == name, |it| name.starts_with(it))
        })
    };
    let unnamed: Vec<_> = families[1]
        .difference(&families[0])
        .filter(|it| !is_named(it))
        .collect();
    assert!(families[1].len() > 20 && unnamed.is_empty(), "{unnamed:?}");
}
