//! Flags and kubeconfigs as people really write them.

use crate::e2e::{program, scene};
use serde_json::{Value, json};
use std::{fs, os::unix::fs::PermissionsExt, process::Command};
use testbed::{
    objects::{items, text},
    process,
    replica::Pod,
    scene::Scene,
    wait,
};

async fn fails(args: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(program());
    command
        .args(args)
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env_remove("NODE_NAME");
    let output = process::output(command).await;
    (
        output.status.code(),
        String::from_utf8_lossy(&output.stderr).into_owned(),
    )
}

#[tokio::test]
async fn the_arguments_of_real_deployments_each_complete_a_resize() {
    let deployments: Value =
        serde_json::from_str(include_str!("../../data/real-args.json")).unwrap();
    assert_eq!(items(&deployments).len(), 22);
    for deployment in items(&deployments) {
        let scene = scene().await;
        let pod = scene.pod();
        let overrides = [format!("--csi-address=unix://{}", pod.socket().display())];
        let on_loopback = |arg| {
            if text(arg).contains("http-endpoint") {
                "--http-endpoint=localhost:0"
            } else {
                text(arg)
            }
        };
        let _replica = pod
            .args(items(&deployment["args"]).iter().map(on_loopback))
            .args(overrides)
            .start();
        assert_eq!(
            scene.barrier().await.warnings().await,
            [""; 0],
            "{}",
            deployment["driver"]
        );
    }
}

#[tokio::test]
async fn a_bad_value_exits_2_and_names_the_flag() {
    let cases = [
        (&["-timeout", "10"][..], "--timeout"),
        (&["--workers=0"], "--workers"),
        (&["--leader-election=yes"], "--leader-election"),
        (&["--csi-address=tcp://127.0.0.1:1"], "--csi-address"),
        (&["--feature-gates=AnnotateFsResize"], "--feature-gates"),
        (&["--http-endpoint=8080"], "--http-endpoint"),
        (&["--kube-api-qps=NaN"], "--kube-api-qps"),
        (&["--logging-format=xml"], "--logging-format"),
        (&["--v"], "--v"),
        (&["--no-such-flag"], "--no-such-flag"),
        (
            &["--http-endpoint=:1", "--metrics-address=:2"],
            "--metrics-address",
        ),
        (
            &["--leader-election", "--leader-election-lease-duration=10s"],
            "--leader-election-lease-duration",
        ),
        (
            &["--leader-election", "--leader-election-renew-deadline=6s"],
            "--leader-election-renew-deadline",
        ),
        (&["--node-deployment"], "NODE_NAME"),
        (&["--v=2", "doctor"], "doctor must come before the flags"),
        (&["stauts"], "status"),
        (&["--kubeconfig=K", "stauts", "-A"], "did you mean status?"),
        (&["--v=2", "Resize", "data"], "did you mean resize?"),
        (&["--leader-election", "true", "wiat"], "did you mean wait?"),
        (&["--kubeconfig=K", "doctr"], "did you mean doctor?"),
        (
            &["--leader-election", "true", "--dry-run"],
            "--dry-run would be ignored",
        ),
    ];
    assert_refused(&cases).await;
}

#[cfg(feature = "ctl")]
#[tokio::test]
async fn a_bad_value_for_a_command_exits_2_and_names_the_cause() {
    let cases = [
        (&["--v=2", "help"][..], "help must come before"),
        (&["--v=2", "version"], "version must come before"),
        (&["-n", "demo", "nonsense"], "nonsense"),
        (&["-n", "demo"], "subcommand"),
        (&["resize", "data", "--size", "20"], "20Gi?"),
        (&["resize", "data", "--size", "20GB"], "20Gi?"),
        (&["resize", "data", "--by", "500m"], "500Mi?"),
        (&["resize", "data"], "--size"),
        (&["resize", "--size=2Gi"], "TARGET"),
        (&["resize", "--size=2Gi", "-l", ""], "must not be empty"),
        (&["resize", "--size=2Gi", "job/web"], "sts/NAME"),
        (
            &["resize", "--size=2Gi", "data", "--update-template"],
            "needs a StatefulSet",
        ),
    ];
    assert_refused(&cases).await;
}

async fn assert_refused(cases: &[(&[&str], &str)]) {
    for (args, named) in cases {
        let (status, error) = fails(args).await;
        assert!(
            status == Some(2) && error.contains(named),
            "{args:?}: {status:?} {error}"
        );
    }
}

#[tokio::test]
async fn an_unknown_gate_and_words_after_the_flags_warn() {
    let scene = scene().await;
    let replica = scene
        .pod()
        .args(["--feature-gates=Future=true", "--leader-election", "true"])
        .lead()
        .await;
    assert!(
        replica.log().contains("unknown feature gate Future")
            && replica.log().contains(r#"Ignoring [\"true\"]"#)
    );
}

fn yaml(scene: &Scene, pod: &Pod, user: &str) -> String {
    fs::copy(scene.plane.ca(), pod.folder.join("ca.crt")).unwrap();
    include_str!("../../data/kubeconfig.yaml")
        .replace("https://127.0.0.1:6443", &scene.plane.url())
        .replace("token: TOKEN", user)
}

#[tokio::test]
async fn a_kubeconfig_works_however_it_was_saved() {
    type Save = fn(String) -> Vec<u8>;
    let (plain, windows): (Save, Save) = (String::into_bytes, |text| {
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into()
    });
    let utf16: Save = |text| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let exec = "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./login, interactiveMode: Never}";
    for (user, save) in [
        ("", windows),
        ("", utf16),
        ("tokenFile: token", plain),
        (exec, plain),
    ] {
        let scene = scene().await;
        // A proxy for other hosts is common in a pod's environment.
        let pod = scene
            .pod()
            .env("HTTPS_PROXY", "http://127.0.0.1:1")
            .env("NO_PROXY", "127.0.0.1");
        let token = &pod.account.token;
        fs::write(pod.folder.join("token"), format!("{token}\r\n")).unwrap();
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
        fs::write(
            pod.folder.join("login"),
            format!("#!/bin/sh\necho '{credential}'\n"),
        )
        .unwrap();
        fs::set_permissions(pod.folder.join("login"), fs::Permissions::from_mode(0o755)).unwrap();
        let user = if user.is_empty() {
            format!("token: {token}")
        } else {
            user.into()
        };
        fs::write(pod.kubeconfig(), save(yaml(&scene, &pod, &user))).unwrap();
        let _replica = pod.lead().await;
        scene.barrier().await;
    }
}

#[tokio::test]
async fn master_overrides_the_kubeconfigs_server_and_may_be_a_host_name() {
    let scene = scene().await;
    let pod = scene
        .pod()
        .args([format!("--master=https://localhost:{}", scene.plane.port)]);
    scene.plane.write_kubeconfig(
        &pod.kubeconfig(),
        "https://127.0.0.1:1",
        &pod.account.token,
        "default",
    );
    let _replica = pod.lead().await;
    scene.barrier().await;
}

#[tokio::test]
async fn a_rotated_service_account_token_is_picked_up() {
    let scene = scene().await;
    let pod = scene.pod();
    let (first, second) = (scene.plane.service_account(), scene.plane.service_account());
    fs::write(pod.kubeconfig(), yaml(&scene, &pod, "tokenFile: token")).unwrap();
    let file = pod.folder.join("token");
    fs::write(&file, "expired").unwrap();
    let replica = pod.serving().start();
    replica.until_route("/readyz", 503, "Unauthorized").await;

    // Once because the old one is refused, and once while the old one still works.
    for account in [first, second] {
        fs::write(&file, &account.token).unwrap();
        wait::until("the new token in use", async || {
            scene.barrier().await;
            scene
                .plane
                .audit_log()
                .by(&account.id)
                .pop()
                .ok_or("the old one".into())
        })
        .await;
    }
}

#[tokio::test]
async fn bad_configuration_exits_1_with_its_cause_and_no_credential() {
    let folder = process::scratch("config");
    let valid = include_str!("../../data/kubeconfig.yaml").replace(
        "certificate-authority: ca.crt",
        "insecure-skip-tls-verify: true",
    );
    let plugin = |script: &str| {
        valid.replace(
            "token: TOKEN",
            &format!("exec: {{apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, '{script}']}}"),
        )
    };
    let cases = [
        (
            valid.replace("token: TOKEN", "token: [hunter2"),
            "not a valid kubeconfig at line",
        ),
        (
            valid.replace("current-context: main", "current-context: other"),
            "other",
        ),
        (
            valid.replace("token: TOKEN", "tokenFile: missing"),
            "token file",
        ),
        (
            plugin("echo hunter2; echo expired >&2; exit 1"),
            "the credential plugin sh failed (exit status: 1)",
        ),
        (plugin("echo [hunter2"), "did not print an ExecCredential"),
    ];
    for (config, cause) in cases {
        let path = folder.join("kubeconfig");
        fs::write(&path, config).unwrap();
        let (status, error) = fails(&["--kubeconfig", path.to_str().unwrap()]).await;
        assert!(
            status == Some(1) && error.contains(cause) && !error.contains("hunter2"),
            "{cause}: {status:?} {error}"
        );
    }
}

#[tokio::test]
async fn without_the_flag_no_kubeconfig_is_used() {
    let scene = scene().await;
    let mut command = Command::new(program());
    command
        .env("KUBECONFIG", scene.plane.admin_kubeconfig())
        .env_remove("KUBERNETES_SERVICE_HOST");
    let output = process::output(command).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("pass --kubeconfig to run outside a cluster")
    );
}

#[tokio::test]
async fn a_serving_certificate_that_is_its_own_authority_is_trusted_only_if_it_is_the_one_configured()
 {
    let scene = scene().await;
    for (trusted, status, answer) in [
        ("impostor", 503, "certificate verify failed"),
        ("self-signed", 200, "ok"),
    ] {
        let pod = scene.pod().serving();
        let authority = format!(
            "tls-server-name: self-signed.test\n      certificate-authority: {}/{trusted}.crt",
            scene.plane.folder.display()
        );
        let config = yaml(&scene, &pod, &format!("token: {}", pod.account.token));
        fs::write(
            pod.kubeconfig(),
            config.replace("certificate-authority: ca.crt", &authority),
        )
        .unwrap();
        pod.start().until_route("/readyz", status, answer).await;
    }
}
