//! The claims that a command line names.

use super::Cluster;
use crate::{model::ObjectKey, sizing::parse};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    Claim(String),
    StatefulSet(String),
    Deployment(String),
    Pod(String),
}

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Targets {
    /// A PVC, as NAME or pvc/NAME; or all the PVCs of a workload, as sts/NAME, deploy/NAME or
    /// pod/NAME
    #[arg(value_name = "TARGET")]
    pub words: Vec<String>,
    #[arg(skip)]
    pub named: Vec<Target>,
    /// The PVCs with these labels, in place of targets
    #[arg(short = 'l', long, conflicts_with = "words", value_parser = parse::text)]
    pub selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "words")]
    pub all_namespaces: bool,
    /// Only this one of a StatefulSet's volumeClaimTemplates; it may be repeated
    #[arg(long = "template", value_name = "NAME", value_delimiter = ',')]
    pub templates: Vec<String>,
}

impl Target {
    /// What makes a target of this kind from a name, in any of kubectl's spellings.
    pub(crate) fn of_kind(kind: &str) -> Option<fn(String) -> Self> {
        let kind = kind.to_lowercase();
        match kind.as_str() {
            "pvc" | "pvcs" | "persistentvolumeclaim" | "persistentvolumeclaims" => {
                Some(Self::Claim)
            }
            "sts" | "statefulset" | "statefulsets" => Some(Self::StatefulSet),
            "statefulset.apps" | "statefulsets.apps" => Some(Self::StatefulSet),
            "deploy" | "deployment" | "deployments" | "deployment.apps" | "deployments.apps" => {
                Some(Self::Deployment)
            }
            "po" | "pod" | "pods" => Some(Self::Pod),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(name) => write!(f, "pvc/{name}"),
            Self::StatefulSet(name) => write!(f, "sts/{name}"),
            Self::Deployment(name) => write!(f, "deploy/{name}"),
            Self::Pod(name) => write!(f, "pod/{name}"),
        }
    }
}

impl Targets {
    /// Moves `words` to `named`. As in kubectl, `sts a b` means `sts/a sts/b`.
    pub(crate) fn resolve(&mut self) -> Result<(), String> {
        let typed = std::mem::take(&mut self.words);
        let (usual_kind, words) = match &typed[..] {
            [kind, names @ ..] if Target::of_kind(kind).is_some() && !names.is_empty() => {
                (kind.as_str(), names)
            }
            all => ("pvc", all),
        };
        for word in words {
            let invalid = |why: &str| format!("invalid target {word:?}: {why}");
            let (kind, name) = word.split_once('/').unwrap_or((usual_kind, word));
            let name = parse::name(name).map_err(|why| invalid(&why))?;
            let forms = "expected NAME, pvc/NAME, sts/NAME, deploy/NAME or pod/NAME; a namespace goes after -n";
            let target = Target::of_kind(kind).ok_or_else(|| invalid(forms))?(name);
            if !self.named.contains(&target) {
                self.named.push(target);
            }
        }
        if !self.templates.is_empty() {
            self.require_set("--template")?;
        }
        Ok(())
    }

    /// For a verb that never means every claim.
    pub(crate) fn resolve_some(&mut self) -> Result<(), String> {
        if self.words.is_empty() && self.selector.is_none() {
            return Err(
                "name a TARGET, such as a PVC, sts/NAME or pod/NAME, or pass a selector with -l"
                    .into(),
            );
        }
        self.resolve()
    }

    pub(crate) fn require_set(&self, flag: &str) -> Result<(), String> {
        match self.set_names().next() {
            Some(_) => Ok(()),
            None => Err(format!(
                "{flag} needs a StatefulSet as its target, such as sts/db"
            )),
        }
    }

    pub(crate) fn set_names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().filter_map(|target| match target {
            Target::StatefulSet(name) => Some(name.as_str()),
            Target::Claim(_) | Target::Deployment(_) | Target::Pod(_) => None,
        })
    }

    /// `None` is all of them.
    pub(crate) fn namespace<'a>(&self, cluster: &'a Cluster) -> Option<&'a str> {
        (!self.all_namespaces).then_some(&cluster.namespace)
    }

    /// With its namespace, where there are several.
    pub(crate) fn name_of(&self, claim: &ObjectKey) -> String {
        match self.all_namespaces {
            true => claim.to_string(),
            false => claim.name().into(),
        }
    }

    /// Such as `namespace demo`.
    pub(crate) fn place(&self, cluster: &Cluster) -> String {
        match self.namespace(cluster) {
            Some(namespace) => format!("namespace {namespace}"),
            None => "any namespace".into(),
        }
    }
}
