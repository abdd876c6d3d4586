//! `deploy/autoscaler`, installed on the real API server by the real helm from PATH.

use super::{demo, monitoring, scene, scene_on, user::User};
use serde_json::{Value, json};
use std::{collections::BTreeSet, process::Command};
use testbed::{
    audit::Audit,
    control_plane::ControlPlane,
    manifests,
    objects::{items, merge, text},
    process::{self, Process},
    replica::Replica,
    scene::Scene,
    wait,
};

const NAME: &str = "csi-resizer-autoscaler";

/// Runs helm on the chart, with an image and these values. Returns its output, or its error.
async fn helm(args: &[&str], values: &Value) -> Result<String, String> {
    let (folder, mut all) = (
        process::scratch("helm"),
        json!({"image": {"repository": "csi-resizer"}}),
    );
    merge(&mut all, values);
    std::fs::write(folder.join("values.json"), all.to_string()).unwrap();
    let mut helm = Command::new("helm");
    // The machine's own cluster and Helm settings must play no part.
    helm.env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", &folder)
        .current_dir(&folder)
        .args(args)
        .arg(manifests::path("autoscaler"))
        .arg("--values=values.json");
    let output = process::output(helm).await;
    let out = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        Ok(out)
    } else {
        Err(out + &String::from_utf8_lossy(&output.stderr))
    }
}

async fn render(values: Value) -> Vec<Value> {
    manifests::parse(&helm(&["template", "release"], &values).await.unwrap())
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind).expect(kind)
}

/// Installs or upgrades a release in the scene's namespace.
async fn install(scene: &Scene, values: &Value) -> Result<String, String> {
    let kubeconfig = format!("--kubeconfig={}", scene.plane.admin_kubeconfig().display());
    let args = [
        "upgrade",
        "--install",
        &kubeconfig,
        "--namespace",
        &scene.name,
        "release",
    ];
    helm(&args, values).await
}

struct Release<'a> {
    scene: &'a Scene,
    deployment: Value,
}

impl<'a> Release<'a> {
    async fn install(scene: &'a Scene, values: Value) -> Self {
        let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace = format!("/api/v1/namespaces/{}", scene.name);
        let labels = json!({"metadata": {"labels": restricted}});
        scene.api.patch(&namespace, labels).await;
        install(scene, &values).await.unwrap();
        let path = format!("/apis/apps/v1/namespaces/{}/deployments", scene.name);
        let [deployment] = scene.api.list(&path).await.try_into().unwrap();
        // Pod Security judges only pods, and no controller runs here to make them.
        let mut pod = deployment["spec"]["template"].clone();
        pod["metadata"]["name"] = "autoscaler".into();
        let pods = format!("{namespace}/pods?dryRun=All");
        scene.api.request("POST", &pods, Some(&pod)).await.unwrap();
        Self { scene, deployment }
    }

    fn pod(&self) -> &Value {
        &self.deployment["spec"]["template"]["spec"]
    }

    fn args(&self) -> Vec<&str> {
        let args = items(&self.pod()["containers"][0]["args"]);
        args.iter().map(text).collect()
    }

    /// What the API server lets a service account do. A place is a namespace, with a name after
    /// a slash, or empty for the whole cluster.
    async fn allowed(&self, account: &str, place: &str) -> BTreeSet<String> {
        let user = format!("system:serviceaccount:{}:{account}", self.scene.name);
        let (namespace, name) = place.split_once('/').unwrap_or((place, ""));
        let mut allowed = BTreeSet::new();
        for full in RESOURCES {
            let (resource, group) = full.split_once('.').unwrap_or((full, ""));
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            for verb in [
                "get", "list", "watch", "create", "update", "patch", "delete",
            ] {
                let review = json!({
                    "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
                    "spec": {"user": user, "resourceAttributes": {
                        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                        "namespace": namespace, "name": name,
                    }},
                });
                if self.scene.api.create(&review).await["status"]["allowed"] == true {
                    allowed.insert(format!("{verb} {full}"));
                }
            }
        }
        allowed
    }

    /// In each place it may do what it may everywhere, what is listed, and nothing else.
    async fn may_only(&self, everywhere: &[&[&str]], places: &[(&str, &[&[&str]])]) {
        for (place, there) in places.iter().chain([&("", &[][..])]) {
            let expected = [everywhere, there].concat().concat();
            let expected: BTreeSet<_> = expected.into_iter().map(String::from).collect();
            // A new role takes effect a moment after it is stored.
            wait::until(&format!("{expected:?} in {place:?}"), async || {
                let allowed = self
                    .allowed(text(&self.pod()["serviceAccountName"]), place)
                    .await;
                (allowed == expected)
                    .then_some(())
                    .ok_or(format!("{allowed:?}"))
            })
            .await;
        }
    }

    /// Does a kubelet's part: runs the container under the service account, until its probes pass.
    async fn run(&self) -> Replica {
        let (scene, spec) = (self.scene, self.pod());
        let (container, pod) = (&spec["containers"][0], scene.pod_as(scene.plane.stranger()));
        let namespace = format!("/api/v1/namespaces/{}", scene.name);
        let account = text(&spec["serviceAccountName"]);
        let path = format!("{namespace}/serviceaccounts/{account}/token");
        let token = scene
            .api
            .request("POST", &path, Some(&json!({"spec": {}})))
            .await
            .unwrap();
        let token = text(&token["status"]["token"]);
        scene
            .plane
            .write_kubeconfig(&pod.kubeconfig(), &scene.plane.url(), token, "default");

        let mut args: Vec<_> = self.args().into_iter().map(String::from).collect();
        let mut replace = |from: &str, to: &str| {
            let arg = args.iter_mut().find(|arg| arg.contains(from)).expect(from);
            *arg = arg.replace(from, to);
        };
        // Nothing may listen on every address.
        replace(
            &format!("=:{}", container["ports"][0]["containerPort"]),
            "=127.0.0.1:0",
        );
        for (volume, mount) in items(&spec["volumes"])
            .iter()
            .zip(items(&container["volumeMounts"]))
        {
            let source = &volume["configMap"];
            let map = scene
                .api
                .get(&format!("{namespace}/configmaps/{}", text(&source["name"])))
                .await;
            for item in items(&source["items"]) {
                let content = text(&map["data"][text(&item["key"])]);
                std::fs::write(pod.folder.join(text(&item["path"])), content).unwrap();
            }
            replace(text(&mount["mountPath"]), pod.folder.to_str().unwrap());
        }

        let mut command = Command::new(&scene.program);
        command
            .env_clear()
            .args(args)
            .arg("--kubeconfig")
            .arg(pod.kubeconfig());
        for variable in items(&container["env"]) {
            assert_eq!(
                variable["valueFrom"]["fieldRef"]["fieldPath"],
                "metadata.namespace"
            );
            command.env(text(&variable["name"]), &scene.name);
        }
        let process = Process::spawn(&mut command, &pod.folder.join("log")).unwrap();
        let replica = Replica { pod, process };
        for probe in ["livenessProbe", "readinessProbe"] {
            let route = text(&container[probe]["httpGet"]["path"]);
            replica.until_route(route, 200, "ok").await;
        }
        // The alerts tell it from a sidecar by the first, and the dashboard by the second.
        let metrics = replica.get("/metrics").await.1;
        assert!(
            metrics.contains("\ncsi_resizer_autoscaler_steps_total{"),
            "{metrics}"
        );
        assert!(
            !metrics.contains(&format!("\n{}", monitoring::job_metric())),
            "{metrics}"
        );
        // A new leader is unready again while it lists.
        let ready = "\ncsi_resizer_ready 1";
        replica.until_route("/metrics", 200, ready).await;
        replica
    }

    /// Two replicas run, the Lease passes from one to the other, and that one grows a claim.
    async fn leads_and_hands_over(&self, lease: &str, watched: &Scene) {
        assert_eq!(self.deployment["spec"]["replicas"], 2);
        let status = |value| format!("leader_election_master_status{{name=\"{lease}\"}} {value}");
        let mut first = self.run().await;
        first.until_route("/metrics", 200, &status(1)).await;
        let second = self.run().await;
        second.until_route("/metrics", 200, &status(0)).await;
        assert!(first.terminate().await.success());
        second.until_route("/metrics", 200, &status(1)).await;
        let pvc = watched.claim("data", "100Gi").await;
        pvc.annotate("min-size", "150Gi").await;
        assert_eq!(pvc.until_raised_from("100Gi").await, "150Gi");
        for log in [first.log(), second.log()] {
            assert!(
                !log.lines().any(|line| line.starts_with(['W', 'E'])),
                "{log}"
            );
        }
    }
}

/// Those that it uses, and those that would be worst in its hands.
const RESOURCES: &[&str] = &[
    "applications.argoproj.io",
    "events",
    "kustomizations.kustomize.toolkit.fluxcd.io",
    "leases.coordination.k8s.io",
    "nodes",
    "nodes/proxy",
    "nodes/stats",
    "persistentvolumeclaims",
    "persistentvolumeclaims/status",
    "persistentvolumes",
    "pods",
    "pods/exec",
    "resourcequotas",
    "secrets",
    "serviceaccounts/token",
    "statefulsets.apps",
    "storageclasses.storage.k8s.io",
    "volumeattributesclasses.storage.k8s.io",
];
const CLUSTER: &[&str] = &[
    "list nodes",
    "watch nodes",
    "list storageclasses.storage.k8s.io",
    "watch storageclasses.storage.k8s.io",
    "list volumeattributesclasses.storage.k8s.io",
    "watch volumeattributesclasses.storage.k8s.io",
];
const READS: &[&str] = &[
    "list persistentvolumeclaims",
    "watch persistentvolumeclaims",
    "list pods",
    "watch pods",
    "list resourcequotas",
    "watch resourcequotas",
    "list statefulsets.apps",
    "watch statefulsets.apps",
];
const GROW: &[&str] = &["patch persistentvolumeclaims", "patch pods"];
const EVENTS: &[&str] = &["create events", "patch events"];
const NEW_LEASE: &[&str] = &["create leases.coordination.k8s.io"];
const OWN_LEASE: &[&str] = &[
    "get leases.coordination.k8s.io",
    "update leases.coordination.k8s.io",
    "watch leases.coordination.k8s.io",
];

#[tokio::test]
async fn by_default_it_leads_for_the_whole_cluster_and_a_second_release_is_refused() {
    // On the shared server it would act on the other tests' claims.
    let plane = ControlPlane::start(Audit::Requests, &[]).await.unwrap();
    let (scene, elsewhere) = (scene_on(plane.clone()).await, scene_on(plane).await);
    let release = Release::install(&scene, json!({})).await;
    assert_eq!(
        release.args(),
        [
            "autoscaler",
            "--http-endpoint=:8080",
            "--interval=1m",
            &format!("--kubelet-service-account={NAME}-kubelet")
        ]
    );
    let home = &scene.name;
    let places: &[(&str, &[&[&str]])] = &[
        (&format!("{home}/{NAME}"), &[NEW_LEASE, OWN_LEASE]),
        (&format!("{home}/another"), &[NEW_LEASE]),
        (
            &format!("{home}/{NAME}-kubelet"),
            &[NEW_LEASE, &["create serviceaccounts/token"]],
        ),
        (&format!("kube-system/{NAME}"), &[]),
    ];
    release
        .may_only(&[CLUSTER, READS, GROW, EVENTS], places)
        .await;

    let for_kubelets = release.allowed(&format!("{NAME}-kubelet"), home).await;
    assert_eq!(Vec::from_iter(for_kubelets), ["get nodes/stats"]);
    let error = install(&elsewhere, &json!({})).await.unwrap_err();
    assert!(error.contains("exists and cannot be imported"), "{error}");
    release.leads_and_hands_over(NAME, &elsewhere).await;
}

#[tokio::test]
async fn for_one_namespace_it_leads_and_can_touch_no_other() {
    let (scene, elsewhere) = (scene().await, scene().await);
    let watched = &elsewhere.name;
    let pem = std::fs::read_to_string(scene.plane.ca()).unwrap();
    let values =
        json!({"watchNamespace": watched, "kubelet": {"certificateAuthority": {"pem": pem}}});
    let release = Release::install(&scene, values).await;
    let (home, lease) = (&scene.name, format!("{NAME}-{watched}"));
    let places: &[(&str, &[&[&str]])] = &[
        (watched, &[READS, GROW, EVENTS]),
        ("default", &[EVENTS]),
        (&format!("{home}/{lease}"), &[NEW_LEASE, OWN_LEASE]),
        (&format!("{home}/{NAME}"), &[NEW_LEASE]),
    ];
    release.may_only(&[CLUSTER], places).await;
    release.leads_and_hands_over(&lease, &elsewhere).await;
}

#[tokio::test]
async fn a_dry_run_has_one_replica_and_may_write_nothing_until_it_is_upgraded() {
    let scene = scene_on(ControlPlane::start(Audit::Requests, &[]).await.unwrap()).await;
    let values = json!({"dryRun": true, "interval": "30s", "extraArgs": ["--v=2"], "kubelet": {"insecureTLS": true}});
    let release = Release::install(&scene, values).await;
    assert_eq!(release.deployment["spec"]["replicas"], 1);
    assert_eq!(
        release.args()[2..],
        [
            "--interval=30s",
            &format!("--kubelet-service-account={NAME}-dry-run-kubelet"),
            "--dry-run",
            "--kubelet-insecure-tls",
            "--v=2"
        ]
    );
    let home = &scene.name;
    let places: &[(&str, &[&[&str]])] = &[("default", &[]), (&format!("{home}/{NAME}"), &[])];
    release.may_only(&[CLUSTER, READS], places).await;
    let pvc = scene.claim("data", "100Gi").await;
    pvc.annotate("max-size", "lots").await;
    // An alert selects this series.
    let series = "csi_resizer_autoscaler_claims{state=\"InvalidAnnotation\"}";
    let replica = release.run().await;
    replica.until_route("/metrics", 200, series).await;

    // The watched namespace is its own, so that two of its roles meet there.
    let release = Release::install(&scene, json!({"watchNamespace": home})).await;
    release
        .may_only(&[CLUSTER], &[(home, &[READS, GROW, EVENTS, NEW_LEASE])])
        .await;
}

/// The spec of each policy and binding on the server whose name has this start, by the rest of its name.
async fn policies(scene: &Scene, start: &str) -> Vec<(String, Value)> {
    let mut all = Vec::new();
    for kind in ["v1/validating", "v1beta1/mutating"] {
        for resource in ["policies", "policybindings"] {
            let path = format!("/apis/admissionregistration.k8s.io/{kind}admission{resource}");
            let list = scene
                .api
                .request("GET", &path, None)
                .await
                .unwrap_or_default();
            for object in items(&list["items"]) {
                if let Some(rest) = text(&object["metadata"]["name"]).strip_prefix(start) {
                    let mut spec = object["spec"].clone();
                    spec["policyName"].take();
                    all.push((rest.into(), spec));
                }
            }
        }
    }
    all
}

#[tokio::test]
async fn it_installs_the_guard_that_the_server_supports_for_the_namespace_that_it_watches() {
    for (is_full, count) in [(true, 12), (false, 2)] {
        let scene = demo(is_full).await;
        let (user, other) = (
            User::admin(&scene).await,
            scene_on(scene.plane.clone()).await,
        );
        for values in [
            json!({"dryRun": true}),
            json!({"guard": {"enabled": false}}),
        ] {
            install(&scene, &values).await.unwrap();
            assert_eq!(policies(&scene, "").await, []);
        }
        // As when the values of a release from before the guard are reused.
        install(&scene, &json!({"watchNamespace": "demo", "guard": null}))
            .await
            .unwrap();
        user.until_guarded(&scene, is_full).await;
        let marked = json!({"metadata": {"labels": {"csi-resizer/grown": "1Gi-to-2Gi"}}});
        let unwatched = other.claim_with("data", "2Gi", marked, json!({})).await;
        other.api.delete(&unwatched.path()).await;

        install(&scene, &json!({})).await.unwrap();
        user.until_guarded(&other, is_full).await;
        user.shell(&scene, "csi-resizer guard | kubectl apply -f -")
            .await;
        let mut of_chart = policies(&scene, "csi-resizer-autoscaler-").await;
        of_chart.retain(|(name, _)| name != "wake-only");
        assert_eq!(of_chart.len(), count);
        let mut printed = policies(&scene, "csi-resizer-").await;
        printed.retain(|(name, _)| !name.starts_with("autoscaler-"));
        assert_eq!(of_chart, printed);
        user.until_guarded(&scene, is_full).await;
    }
}

#[tokio::test]
async fn the_mutating_policies_are_v1_where_the_server_has_that() {
    let served = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";
    let objects = manifests::parse(
        &helm(&["template", "release", served], &json!({}))
            .await
            .unwrap(),
    );
    let policy = of_kind(&objects, "MutatingAdmissionPolicy");
    assert_eq!(policy["apiVersion"], "admissionregistration.k8s.io/v1");
    let old = helm(
        &["template", "release", "--kube-version=1.29.4"],
        &json!({}),
    )
    .await;
    assert!(!old.unwrap().contains("AdmissionPolicy"));
}

#[tokio::test]
async fn the_chart_passes_lint_and_has_the_crates_version() {
    let monitored = json!({"podMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}});
    for values in [json!({}), monitored] {
        helm(&["lint", "--strict"], &values).await.unwrap();
    }
    let (chart, version) = (
        &manifests::load("autoscaler/Chart.yaml")[0],
        env!("CARGO_PKG_VERSION"),
    );
    assert_eq!([&chart["version"], &chart["appVersion"]], [version; 2]);
    let objects = render(json!({})).await;
    let container = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["image"], format!("csi-resizer:{version}"));
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
}

#[tokio::test]
async fn an_authority_may_come_from_the_users_config_map() {
    let authority = json!({"configMap": "theirs", "key": "bundle.pem"});
    let objects = render(json!({"kubelet": {"certificateAuthority": authority}})).await;
    assert!(objects.iter().all(|it| it["kind"] != "ConfigMap"));
    let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
    let (source, container) = (&pod["volumes"][0]["configMap"], &pod["containers"][0]);
    assert_eq!(
        [&source["name"], &source["items"][0]["key"]],
        ["theirs", "bundle.pem"]
    );
    let (folder, file) = (
        text(&container["volumeMounts"][0]["mountPath"]),
        text(&source["items"][0]["path"]),
    );
    assert_eq!(
        container["args"][4],
        format!("--kubelet-certificate-authority={folder}/{file}")
    );
}

#[tokio::test]
async fn a_wrong_value_is_refused_by_name() {
    let both = json!({"insecureTLS": true, "certificateAuthority": {"configMap": "theirs"}});
    for (values, message) in [
        (json!({"image": {"repository": ""}}), "Set image.repository"),
        (json!({"dryrun": true}), "dryrun"),
        (json!({"dryRun": "false"}), "dryRun"),
        (json!({"interval": 60}), "interval"),
        (json!({"interval": "1d"}), "interval"),
        (json!({"watchNamespace": "a,b"}), "watchNamespace"),
        (json!({"kubelet": {"insecureTls": true}}), "insecureTls"),
        (json!({"kubelet": both}), "Set only one of"),
        (
            json!({"kubelet": {"certificateAuthority": {"pem": "ca.crt"}}}),
            "--set-file",
        ),
        (
            json!({"extraArgs": ["--namespace=db"]}),
            "Set watchNamespace",
        ),
        (json!({"extraArgs": ["-dry-run"]}), "Set dryRun"),
    ] {
        let error = helm(&["template", "release"], &values)
            .await
            .expect_err(message);
        assert!(error.contains(message), "{values}: {error}");
    }
}

#[tokio::test]
async fn the_operators_objects_find_the_pods_and_watch_the_releases_own_lease() {
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let objects = render(json!({"podMonitor": on, "prometheusRule": on})).await;
    let (monitor, rule) = (
        of_kind(&objects, "PodMonitor"),
        of_kind(&objects, "PrometheusRule"),
    );
    let deployment = &of_kind(&objects, "Deployment")["spec"];
    let port = &deployment["template"]["spec"]["containers"][0]["ports"][0]["name"];
    assert_eq!(
        monitor["spec"],
        json!({"selector": deployment["selector"], "podMetricsEndpoints": [{"port": port, "honorLabels": true}]})
    );
    assert_eq!(rule["spec"], manifests::load("autoscaler/alerts.yaml")[0]);
    for object in [monitor, rule] {
        assert_eq!(object["metadata"]["labels"]["release"], "prometheus");
    }

    let rules = async |mut values: Value| {
        values["prometheusRule"] = json!({"enabled": true, "runbookPrefix": "/repository/"});
        of_kind(&render(values).await, "PrometheusRule")["spec"].to_string()
    };
    let (one, dry) = (
        rules(json!({"watchNamespace": "db"})).await,
        rules(json!({"dryRun": true})).await,
    );
    assert_eq!(
        one.matches(&format!(r#"{{name=\"{NAME}-db\"}}"#)).count(),
        2,
        "{one}"
    );
    assert!(one.contains("/repository/docs/autoscaler.md"), "{one}");
    assert!(
        dry.contains("CannotGrow") && !dry.contains("NoLeader"),
        "{dry}"
    );
}

#[tokio::test]
async fn it_wakes_kubelet_after_a_step_and_may_change_nothing_else_in_a_pod() {
    let scene = scene_on(ControlPlane::start(Audit::Requests, &[]).await.unwrap()).await;
    let pvc = scene.claim("data", "1Gi").await;
    let pod = scene.app("app", Some("node"), pvc.as_pod_volume()).await;
    let known = json!({"metadata": {"labels": {"app": "a"}, "annotations": {"note": "a"}}});
    scene.api.patch(&pod, known).await;
    let release = Release::install(&scene, json!({})).await;
    let unrestricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    scene
        .api
        .patch(&format!("/api/v1/namespaces/{}", scene.name), unrestricted)
        .await;
    let account = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{NAME}/token",
        scene.name
    );
    let token = scene
        .api
        .request("POST", &account, Some(&json!({"spec": {}})))
        .await
        .unwrap();
    let (api, tried) = (
        scene.plane.api_as(text(&token["status"]["token"])),
        format!("{pod}?dryRun=All"),
    );
    for patch in [
        json!({"spec": {"containers": [{"name": "app", "image": "other"}]}}),
        json!({"spec": {"activeDeadlineSeconds": 1}}),
        json!({"metadata": {"labels": {"app": "b"}}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": {"note": null, "csi-resizer/nudged-at": "1"}}}),
        json!({"metadata": {"annotations": {"other": "a"}}}),
        json!({"metadata": {"finalizers": ["a/b"]}}),
        json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"}]}}),
    ] {
        let mut whole = patch.clone();
        if let Some(container) = whole.pointer_mut("/spec/containers/0") {
            *container = scene.api.get(&pod).await["spec"]["containers"][0].take();
            container["image"] = "other".into();
        }
        wait::until(&format!("{patch} to be refused"), async || {
            match api.request("PATCH", &tried, Some(&whole)).await {
                Err(refusal) if refusal.message.ends_with("nudged-at on a pod") => Ok(()),
                other => Err(format!("{other:?}")),
            }
        })
        .await;
    }

    let (_resizer, _autoscaler) = (scene.pod().electing().lead().await, release.run().await);
    pvc.annotate("min-size", "2Gi").await;
    let is_woken = |it: &Value| it["metadata"]["annotations"]["csi-resizer/nudged-at"].is_string();
    scene.api.until(&pod, "to be annotated", is_woken).await;
    assert!(testbed::objects::awaits_node(&pvc.get().await));

    for args in [&["--set=guard.enabled=false"], &["--kube-version=1.29.4"]] {
        let rendered = helm(&[&["template", "release"][..], args].concat(), &json!({}))
            .await
            .unwrap();
        let roles = manifests::parse(&rendered);
        let mut rules = roles.iter().flat_map(|it| items(&it["rules"]));
        assert!(!rules.any(|it| it["resources"] == json!(["pods"])));
    }
}
