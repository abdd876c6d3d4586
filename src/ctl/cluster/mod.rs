//! What the verbs share: the connection, the targets, and following.

pub(crate) mod appliers;
pub(crate) mod completion;
mod flags;
pub(crate) mod follow;
pub(crate) mod route;
pub(crate) mod selection;
mod targets;
pub(crate) mod tools;
pub(crate) mod workload;

pub(crate) use flags::ClusterFlags;
pub(crate) use targets::{Target, Targets};

use crate::{
    ctl::Error,
    k8s::client::{
        ApiError, Client, Raw, found,
        watch::{self, Collection},
        wire::Decode,
    },
    sidecar::plan::Rules,
    telemetry::Metrics,
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{Api, Resource};
use std::sync::Arc;

/// How many requests a command has under way at once. The API server is the limit at this many.
pub(crate) const AT_ONCE: usize = 32;

pub(crate) struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// The kubeconfig's, if there is one.
    pub context: Option<String>,
    pub rules: Rules,
    pub flags: ClusterFlags,
}

impl Cluster {
    pub(crate) async fn connect(flags: ClusterFlags, rules: Rules) -> Result<Self, Error> {
        let metrics = Arc::new(Metrics::new()?);
        let connected = flags.source().client(None, &metrics).await?;
        Ok(Self {
            client: connected.client,
            namespace: flags.namespace.clone().unwrap_or(connected.namespace),
            context: connected.context,
            rules,
            flags,
        })
    }

    /// In the command's namespace.
    pub(crate) fn api<K>(&self) -> Api<Raw<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        self.client.api(Some(&self.namespace))
    }

    /// The error for something that the namespace does not hold.
    pub(crate) async fn missing(&self, what: &str) -> Error {
        match self.require_namespace().await {
            Ok(()) => format!("no {what} in namespace {}", self.namespace).into(),
            Err(error) => error,
        }
    }

    /// A user who may not read namespaces gets the benefit of the doubt.
    pub(crate) async fn require_namespace(&self) -> Result<(), Error> {
        let namespaces = Api::<Raw<Namespace>>::all(self.client.kube());
        match found(namespaces.get(&self.namespace).await) {
            Ok(None) => Err(format!("the namespace {} does not exist", self.namespace).into()),
            Ok(Some(_)) | Err(_) => Ok(()),
        }
    }
}

pub(crate) async fn list<T: Decode>(
    client: &Client,
    collection: &Collection,
) -> Result<Vec<T>, ApiError> {
    let mut objects = Vec::new();
    watch::list(client, collection, |object| objects.push(object)).await?;
    Ok(objects)
}

/// `None` for what this user may not read. Any other failure stays one.
pub(crate) fn readable<T>(reply: Result<T, impl Into<ApiError>>) -> Result<Option<T>, ApiError> {
    match reply.map_err(Into::into) {
        Err(error) if error.is_forbidden() => Ok(None),
        reply => reply.map(Some),
    }
}
