//! The cluster and the namespace that the user named.

use super::{Error, stateful_set::StatefulSet};
use crate::{
    api::{
        ApiError, Client,
        config::{Impersonation, Source},
        path,
        wire::Identity,
    },
    decide::Rules,
    model::{Claim, ClaimKey},
    telemetry::Metrics,
};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use std::{path::PathBuf, sync::Arc};

#[derive(Debug)]
pub struct ClusterFlags {
    /// How the user started this program: by its own name, or through kubectl.
    pub program: &'static str,
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub impersonation: Impersonation,
}

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub rules: Rules,
    flags: ClusterFlags,
}

impl Cluster {
    pub async fn connect(flags: ClusterFlags, rules: Rules) -> Result<Self, Error> {
        let source = Source::like_kubectl(
            flags.kubeconfig.clone(),
            flags.context.clone(),
            flags.impersonation.clone(),
        );
        let (client, default_namespace) = source.client(None, &Arc::new(Metrics::new()?)).await?;
        Ok(Self {
            client,
            namespace: flags.namespace.clone().unwrap_or(default_namespace),
            rules,
            flags,
        })
    }

    /// Makes a command that begins with `kubectl` or `csi-resizer` act on this cluster as this
    /// user, and not on the current context.
    pub fn suggest(&self, command: &str) -> String {
        let ClusterFlags {
            kubeconfig,
            context,
            impersonation,
            ..
        } = &self.flags;
        let flags = [
            (
                "kubeconfig",
                kubeconfig.as_ref().map(|path| path.display().to_string()),
            ),
            ("context", context.clone()),
            ("as", impersonation.user.clone()),
        ];
        let groups = impersonation
            .groups
            .iter()
            .map(|group| ("as-group", Some(group.clone())));
        let flags: String = (flags.into_iter().chain(groups))
            .filter_map(|(flag, value)| {
                Some(format!(" --{flag}='{}'", value?.replace('\'', r"'\''")))
            })
            .collect();
        match command.split_once(' ').unwrap_or((command, "")) {
            ("csi-resizer", rest) => format!("{}{flags} {rest}", self.flags.program),
            (program, rest) => format!("{program}{flags} {rest}"),
        }
    }

    pub fn claims(&self) -> Api<DynamicObject> {
        untyped(&self.client, &self.namespace, "", "PersistentVolumeClaim")
    }

    pub fn stateful_sets(&self) -> Api<DynamicObject> {
        untyped(&self.client, &self.namespace, "apps", "StatefulSet")
    }

    pub async fn stateful_set(&self, name: &str) -> Result<Option<StatefulSet>, ApiError> {
        Ok(self.stateful_sets().get_opt(name).await?.map(StatefulSet))
    }

    /// A live read.
    pub async fn claim(&self, name: &str) -> Result<Claim, Error> {
        let key = ClaimKey::new(&self.namespace, name);
        match self.client.read(path::claim(&key)).await? {
            Some(claim) => Ok(claim),
            None => Err(self.missing(&format!("claim {name}")).await),
        }
    }

    /// The error for something that the namespace does not hold.
    pub async fn missing(&self, what: &str) -> Error {
        let absent = || format!("no {what} in namespace {}", self.namespace).into();
        self.require_namespace().await.err().unwrap_or_else(absent)
    }

    /// A user who may not read namespaces gets the benefit of the doubt.
    pub async fn require_namespace(&self) -> Result<(), Error> {
        let path = path::object(&path::core(None, "namespaces"), &self.namespace);
        match self.client.read::<Identity>(path).await {
            Ok(None) => Err(format!("the namespace {} does not exist", self.namespace).into()),
            Ok(Some(_)) | Err(_) => Ok(()),
        }
    }
}

/// Typed objects have large parsers, and would drop the fields of a newer Kubernetes.
pub fn untyped(client: &Client, namespace: &str, group: &str, kind: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    Api::namespaced_with(client.json(), namespace, &resource)
}

/// `None` for what this user may not read. Any other failure stays one.
pub fn readable<T>(reply: Result<T, impl Into<ApiError>>) -> Result<Option<T>, ApiError> {
    match reply.map_err(Into::into) {
        Err(error) if error.is_forbidden() => Ok(None),
        reply => reply.map(Some),
    }
}
