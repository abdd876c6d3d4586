//! What the guard's policies add to a write.

use super::{Bench, results::median};
use anyhow::Result;
use serde_json::{Value, json};
use std::{process::Command, time::Instant};
use testbed::{
    audit::Audit,
    control_plane::{ControlPlane, MUTATING_POLICIES},
    process,
    scene::Scene,
    wait,
};

const WRITES: usize = 501;

/// Two servers take turns, write by write. One has the guard for every namespace, and one has none.
pub async fn run(bench: &mut Bench, runs: usize) -> Result<()> {
    let mut scenes = Vec::new();
    for _ in 0..2 {
        let plane = ControlPlane::start(Audit::Requests, &MUTATING_POLICIES).await?;
        let scene = Scene::named(plane, &bench.programs[0], "guard").await;
        let marked = json!({"metadata": {"labels": {"csi-resizer/grown": "1Gi-to-2Gi"}}});
        scene.claim("plain", "2Gi").await;
        scene.claim_with("grown", "2Gi", marked, json!({})).await;
        scene
            .api
            .create(&scene.stateful_set("db", 1, &["data"], "1Gi"))
            .await;
        scenes.push(scene);
    }
    install(&scenes[1])?;

    let (plain, grown) = (scenes[0].pvc("plain").path(), scenes[0].pvc("grown").path());
    let set = "/apis/apps/v1/namespaces/guard/statefulsets/db".to_owned();
    let request = |size| json!({"resources": {"requests": {"storage": size}}});
    let templates = |size| {
        let mut set = scenes[0].stateful_set("db", 1, &["data"], size);
        json!({"volumeClaimTemplates": set["spec"]["volumeClaimTemplates"].take()})
    };
    // Without the guard the other size would be refused, so there the write has the stored one.
    let cases = [
        (
            "a PVC that we never grew",
            &plain,
            [request("2Gi"), request("2Gi")],
        ),
        ("a grown PVC", &grown, [request("2Gi"), request("2Gi")]),
        (
            "a grown PVC, with its old size",
            &grown,
            [request("2Gi"), request("1Gi")],
        ),
        ("a StatefulSet", &set, [templates("1Gi"), templates("1Gi")]),
        (
            "a StatefulSet, with a larger size",
            &set,
            [templates("1Gi"), templates("2Gi")],
        ),
    ];
    let (api, kept) = (&scenes[1].api, json!({"spec": request("1Gi")}));
    let keeps = async || {
        api.request("PATCH", &grown, Some(&kept))
            .await
            .map_err(|it| it.message)
    };
    wait::until("the guard to be in force", keeps).await;
    for (what, path, specs) in cases {
        for run in 0..runs {
            let mut times = [Vec::new(), Vec::new()];
            for number in 0..WRITES {
                for ((scene, spec), times) in scenes.iter().zip(&specs).zip(&mut times) {
                    times.push(write(scene, what, path, spec, run * WRITES + number).await);
                }
            }
            for (mut times, how) in times.into_iter().zip(["no guard", "guarded"]) {
                times.sort_by(f64::total_cmp);
                let measure = format!("A write of {what}: {how}");
                (bench.results).add((&measure, "ms", None), 0, median(&times).expect("times"));
            }
        }
    }
    Ok(())
}

fn install(scene: &Scene) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" guard | "$1" apply -f -"#]);
    shell.args([&scene.program, &scene.plane.binaries.kubectl]);
    process::succeed(shell.env("KUBECONFIG", scene.plane.admin_kubeconfig()))
}

/// In milliseconds. A label changes each time, so that every write is stored.
async fn write(scene: &Scene, what: &str, path: &str, spec: &Value, number: usize) -> f64 {
    let patch = json!({"metadata": {"labels": {"write": number.to_string()}}, "spec": spec});
    let manager = what.replace([' ', ','], "");
    let started = Instant::now();
    scene.api.patch_as(&manager, path, patch).await;
    started.elapsed().as_secs_f64() * 1000.0
}
