use super::{Deletion::*, Doubt::*, DriftReaction::*, *};
use crate::sizing::{Owner, PodSummary, StatefulSet, guard::Guard};
use serde_json::json;
use testbed::objects::merge;

const INSTANCE: &str = "app.kubernetes.io/instance";

fn key() -> ObjectKey {
    ObjectKey::new("ns", "data-db-0")
}

/// Metadata with these writers of the spec. A `+` after a name is for one that applies on the server.
fn written_by(names: &str) -> Value {
    let entry = |name: &str| {
        let operation = if name.ends_with('+') {
            "Apply"
        } else {
            "Update"
        };
        let spec = json!({"f:accessModes": {}, "f:volumeClaimTemplates": {}});
        json!({"manager": name.trim_end_matches('+'), "operation": operation, "fieldsV1": {"f:spec": spec}})
    };
    json!({"managedFields": names.split_whitespace().map(entry).collect::<Vec<_>>()})
}

fn with(mut metadata: Value, more: Value) -> Value {
    merge(&mut metadata, &more);
    metadata
}

fn flux(annotations: Value) -> Value {
    let labels =
        json!({format!("{FLUX}/name"): "apps", format!("{FLUX}/namespace"): "flux-system"});
    let managers = written_by("kustomize-controller+")["managedFields"].take();
    json!({"labels": labels, "annotations": annotations, "managedFields": managers})
}

fn helm(writers: &str) -> Value {
    let marks =
        json!({"labels": {INSTANCE: "shop"}, "annotations": {"meta.helm.sh/release-name": "shop"}});
    with(written_by(writers), marks)
}

fn owned_by(kind: &str) -> Value {
    json!({"ownerReferences": [{"kind": kind, "name": "main"}]})
}

fn managers(claim: &Value, set: Option<Value>, pod: Option<PodSummary>) -> Vec<ManagedBy> {
    let set = set.map(|it| StatefulSet::from_json(&json!({"metadata": it})));
    let name = ObjectKey::new("ns", "db-0");
    let pods = pod.iter().map(|pod| (&name, pod, None));
    Provenance::of(&key(), &Metadata::from_json(claim)).managers(&key(), set.as_ref(), pods)
}

fn names(claim: &Value, set: Option<Value>, pod: Option<PodSummary>) -> String {
    let all = managers(claim, set, pod).into_iter();
    all.map(|it| it.manager.to_string())
        .collect::<Vec<_>>()
        .join("; ")
}

/// Every manager with an object of its own finds this one.
fn weigh(
    managers: Vec<ManagedBy>,
    target: GrowingObject,
    object: Option<Value>,
    handover: &str,
) -> Vec<Risk> {
    let object = object.map_or(ToolObject::Unreadable("forbidden".into()), ToolObject::Read);
    let objects = managers
        .iter()
        .filter(|it| !matches!(it.manager, Manager::Helm(_)))
        .map(|it| (it.manager.clone(), object.clone()))
        .collect();
    Risk::of(
        managers,
        target,
        &objects,
        &Handover::parse(handover, false).unwrap(),
    )
}

fn risks(claim: &Value, object: Option<Value>, handover: &str) -> Vec<Risk> {
    let target = GrowingObject {
        key: &key(),
        set: None,
    };
    weigh(managers(claim, None, None), target, object, handover)
}

fn worst(claim: &Value, object: Option<Value>) -> DriftReaction {
    risks(claim, object, "false")
        .first()
        .map_or(Leaves, |it| it.reaction)
}

#[test]
fn every_writer_that_has_a_manifest_and_is_no_person_is_a_manager() {
    let kafka = json!({"labels": {"strimzi.io/cluster": "orders", INSTANCE: "orders"}});
    let imported =
        json!({"manager": "HashiCorp", "operation": "Update", "fieldsV1": {"f:metadata": {}}});
    let annotator =
        |name| json!({"manager": name, "operation": "Apply", "fieldsV1": {"f:metadata": {}}});
    let after_kubectl = |entry: Value| json!({"managedFields": [written_by("kubectl-create")["managedFields"][0], entry]});
    for (claim, expected) in [
        (written_by("kubectl-create kubectl-edit csi-resizer"), ""),
        (written_by("kubectl+"), "kubectl apply"),
        (written_by("Mozilla"), ""),
        (
            after_kubectl(
                json!({"manager": "stranger", "fieldsV1": {"f:spec": {"f:resources": {}}}}),
            ),
            "",
        ),
        (after_kubectl(annotator("Terraform")), ""),
        (after_kubectl(annotator("stranger")), ""),
        (after_kubectl(imported), "Terraform or OpenTofu"),
        (
            written_by("kubectl-create kubectlx"),
            "the field manager kubectlx",
        ),
        (written_by("HashiCorp"), "Terraform or OpenTofu"),
        (written_by("kapp pulumi-kubernetes-1a+"), "kapp; Pulumi"),
        (written_by("argocd-controller"), "Argo CD"),
        (
            written_by("before-first-apply"),
            "the field manager before-first-apply",
        ),
        (written_by(""), "an unknown writer"),
        (helm("helm+"), "the Helm release shop"),
        (
            with(helm("helm"), flux(json!({}))),
            "the Flux Kustomization flux-system/apps; the Helm release shop",
        ),
        (
            with(
                helm("helm-controller"),
                json!({"labels": {"helm.toolkit.fluxcd.io/name": "shop"}}),
            ),
            "the Flux HelmRelease ns/shop",
        ),
        (
            with(written_by("kubectl-create"), kafka),
            "the Kafka orders",
        ),
        (
            with(written_by("manager"), owned_by("Cluster")),
            "the Cluster main; the field manager manager",
        ),
        (
            with(
                written_by("kubectl+"),
                json!({"labels": {"managed-by": "vm-operator"}}),
            ),
            "kubectl apply; the operator vm-operator",
        ),
        (
            with(written_by("kube-controller-manager"), owned_by("Pod")),
            "",
        ),
        (
            with(written_by("HashiCorp"), owned_by("Pod")),
            "Terraform or OpenTofu",
        ),
    ] {
        assert_eq!(names(&claim, None, None), expected, "{claim}");
    }
}

#[test]
fn a_sets_claim_is_free_while_the_set_exists_and_no_operator_owns_it() {
    let inherited = json!({"labels": flux(json!({}))["labels"]});
    let claim = with(written_by("kube-controller-manager"), inherited);
    for free in [flux(json!({})), helm("helm+"), written_by("HashiCorp")] {
        assert_eq!(names(&claim, Some(free), None), "");
    }
    assert_eq!(
        names(&claim, Some(owned_by("Prometheus")), None),
        "the Prometheus main"
    );
    assert_eq!(
        names(&claim, None, None),
        "a StatefulSet that does not exist"
    );
    assert_eq!(
        names(&helm("helm"), Some(json!({})), None),
        "the Helm release shop"
    );
}

#[test]
fn the_pod_that_mounts_a_claim_shows_its_operator_or_its_absent_set() {
    let claim = written_by("kubectl-create");
    let pod = |kind: &str| PodSummary {
        owner: Some(Box::new(Owner {
            kind: kind.into(),
            name: "main".into(),
            ..Owner::default()
        })),
        ..PodSummary::default()
    };
    assert_eq!(names(&claim, None, Some(pod("ReplicaSet"))), "");
    assert_eq!(
        names(&claim, None, Some(pod("StrimziPodSet"))),
        "the StrimziPodSet main"
    );
    let orphan = PodSummary {
        is_of_set: true,
        ..PodSummary::default()
    };
    assert_eq!(
        names(&claim, None, Some(orphan)),
        "a StatefulSet that does not exist"
    );
}

#[test]
fn flux_deletes_only_with_force_and_while_it_runs() {
    let marked = |key: &str, value: &str| flux(json!({format!("{FLUX}/{key}"): value}));
    let mut from_git = marked("ssa", "IfNotPresent");
    from_git["managedFields"][0]["fieldsV1"]["f:metadata"] =
        json!({"f:annotations": {format!("f:{FLUX}/ssa"): {}}});
    let force = Some(json!({"force": true}));
    let common = json!({"commonMetadata": {"labels": {format!("{FLUX}/force"): "enabled"}}});
    for (claim, spec, expected) in [
        (flux(json!({})), Some(json!({})), Fails),
        (flux(json!({})), force.clone(), Deletes(Replace)),
        (
            with(helm(""), flux(json!({}))),
            force.clone(),
            Deletes(Replace),
        ),
        (flux(json!({})), Some(common), Deletes(Replace)),
        (flux(json!({})), None, MayDelete(Replace, Unread)),
        (
            marked("force", "Enabled"),
            Some(json!({})),
            Deletes(Replace),
        ),
        (marked("force", "enabled"), None, Deletes(Replace)),
        (marked("force", "disabled"), force.clone(), Deletes(Replace)),
        (marked("prune", "disabled"), force.clone(), Deletes(Replace)),
        (
            marked("reconcile", "disabled"),
            force.clone(),
            DeletesOnResume(Replace),
        ),
        (marked("ssa", "Ignore"), force.clone(), Leaves),
        (
            marked("ssa", "IfNotPresent"),
            force.clone(),
            MayDelete(Replace, OutsideCluster),
        ),
        (from_git, force, Leaves),
    ] {
        let object = spec.clone().map(|spec| json!({"spec": spec}));
        assert_eq!(worst(&claim, object), expected, "{claim} {spec:?}");
    }
}

#[test]
fn a_suspension_counts_only_if_no_parent_can_take_it_back() {
    let suspended_by = |name: &str, metadata: Value| {
        let mut entry = written_by(name)["managedFields"][0].take();
        entry["fieldsV1"] = json!({"f:spec": {"f:suspend": {}}});
        let mut metadata = with(written_by(""), metadata);
        metadata["managedFields"]
            .as_array_mut()
            .unwrap()
            .push(entry);
        json!({"metadata": metadata, "spec": {"force": true, "suspend": true}})
    };
    let skipped = flux(json!({format!("{FLUX}/reconcile"): "disabled"}));
    let syncing =
        json!({"status": {"conditions": [{"type": "Reconciling", "reason": "Progressing"}]}});
    let parent = MayDelete(Replace, Doubt::Parent);
    for (object, expected) in [
        (
            suspended_by("kubectl-patch", written_by("flux+")),
            DeletesOnResume(Replace),
        ),
        (
            with(suspended_by("flux", json!({})), syncing),
            MayDelete(Replace, StillSyncing),
        ),
        (suspended_by("kubectl-patch", flux(json!({}))), parent),
        (suspended_by("flux", flux(json!({}))), parent),
        (suspended_by("flux", owned_by("ResourceSet")), parent),
        (
            suspended_by("kubectl-patch", skipped),
            DeletesOnResume(Replace),
        ),
        (
            suspended_by("kustomize-controller+", flux(json!({}))),
            DeletesOnResume(Replace),
        ),
    ] {
        assert_eq!(
            worst(&flux(json!({})), Some(object.clone())),
            expected,
            "{object}"
        );
    }
}

#[test]
fn a_helm_release_deletes_only_if_it_uninstalls_after_a_failure() {
    let claim = with(
        helm("helm-controller"),
        json!({"labels": {"helm.toolkit.fluxcd.io/name": "shop"}}),
    );
    for (remediation, expected) in [
        (json!({"retries": 3}), Fails),
        (json!({"strategy": "uninstall"}), Fails),
        (
            json!({"strategy": "uninstall", "retries": -1}),
            Deletes(Uninstall),
        ),
    ] {
        let object = json!({"spec": {"upgrade": {"force": true, "remediation": remediation}}});
        assert_eq!(worst(&claim, Some(object)), expected);
    }
}

#[test]
fn keep_protects_from_an_uninstall_only_if_it_is_from_the_chart() {
    let marks = json!({"labels": {"helm.toolkit.fluxcd.io/name": "shop"}, "annotations": {"helm.sh/resource-policy": "keep"}});
    let mut claim = with(helm("helm-controller"), marks);
    let object =
        json!({"spec": {"upgrade": {"remediation": {"strategy": "uninstall", "retries": 1}}}});
    assert_eq!(worst(&claim, Some(object.clone())), Deletes(Uninstall));
    claim["managedFields"][0]["fieldsV1"]["f:metadata"] =
        json!({"f:annotations": {"f:helm.sh/resource-policy": {}}});
    assert_eq!(worst(&claim, Some(object)), Fails);
}

fn argo(options: &str) -> Value {
    let marks = json!({"labels": {INSTANCE: "shop"}, "annotations": {"argocd.argoproj.io/sync-options": options}});
    with(written_by("argocd-controller"), marks)
}

fn application(policy: Value) -> Value {
    json!({"spec": {"syncPolicy": policy}})
}

#[test]
fn argo_cd_deletes_by_force_and_might_where_that_cannot_be_ruled_out() {
    let automated = application(json!({"automated": {}}));
    let ignoring = |kind: &str, path: &str| {
        let spec = json!({"syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]}, "ignoreDifferences": [{"kind": kind, "jsonPointers": [path]}]});
        with(automated.clone(), json!({"spec": spec}))
    };
    let size = "/spec/resources/requests/storage";
    let generated = with(
        application(json!({})),
        json!({"metadata": owned_by("ApplicationSet")}),
    );
    let child = with(application(json!({})), json!({"metadata": argo("")}));
    let of_others = with(automated.clone(), json!({"status": {"resources": []}}));
    let hint = json!({"labels": {INSTANCE: "shop"}});
    let hinted = with(written_by("kube-controller-manager"), hint.clone());
    for (claim, object, expected) in [
        (argo(""), Some(automated.clone()), Fails),
        (argo(""), None, MayDelete(Replace, Unread)),
        (
            argo("Force=true"),
            Some(automated.clone()),
            Deletes(Replace),
        ),
        (
            argo("Force=true"),
            Some(ignoring("*", size)),
            Deletes(Replace),
        ),
        (
            argo("Force=true"),
            Some(application(json!({}))),
            DeletesOnResume(Replace),
        ),
        (
            argo("Force=true"),
            Some(generated),
            MayDelete(Replace, Doubt::Parent),
        ),
        (
            argo("Force=true"),
            Some(child),
            MayDelete(Replace, Doubt::Parent),
        ),
        (
            argo("Replace=true"),
            Some(automated.clone()),
            MayDelete(Replace, OutsideCluster),
        ),
        (
            argo(""),
            Some(ignoring("PersistentVolumeClaim", size)),
            Leaves,
        ),
        (argo(""), Some(ignoring("", size)), Fails),
        (
            argo(""),
            Some(ignoring("*", "/spec/resources/limits")),
            Fails,
        ),
        // With a tracking label of another key, ours names the wrong application or none.
        (
            argo(""),
            Some(of_others.clone()),
            MayDelete(Replace, Unread),
        ),
        (
            written_by("argocd-controller"),
            None,
            MayDelete(Replace, Unread),
        ),
        (hinted, None, Fails),
        (
            with(written_by(""), hint.clone()),
            None,
            MayDelete(Replace, Unread),
        ),
        (
            with(written_by("kubectl-create"), hint.clone()),
            None,
            Leaves,
        ),
        (with(written_by("kubectl+"), hint), Some(of_others), Fails),
        (helm("helm"), None, Fails),
    ] {
        assert_eq!(
            worst(&claim, object.clone()),
            expected,
            "{claim} {object:?}"
        );
    }
}

#[test]
fn argo_cd_prunes_the_labelled_claims_of_an_absent_set() {
    let prunes = application(json!({"automated": {"prune": true}}));
    let paused = application(json!({"automated": {"prune": true, "enabled": false}}));
    let generated = with(
        paused.clone(),
        json!({"metadata": owned_by("ApplicationSet")}),
    );
    let by_id =
        json!({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/StatefulSet:ns/db"}});
    let configured = json!({"labels": {"example.com/app": "shop"}});
    for (set, claim, object, expected) in [
        (argo(""), argo(""), Some(prunes.clone()), Deletes(Prune)),
        (
            with(argo(""), configured.clone()),
            configured,
            Some(prunes.clone()),
            Deletes(Prune),
        ),
        (argo(""), argo(""), None, MayDelete(Prune, Unread)),
        (
            argo(""),
            argo(""),
            Some(application(json!({"automated": {}}))),
            Fails,
        ),
        (argo(""), argo(""), Some(paused), Fails),
        (
            argo(""),
            argo(""),
            Some(generated),
            MayDelete(Prune, Doubt::Parent),
        ),
        (argo(""), argo("Prune=false"), Some(prunes.clone()), Fails),
        (argo(""), json!({}), Some(prunes.clone()), Fails),
        (with(argo(""), by_id), argo(""), Some(prunes), Fails),
    ] {
        let case = format!("{set} {claim} {object:?}");
        let set = StatefulSet::from_json(&json!({"metadata": set}));
        let claims = [&Metadata::from_json(&claim)];
        let target = GrowingObject {
            key: &set.key,
            set: Some((&set.metadata, &claims)),
        };
        let risks = weigh(ManagedBy::of_set(&set), target, object, "false");
        assert_eq!(risks[0].reaction, expected, "{case}");
    }
}

#[test]
fn handing_over_frees_what_can_only_fail_or_is_unknown_and_never_outweighs_evidence() {
    let spec = |force| Some(json!({"spec": {"force": force}}));
    let automated = Some(application(json!({"automated": {}})));
    let operator = with(written_by("manager"), owned_by("Cluster"));
    for (claim, object, name, by_true, by_name) in [
        (helm("helm+"), None, "helm", true, true),
        (written_by("kro+"), None, "kro", true, true),
        (operator, None, "manager", true, true),
        (
            flux(json!({})),
            spec(false),
            "kustomize-controller",
            true,
            true,
        ),
        (
            flux(json!({})),
            spec(true),
            "kustomize-controller",
            false,
            false,
        ),
        (flux(json!({})), None, "kustomize-controller", false, true),
        (written_by("HashiCorp"), None, "'hashicorp'", false, true),
        (argo(""), None, "argocd-controller", false, true),
        (
            argo("Force=true"),
            automated,
            "argocd-controller",
            false,
            false,
        ),
        (written_by("kro+ HashiCorp"), None, "kro", false, false),
    ] {
        let is_free = |value| {
            risks(&claim, object.clone(), value)
                .iter()
                .all(|it| it.is_handed_over)
        };
        let seen = ["false", "other", "True", name].map(is_free);
        assert_eq!(seen, [false, false, by_true, by_name], "{claim}");
    }
}

#[test]
fn the_less_of_the_guard_is_in_force_the_more_the_autoscaler_needs() {
    let marked = |key: &str, value: &str| flux(json!({format!("{FLUX}/{key}"): value}));
    // The least value that frees it: with both kinds of policy, with validating ones, and with none.
    for (claim, name, expected) in [
        (
            written_by("kubectl-create"),
            "-",
            ["false", "false", "false"],
        ),
        (
            written_by("kubectl+"),
            "kubectl",
            ["false", "true", "kubectl"],
        ),
        (helm("helm"), "helm", ["false", "true", "helm"]),
        (written_by("timoni+"), "timoni", ["false", "true", "timoni"]),
        (
            flux(json!({})),
            "kustomize-controller",
            ["false", "true", "kustomize-controller"],
        ),
        (
            marked("force", "enabled"),
            "kustomize-controller",
            ["false", "true", "never"],
        ),
        (marked("ssa", "Ignore"), "-", ["false", "false", "false"]),
        (
            written_by("HashiCorp"),
            "HashiCorp",
            ["true", "true", "HashiCorp"],
        ),
        (
            argo(""),
            "argocd-controller",
            ["true", "true", "argocd-controller"],
        ),
        (
            with(written_by("cnpg+"), owned_by("Cluster")),
            "cnpg",
            ["true", "true", "cnpg"],
        ),
        (
            written_by("backups"),
            "backups",
            ["true", "true", "backups"],
        ),
        (written_by(""), "-", ["false", "true", "true"]),
    ] {
        let all = managers(&claim, None, None);
        let least = |guard| {
            let frees = |value: &&str| {
                Hold::of(&all, guard, &Handover::parse(value, false).unwrap()).is_none()
            };
            ["false", "true", name]
                .into_iter()
                .find(frees)
                .unwrap_or("never")
        };
        let guards = [Guard::Full, Guard::Validating, Guard::Absent];
        assert_eq!(guards.map(Some).map(least), expected, "{claim}");
        assert_eq!(least(None), expected[2], "{claim}");
    }
}

#[test]
fn a_managers_name_is_short_and_cannot_steer_a_terminal_or_a_shell() {
    let name = format!("\u{1b}[2J$(reboot){}", "x".repeat(100_000));
    let helm = json!({"annotations": {"meta.helm.sh/release-name": name}});
    let argo = json!({"annotations": {"argocd.argoproj.io/tracking-id": name}});
    for claim in [helm, argo, written_by(&format!("HashiCorp {name}"))] {
        let all = managers(&claim, None, None);
        for guard in [None, Some(Guard::Validating)] {
            let words = Hold::of(&all, guard, &Handover::Nobody)
                .unwrap()
                .explain(&key());
            let words = format!("{} {}", words.0, words.1.unwrap_or_default());
            assert!(words.len() < 1024 && !words.contains('\u{1b}'), "{words}");
            let command = words.split_once("kubectl").unwrap_or_default().1;
            let unquoted = command.split('\'').next().unwrap();
            assert!(!unquoted.contains("reboot"), "{words}");
        }
    }
}
