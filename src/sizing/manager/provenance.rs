//! Finds an object's managers: in `managedFields`, in its owners, and in the tools' own labels.

use super::{Evidence, ManagedBy, Manager, Options, argo, flux, helm, ownership::FIELD_MANAGER};
use crate::{
    model::ObjectKey,
    sizing::{
        FieldManager, Metadata, Owner, PodSummary, StatefulSet, annotation::LAST_APPLIED,
        metadata::tidy_name,
    },
};

/// kube-controller-manager, and the distributions that have it built in.
const KUBERNETES: [&str; 4] = ["kube-controller-manager", "k3s", "kubelite", "hyperkube"];
/// They run pods, and never write a claim that exists.
const WORKLOADS: [&str; 7] = [
    "Pod",
    "StatefulSet",
    "ReplicaSet",
    "ReplicationController",
    "DaemonSet",
    "Job",
    "Node",
];
const HELM_RELEASE: &str = "meta.helm.sh/release-name";
const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// Every browser's user agent begins so, and the API server names a web console's edit after that.
const BROWSER: &str = "Mozilla";

/// What a claim's own metadata says of who made it and who manages it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance {
    maker: Maker,
    managers: Box<[ManagedBy]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Maker {
    #[default]
    Unrecorded,
    /// It makes the claims of StatefulSets.
    Kubernetes,
    /// The claim is a generic ephemeral volume.
    Pod,
    /// A person, or one of its managers.
    Other,
}

impl Provenance {
    pub fn of(key: &ObjectKey, metadata: &Metadata) -> Self {
        // Whoever has only edited a field holds no manifest to come back with.
        let has_manifest = |it: &FieldManager| {
            it.owns_spec() && (it.is_apply || it.owns("accessModes") || it.owns(LAST_APPLIED))
        };
        let mut managers = ManagedBy::find(key, metadata, has_manifest);
        let makers = || metadata.writers().filter(|it| it.owns("accessModes"));
        let maker = if metadata.owners.iter().any(|it| it.kind == "Pod") {
            managers.retain(|it| {
                !matches!(it.manager, Manager::Writer(_)) || it.options.applies_on_server
            });
            Maker::Pod
        } else if makers().next().is_none() {
            Maker::Unrecorded
        } else if makers().all(|it| it.is_kubernetes()) {
            Maker::Kubernetes
        } else {
            Maker::Other
        };
        Self {
            maker,
            managers: managers.into(),
        }
    }

    /// Whether a manifest may describe the claim, which is then marked for the guard as it grows. An
    /// import into Terraform leaves no trace, so that is any claim which Kubernetes did not make.
    pub(crate) fn may_have_manifest(&self) -> bool {
        let applies = |it: &ManagedBy| it.is_proven() && it.manager.applies();
        !matches!(self.maker, Maker::Kubernetes | Maker::Pod) || self.managers.iter().any(applies)
    }

    /// Every manager of the claim. `set` is the one whose template it is of, and `pods` mount it,
    /// each with the StatefulSet that owns it.
    pub fn managers<'a>(
        &self,
        claim: &ObjectKey,
        set: Option<&'a StatefulSet>,
        pods: impl Iterator<Item = (&'a ObjectKey, &'a PodSummary, Option<&'a StatefulSet>)>,
    ) -> Vec<ManagedBy> {
        let mut managers = self.managers.to_vec();
        // A tool that applies a set or a pod does not apply the claims that Kubernetes makes for it,
        // whatever labels those inherit.
        if set.is_some() || matches!(self.maker, Maker::Pod | Maker::Kubernetes) {
            managers.retain(|it| it.evidence == Evidence::Proof);
        }
        if self.maker == Maker::Pod {
            return managers;
        }
        let writers: Vec<_> = (managers.iter())
            .flat_map(|it| it.field_managers.clone())
            .collect();
        let mut lacks_set = set.is_none() && self.maker == Maker::Kubernetes;
        let mut more = Vec::from_iter(set.and_then(ManagedBy::operator_of));
        for (name, pod, owner) in pods {
            let is_of_template = pod.is_of_set && claim.name().ends_with(name.name());
            lacks_set |= set.is_none() && is_of_template;
            more.extend(owner.and_then(ManagedBy::operator_of));
            let operator = pod.owner.as_deref().and_then(resource);
            more.extend(operator.map(|it| ManagedBy::proven(it, writers.clone())));
        }
        if lacks_set {
            more.push(ManagedBy::proven(Manager::AbsentSet, Vec::new()));
        }
        for by in more {
            if !managers.iter().any(|it| it.manager == by.manager) {
                managers.push(by);
            }
        }
        merge_operators(&mut managers);
        let is_explained = managers.iter().any(|it| it.evidence > Evidence::Hint);
        if self.maker == Maker::Unrecorded && !is_explained {
            managers.push(ManagedBy::proven(Manager::Unrecorded, Vec::new()));
        }
        managers
    }
}

/// An operator's label and its resource are two signs of one program, so either name hands it over.
fn merge_operators(managers: &mut Vec<ManagedBy>) {
    let is_resource = |it: &ManagedBy| matches!(it.manager, Manager::Resource(..));
    let labelled = managers
        .iter()
        .position(|it| matches!(it.manager, Manager::Operator(_)));
    if let Some(at) = labelled.filter(|_| managers.iter().any(is_resource))
        && let Manager::Operator(label) = managers.remove(at).manager
    {
        for resource in managers.iter_mut().filter(|it| is_resource(it)) {
            resource.label = Some(label.clone());
        }
    }
}

impl ManagedBy {
    /// Those that apply a set's claim templates.
    pub(crate) fn of_set(set: &StatefulSet) -> Vec<Self> {
        Self::find(&set.key, &set.metadata, |it| {
            it.owns("volumeClaimTemplates")
        })
    }

    /// `applies_size` tells a field manager that has written the part of the spec in question.
    pub(super) fn find(
        key: &ObjectKey,
        metadata: &Metadata,
        applies_size: fn(&FieldManager) -> bool,
    ) -> Vec<Self> {
        let mut found = Self::labelled(key, metadata);
        let mut strangers = Vec::new();
        for writer in metadata.writers() {
            match known(writer) {
                // An apply lists all that a tool sends. An update lists only what it changed, so a
                // tool that has adopted the object may own no more than a label.
                Some(_) if writer.is_apply && !applies_size(writer) => {}
                Some(manager) => Self::prove(&mut found, manager, &writer.name),
                None if applies_size(writer) && !writer.is_harmless() => strangers.push(writer),
                None => {}
            }
        }
        let names = || strangers.iter().map(|it| tidy_name(&it.name));
        let operator = operator(metadata).filter(|operator| match operator {
            Manager::Operator(_) => (found.iter())
                .all(|it| it.evidence == Evidence::Hint || it.manager == Manager::Kubectl),
            _ => true,
        });
        if operator.is_some() {
            // Operators copy their own resource's labels.
            found.retain(|it| it.evidence == Evidence::Proof);
        }
        if found
            .iter()
            .any(|it| matches!(it.manager, Manager::HelmRelease(_)) && it.is_proven())
        {
            found.retain(|it| !matches!(it.manager, Manager::Helm(_)));
        }
        found.extend(operator.map(|it| Self::proven(it, names().collect())));
        for (writer, name) in strangers.iter().zip(names()) {
            let mut by = Self::proven(Manager::Writer(name.clone()), vec![name]);
            by.options.applies_on_server = writer.is_apply;
            found.push(by);
        }
        // Whoever else wrote the object also wrote the label that hints at Argo CD.
        let is_made = |it: &FieldManager| applies_size(it) && !it.is_kubernetes();
        if found.iter().any(Self::is_proven) || metadata.writers().any(is_made) {
            found.retain(|it| it.evidence > Evidence::Hint);
        }
        for by in &mut found {
            match by.manager {
                Manager::Kustomization(_) => by.options = flux::options(metadata),
                Manager::Helm(_) | Manager::HelmRelease(_) => by.options = helm::options(metadata),
                Manager::Application(_) => by.options = argo::options(metadata),
                _ => {}
            }
        }
        found
    }

    /// The tools that labels and annotations name.
    fn labelled(key: &ObjectKey, metadata: &Metadata) -> Vec<Self> {
        let namespace = metadata
            .annotation(HELM_NAMESPACE)
            .unwrap_or(key.namespace());
        let release = (metadata.annotation(HELM_RELEASE))
            .map(|name| ObjectKey::new(&tidy_name(namespace), &tidy_name(name)));
        let proof_if = |is_proven| match is_proven {
            true => Evidence::Proof,
            false => Evidence::Label,
        };
        let flux = |group| flux::labelled(group, key, metadata).map(Some);
        let all = [
            argo::labelled(key, metadata),
            flux(flux::FLUX).map(|it| (Manager::Kustomization(it), Evidence::Label)),
            flux(flux::FLUX_HELM).map(|it| (Manager::HelmRelease(it), proof_if(release.is_some()))),
            release.map(|it| (Manager::Helm(Some(it)), Evidence::Proof)),
            (metadata.annotation("kapp.k14s.io/identity"))
                .map(|_| (Manager::Tool("kapp"), Evidence::Proof)),
        ];
        let unsigned = |(manager, evidence)| Self {
            evidence,
            ..Self::proven(manager, Vec::new())
        };
        all.into_iter().flatten().map(unsigned).collect()
    }

    /// A field manager proves what a label only suggests.
    fn prove(found: &mut Vec<Self>, manager: Manager, field_manager: &str) {
        let is_same_tool = |it: &&mut Self| match (&it.manager, &manager) {
            (Manager::Tool(a), Manager::Tool(b)) => a == b,
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        match found.iter_mut().find(is_same_tool) {
            Some(by) => {
                by.evidence = Evidence::Proof;
                by.field_managers.push(tidy_name(field_manager));
            }
            None => found.push(Self::proven(manager, vec![tidy_name(field_manager)])),
        }
    }

    /// An operator that owns a set looks after its claims too.
    fn operator_of(set: &StatefulSet) -> Option<Self> {
        let operator = operator(&set.metadata).filter(|it| matches!(it, Manager::Resource(..)))?;
        let writers = set.metadata.writers().filter(|it| !it.is_harmless());
        let names = writers.map(|it| tidy_name(&it.name));
        Some(Self::proven(operator, names.collect()))
    }

    fn proven(manager: Manager, field_managers: Vec<String>) -> Self {
        Self {
            manager,
            evidence: Evidence::Proof,
            field_managers,
            label: None,
            options: Options::default(),
        }
    }

    fn is_proven(&self) -> bool {
        self.evidence == Evidence::Proof
    }
}

impl FieldManager {
    pub(crate) fn is_kubernetes(&self) -> bool {
        KUBERNETES.contains(&self.name.as_str())
    }

    /// Kubernetes, a person, or we. None comes back by itself with an old size.
    pub(super) fn is_harmless(&self) -> bool {
        let is_kubectl = self.name == "kubectl" || self.name.starts_with("kubectl-");
        is_kubectl || self.is_kubernetes() || [FIELD_MANAGER, BROWSER].contains(&self.name.as_str())
    }
}

/// The tool that writes under this name.
fn known(writer: &FieldManager) -> Option<Manager> {
    let begins = |names: &[&str]| names.iter().any(|it| writer.name.starts_with(it));
    let is_kubectl = writer.name == "kubectl" || begins(&["kubectl-"]);
    if is_kubectl && (writer.is_apply || writer.owns(LAST_APPLIED)) {
        Some(Manager::Kubectl)
    } else if begins(&["kustomize-controller"]) {
        Some(Manager::Kustomization(None))
    } else if begins(&["helm-controller"]) {
        Some(Manager::HelmRelease(None))
    } else if begins(&["argocd-controller", argo::CONTROLLER]) {
        Some(Manager::Application(None))
    } else if begins(&["HashiCorp", "Terraform", "terraform-provider-kube"]) {
        Some(Manager::Terraform)
    } else if begins(&["kapp"]) {
        Some(Manager::Tool("kapp"))
    } else if begins(&["pulumi"]) {
        Some(Manager::Tool("Pulumi"))
    } else {
        begins(&["helm", "terraform-provider-helm"]).then_some(Manager::Helm(None))
    }
}

fn resource(owner: &Owner) -> Option<Manager> {
    (!WORKLOADS.contains(&owner.kind.as_str()))
        .then(|| Manager::Resource(tidy_name(&owner.kind), tidy_name(&owner.name)))
}

fn operator(metadata: &Metadata) -> Option<Manager> {
    if let Some(owner) = metadata.owners.iter().find_map(resource) {
        return Some(owner);
    }
    // Strimzi owns a claim only if it is to delete it.
    if let Some(cluster) = metadata.label("strimzi.io/cluster") {
        return Some(Manager::Resource("Kafka".into(), tidy_name(cluster)));
    }
    let name = metadata
        .label("app.kubernetes.io/managed-by")
        .or(metadata.label("managed-by"))?;
    // Templates set this label to the tool that rendered them, which says nothing of who applies.
    let lower = name.to_lowercase();
    let renderers = ["helm", "tiller", "kustomize", "terraform", "pulumi"];
    let is_renderer = renderers.iter().any(|tool| lower.starts_with(tool));
    (!is_renderer).then(|| Manager::Operator(tidy_name(name)))
}
