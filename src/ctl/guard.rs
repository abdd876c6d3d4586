//! `guard`: prints the admission policies that this cluster supports. It changes nothing.

use super::{
    Error,
    cluster::Cluster,
    terminal::{self, Output, output},
};
use crate::{k8s::client::ApiError, model::json};
use serde_json::{Value, json};
use std::{io, process::ExitCode};

pub(crate) const INSTALL: &str = "csi-resizer guard | kubectl apply -f -";
const GROUP: &str = "admissionregistration.k8s.io";
const VALIDATING: &str = include_str!("../../deploy/autoscaler/guard/validating.yaml");
const MUTATING: &str = include_str!("../../deploy/autoscaler/guard/mutating.yaml");

pub(super) async fn guard(cluster: &Cluster) -> Result<ExitCode, Error> {
    if !serves(cluster, "v1", "ValidatingAdmissionPolicy").await? {
        return Err(
            "the guard needs ValidatingAdmissionPolicy, which Kubernetes has from 1.30".into(),
        );
    }
    let mut mutating = None;
    for version in ["v1beta1", "v1"] {
        if serves(cluster, version, "MutatingAdmissionPolicy").await? {
            mutating = Some(version);
        }
    }
    if mutating.is_none() {
        terminal::remark(
            "Note: ",
            "This cluster has no MutatingAdmissionPolicy. The guard will refuse deletes, but a manifest with an old size will fail.",
        );
    }
    let items = policies(mutating, cluster.flags.namespace.as_deref())?;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    output::print_document(&list, Output::Yaml)?;
    Ok(ExitCode::SUCCESS)
}

async fn serves(cluster: &Cluster, version: &str, kind: &str) -> Result<bool, ApiError> {
    let (client, api) = (cluster.client.kube(), format!("{GROUP}/{version}"));
    match client
        .list_api_group_resources(&api)
        .await
        .map_err(ApiError::from)
    {
        Ok(served) => Ok(served.resources.iter().any(|it| it.kind == kind)),
        Err(error) if error.is_unserved() => Ok(false),
        Err(error) => Err(error),
    }
}

/// With their bindings. `mutating` is the version of that API, if it is served.
fn policies(mutating: Option<&str>, namespace: Option<&str>) -> io::Result<Vec<Value>> {
    let mut objects: Vec<Value> = Vec::new();
    for text in [Some(VALIDATING), mutating.map(|_| MUTATING)]
        .into_iter()
        .flatten()
    {
        objects.extend(serde_saphyr::from_multiple(text).map_err(io::Error::other)?);
    }
    for object in &mut objects {
        let kind = json::text(&object["kind"]).to_owned();
        if let Some(version) = mutating.filter(|_| kind.starts_with("Mutating")) {
            object["apiVersion"] = format!("{GROUP}/{version}").into();
        }
        if let Some(namespace) = namespace {
            let name = format!("{}.{namespace}", json::text(&object["metadata"]["name"]));
            if kind.ends_with("Binding") {
                let labels = json!({"kubernetes.io/metadata.name": namespace});
                object["spec"]["policyName"] = name.as_str().into();
                object["spec"]["matchResources"]["namespaceSelector"]["matchLabels"] = labels;
            }
            object["metadata"]["name"] = name.into();
        }
    }
    Ok(objects)
}
