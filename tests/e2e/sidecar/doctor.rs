//! `csi-resizer doctor`.

use crate::e2e::{program, scene, user::User};
use std::{
    fs::Permissions,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::Command,
};
use testbed::{plugin::Plugin, process, replica::Pod};

async fn doctor(pod: &Pod) -> (Option<i32>, String) {
    let output = process::output(pod.command(Some("doctor"))).await;
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[tokio::test]
async fn a_healthy_setup_passes_every_check_and_nothing_is_changed() {
    let scene = scene().await;
    let _leader = scene.pod().electing().lead().await;
    let pod = scene.pod().electing();
    let (status, report) = doctor(&pod).await;
    assert_eq!(status, Some(0), "{report}");
    let mut checks: Vec<_> = report.lines().map(|line| line[6..18].trim()).collect();
    checks.dedup();
    assert_eq!(
        checks,
        [
            "timings",
            "socket",
            "driver",
            "capabilities",
            "API server",
            "permission",
            "class API",
            "Lease"
        ]
    );
    assert!(
        report.lines().all(|line| line.starts_with("ok  ")
            || (line.contains("class API") && scene.plane.binaries.minor < 31)),
        "{report}"
    );
    assert!(
        report.contains(&scene.driver.name())
            && report.contains(&format!("{} is held by ", scene.lease_name()))
    );
    let requests = scene.plane.audit_log().by(&pod.account.id);
    assert!(
        requests
            .iter()
            .all(|it| ["get", "list"].contains(&it.verb.as_str())
                || it.resource.starts_with("selfsubject"))
    );
}

#[tokio::test]
async fn a_socket_that_admits_only_its_owner_is_explained_and_the_remedy_works() {
    let scene = scene().await;
    let pod = scene.pod();
    let own = pod.socket().metadata().unwrap().uid();
    // Root passes every check of a mode, so it runs a copy as other users, which may reach less.
    let folder = tempfile::tempdir().unwrap();
    let (copy, socket) = (folder.path().join("copy"), folder.path().join("sock"));
    let mut cp = Command::new("cp");
    cp.arg(program()).arg(&copy);
    assert!(process::output(cp).await.status.success());
    let _plugin = Plugin::listen(&scene.driver, "driver", &socket);
    let chmod = |path, mode| std::fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    chmod(folder.path(), 0o755);
    let doctor_as = async |uid| {
        let mut command = Command::new(&copy);
        command.args(["doctor", "--csi-address"]).arg(&socket);
        command.arg("--kubeconfig").arg(pod.kubeconfig()).uid(uid);
        String::from_utf8(process::output(command).await.stdout).unwrap()
    };
    let (owner, other) = if own == 0 { (1000, 1001) } else { (own, own) };
    std::os::unix::fs::chown(&socket, Some(owner), None).unwrap();

    chmod(&socket, 0o555);
    let report = doctor_as(owner).await;
    let facts = format!("with mode 0555, and we run as UID {owner}");
    assert!(report.contains(&facts), "{report}");
    let user = User::reader(&scene).await;
    user.run_printed(&scene, &report, "Run: ").await;
    if other != owner {
        let report = doctor_as(other).await;
        assert!(report.contains("belongs to UID 1000 "), "{report}");
        assert!(
            report.contains("UID 1001. Set runAsUser: 1000 "),
            "{report}"
        );
    }
    let report = doctor_as(owner).await;
    assert!(report.contains("ok    socket"), "{report}");
}

#[tokio::test]
async fn the_printed_rules_turn_the_failing_checks_good() {
    let scene = scene().await;
    let denied = [
        ("update", "leases"),
        ("watch", "leases"),
        ("patch", "persistentvolumeclaims/status"),
        ("list", "pods"),
    ];
    let pod = scene.pod_without(&denied).await.electing();
    let (status, report) = doctor(&pod).await;
    assert_eq!(status, Some(1));
    assert!(
        report.contains("FAIL  permission   update on leases.coordination.k8s.io in namespace kube-system is missing")
    );
    assert!(
        report.contains("warn  permission   list on pods cluster-wide is missing, so "),
        "{report}"
    );

    let rules = pod.folder.join("rules.yaml");
    std::fs::write(&rules, &report[report.find("---").unwrap()..]).unwrap();
    let mut apply = scene.plane.kubectl();
    apply.args(["apply", "-f"]).arg(rules);
    assert!(process::output(apply).await.status.success());
    testbed::wait::until("the checks to pass", async || match doctor(&pod).await {
        (Some(0), report) if !report.contains("missing") => Ok(()),
        (_, report) => Err(report),
    })
    .await;
}

#[tokio::test]
async fn only_the_permissions_that_these_flags_need_are_checked() {
    let scene = scene().await;
    scene.driver.profile().modify = false;
    let (status, report) = doctor(&scene.pod().args(["--handle-volume-inuse-error=false"])).await;
    assert_eq!(status, Some(0));
    assert!(
        ["leases", "pods", "volumeattributesclasses"]
            .iter()
            .all(|resource| !report.contains(resource)),
        "{report}"
    );
}

#[tokio::test]
async fn each_other_fault_fails_its_own_line_and_the_rest_still_run() {
    let scene = scene().await;
    let expect = async |pod: Pod, line: &str, still: &str| {
        let (status, report) = doctor(&pod).await;
        assert!(
            status == Some(1)
                && report.matches("FAIL").count() == 1
                && report.contains(line)
                && report.contains(still),
            "{report}"
        );
    };
    let mut socketless = scene.pod().electing();
    socketless.stop_driver();
    std::fs::remove_file(socketless.socket()).unwrap();
    expect(socketless, "FAIL  socket", "ok    permission").await;
    expect(
        scene.pod().args(["--master=https://127.0.0.1:1"]),
        "FAIL  API server",
        "ok    driver",
    )
    .await;
    expect(
        scene
            .pod()
            .electing()
            .args(["--leader-election-renew-deadline=20s"]),
        "FAIL  timings",
        "does not exist",
    )
    .await;
    scene.driver.profile().ready = false;
    expect(scene.pod(), "FAIL  driver", "ok    socket").await;
    let profile = scene.driver.profile().clone();
    *scene.driver.profile() = testbed::driver::Profile {
        ready: true,
        controller_service: false,
        node_expand: false,
        ..profile
    };
    expect(scene.pod(), "FAIL  capabilities", "ok    API server").await;
}

#[tokio::test]
async fn each_secret_that_a_volume_names_is_read_and_not_shown() {
    let scene = scene().await;
    let readable = scene.secret("creds", "hunter2").await;
    for (name, secret) in [
        ("a", readable),
        (
            "b",
            serde_json::json!({"name": "other", "namespace": "default"}),
        ),
    ] {
        let volume = serde_json::json!({"spec": {"csi": {"controllerExpandSecretRef": secret}}});
        scene
            .claim_with(name, "1Gi", serde_json::json!({}), volume)
            .await;
    }
    let (status, report) = doctor(&scene.pod()).await;
    assert_eq!(
        (status, report.matches("FAIL").count()),
        (Some(1), 1),
        "{report}"
    );
    assert!(
        report.contains(&format!("ok    Secret       {}/creds", scene.name))
            && !report.contains("hunter2")
    );
    assert!(
        report.contains("grant get on secrets in namespace default"),
        "{report}"
    );
    let role = &testbed::manifests::parse(report.split_once("apply this:").unwrap().1)[0];
    let rule = serde_json::json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["other"]});
    assert!(
        role["metadata"]["namespace"] == "default" && role["rules"][0] == rule,
        "{role}"
    );
}
