//! Everything in `released.txt` still works. See docs/compatibility.md.

use super::{
    program, scene,
    user::{User, run},
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, process::Command};
use testbed::{
    driver::{Code, Reply},
    objects::text,
    replica::NO_RETRY,
    wait,
};

/// The lines of one kind.
fn lines(kind: &str) -> Vec<&'static str> {
    let all = include_str!("../data/released.txt")
        .lines()
        .filter_map(|line| line.split_once(": "));
    let lines: Vec<_> = all
        .filter(|(it, _)| *it == kind)
        .map(|(_, line)| line)
        .collect();
    assert!(!lines.is_empty(), "{kind}");
    lines
}

fn released(kind: &str) -> impl Iterator<Item = &'static str> {
    lines(kind).into_iter().flat_map(|line| line.split(' '))
}

fn still_there(kind: &str, seen: &BTreeSet<String>) -> Result<(), String> {
    let gone: Vec<_> = released(kind)
        .filter(|name| !seen.contains(*name))
        .collect();
    gone.is_empty()
        .then_some(())
        .ok_or(format!("these {kind} are gone: {gone:?}"))
}

#[tokio::test]
async fn every_released_flag_is_accepted() {
    for subcommand in [
        None,
        Some("doctor"),
        Some("status"),
        Some("wait"),
        Some("resize"),
        Some("usage"),
        Some("autoscaler"),
        Some("guard"),
    ] {
        let is_known = async |flag: &str| {
            let mut command = Command::new(program());
            let value = if flag.starts_with("--") { "=1" } else { "" };
            command
                .args(subcommand)
                .arg(format!("{flag}{value}"))
                .arg("--help");
            !run(command).await.err.contains("unexpected argument")
        };
        assert!(!is_known("--no-such-flag").await);
        for flag in released(&subcommand.map_or("flags".into(), |it| format!("flags {it}"))) {
            assert!(is_known(flag).await, "{subcommand:?} {flag}");
        }
    }
}

#[tokio::test]
async fn every_released_name_route_and_exit_code_is_still_there() {
    let scene = scene().await;
    let (replica, user) = (
        scene.pod().electing().serving().args(NO_RETRY).lead().await,
        User::admin(&scene).await,
    );
    let (done, huge) = (
        scene.block_claim("done", "1Gi").await,
        scene.claim("huge", "1Gi").await,
    );
    let (pending, refused) = (
        scene.claim("pending", "1Gi").await,
        scene.claim("refused", "1Gi").await,
    );
    let gold = scene.class("gold").await;
    done.request_both("2Gi", &gold).await;
    huge.request("100Ti").await;
    pending.grow("2Gi").await;
    scene.driver.always(
        &refused.handle,
        Reply::Fail(Code::InvalidArgument, "no".into()),
    );
    refused.set_class(Some(&gold)).await;
    refused.until_condition("ModifyVolumeError").await;
    refused.set_class(None).await;
    scene
        .claim("lost", "1Gi")
        .await
        .set_status(json!({"phase": "Lost"}))
        .await;
    scene
        .claim_with(
            "classless",
            "1Gi",
            json!({"spec": {"storageClassName": ""}}),
            json!({}),
        )
        .await;

    let of_lease = format!(
        "kube-system/events?fieldSelector=involvedObject.name={}",
        scene.lease_name()
    );
    wait::until("every reason", async || {
        let mut events = scene
            .api
            .list(&format!("/api/v1/namespaces/{}/events", scene.name))
            .await;
        events.extend(
            scene
                .api
                .list(&format!("/api/v1/namespaces/{of_lease}"))
                .await,
        );
        still_there(
            "reasons",
            &events
                .iter()
                .map(|event| text(&event["reason"]).into())
                .collect(),
        )
    })
    .await;
    for route in released("routes") {
        replica.until_route(route, 200, "").await;
    }
    let (_, metrics) = replica.get("/metrics").await;
    let after = |start: &str, end: char| -> BTreeSet<String> {
        metrics
            .split(start)
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(end)?.0.into()))
            .collect()
    };
    still_there("metrics", &after("# TYPE ", ' ')).unwrap();

    let (mut states, mut fields) = (after("state=\"", '"'), BTreeSet::new());
    for line in [
        "status done",
        "status lost",
        "status classless",
        "wait done --size=9Gi --timeout=0",
    ] {
        let output: Value =
            serde_json::from_str(&user.run(&format!("{line} -o json")).await.out).unwrap();
        let item = &output["items"][0];
        states.insert(text(&item["state"]).into());
        fields.extend(
            [&output, item]
                .into_iter()
                .flat_map(|it| it.as_object().unwrap().keys().cloned()),
        );
    }
    still_there("states", &states).unwrap();
    still_there("fields", &fields).unwrap();
    let usage: Value = serde_json::from_str(&user.run("usage done -o json").await.out).unwrap();
    let fields = usage["items"][0].as_object().unwrap().keys().cloned();
    still_there("fields usage", &fields.collect()).unwrap();
    let plan = user
        .run("resize done --size=3Gi --dry-run -o json")
        .await
        .out;
    let plan: Value = serde_json::from_str(&plan).unwrap();
    let fields = [&plan, &plan["items"][0]].map(|it| it.as_object().unwrap().keys().cloned());
    still_there("fields resize", &fields.into_iter().flatten().collect()).unwrap();
    for (code, line) in lines("exit")
        .into_iter()
        .filter_map(|line| line.split_once(' '))
    {
        assert_eq!(user.run(line).await.status, code.parse().ok(), "{line}");
    }
}

/// Other tests bring each of these about. This one only finds a name that is gone.
#[test]
fn the_executable_still_has_every_other_name_that_the_manual_shows() {
    let executable = std::fs::read(program()).unwrap();
    let text = String::from_utf8_lossy(&executable);
    assert!(!text.contains("csi-resizer/no-such-name"));
    for name in released("words").chain(released("metrics autoscaler")) {
        assert!(text.contains(name), "{name}");
    }
}

#[tokio::test]
async fn the_version_and_the_metric_name_the_same_build() {
    let scene = scene().await;
    let (version, commit) = (env!("CARGO_PKG_VERSION"), env!("CSI_RESIZER_COMMIT"));
    let printed = User::reader(&scene).await.succeeds("--version").await;
    assert_eq!(
        printed,
        format!("csi-resizer v{version} (commit {commit})\n")
    );
    let metric = format!(r#"csi_resizer_build_info{{commit="{commit}",version="{version}"}} 1"#);
    scene
        .pod()
        .serving()
        .start()
        .until_route("/metrics", 200, &metric)
        .await;
    assert!(include_str!("../../CHANGELOG.md").contains(&format!("\n## {version}\n")));
}
