//! Reads the objects of Flux, Argo CD and k3s, which say what those will do.

use crate::{
    k8s::client::{ApiError, Client, Raw, found},
    model::{ObjectKey, json},
    sizing::{
        manager::{Manager, ToolObject, ToolObjects},
        parse,
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::Value;
use std::collections::BTreeSet;

const AT_ONCE: usize = 16;
/// Where Argo CD's manifests put it.
const ARGO_NAMESPACE: &str = "argocd";

pub(crate) async fn read_all(
    client: &Client,
    managers: BTreeSet<Manager>,
) -> Result<ToolObjects, ApiError> {
    let one = async |manager| read(client, &manager).await.map(|it| (manager, it));
    stream::iter(managers)
        .map(one)
        .buffered(AT_ONCE)
        .try_collect()
        .await
}

/// Only a refusal makes it unreadable. Any other failure stays one.
async fn read(client: &Client, manager: &Manager) -> Result<ToolObject, ApiError> {
    let found = match manager {
        Manager::Kustomization(Some(key)) => {
            let versions = ["v1", "v1beta2"];
            flux(client, "kustomize", versions, "Kustomization", key).await
        }
        Manager::HelmRelease(Some(key)) => {
            flux(client, "helm", ["v2", "v2beta1"], "HelmRelease", key).await
        }
        Manager::Application(Some(instance)) => application(client, instance).await,
        Manager::Helm(Some(release)) => helm_chart(client, release).await,
        _ => Ok(None),
    };
    match found {
        Ok(Some(object)) => Ok(ToolObject::Read(trim(object))),
        Ok(None) => Ok(ToolObject::NotFound),
        Err(error) if error.is_unserved() => Ok(ToolObject::NotFound),
        Err(error) if error.is_forbidden() => Ok(ToolObject::Unreadable(error.to_string())),
        Err(error) => Err(error),
    }
}

/// Drops the large parts, which say nothing of deletion and may hold secrets.
fn trim(mut object: Value) -> Value {
    for (part, fields) in [
        (
            "spec",
            &[
                "values",
                "valuesContent",
                "source",
                "sources",
                "patches",
                "postBuild",
            ][..],
        ),
        (
            "status",
            &["inventory", "history", "operationState", "sync"],
        ),
    ] {
        for field in fields {
            json::remove(&mut object[part], field);
        }
    }
    if let Some(Value::Array(listed)) = object.pointer_mut("/status/resources") {
        listed.retain(|it| it["kind"] == "PersistentVolumeClaim" || it["kind"] == "StatefulSet");
    }
    object
}

async fn flux(
    client: &Client,
    group: &str,
    versions: [&str; 2],
    kind: &str,
    key: &ObjectKey,
) -> Result<Option<Value>, ApiError> {
    for version in versions {
        let kind = GroupVersionKind::gvk(&format!("{group}.toolkit.fluxcd.io"), version, kind);
        match get(client, &kind, key.namespace(), key.name()).await {
            Err(error) if error.is_unserved() => {}
            reply => return reply,
        }
    }
    Ok(None)
}

/// k3s names a release after its HelmChart, which may be in any namespace.
async fn helm_chart(client: &Client, release: &ObjectKey) -> Result<Option<Value>, ApiError> {
    let kind = GroupVersionKind::gvk("helm.cattle.io", "v1", "HelmChart");
    require_api(client, &kind).await?;
    let is_its = |chart: &Value| {
        let target = chart["spec"]["targetNamespace"]
            .as_str()
            .filter(|it| !it.is_empty());
        target.or(chart["metadata"]["namespace"].as_str()) == Some(release.namespace())
    };
    Ok(named(client, &kind, release.name())
        .await?
        .into_iter()
        .find(is_its))
}

/// Anyone may ask which APIs exist, where a read would be forbidden even if the tool is not installed.
async fn require_api(client: &Client, kind: &GroupVersionKind) -> Result<(), ApiError> {
    client
        .kube()
        .list_api_group_resources(&kind.api_version())
        .await?;
    Ok(())
}

/// In every namespace.
async fn named(
    client: &Client,
    kind: &GroupVersionKind,
    name: &str,
) -> Result<Vec<Value>, ApiError> {
    if parse::name(name).is_err() {
        return Ok(Vec::new());
    }
    let all: Api<Raw<DynamicObject>> = Api::all_with(client.kube(), &ApiResource::from_gvk(kind));
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(all
        .list(&named)
        .await?
        .into_iter()
        .map(|it| it.json)
        .collect())
}

async fn application(client: &Client, instance: &str) -> Result<Option<Value>, ApiError> {
    let kind = GroupVersionKind::gvk("argoproj.io", "v1alpha1", "Application");
    require_api(client, &kind).await?;
    if let Some((namespace, name)) = instance.split_once('_') {
        return get(client, &kind, namespace, name).await;
    }
    // One with a bare name is in Argo CD's own namespace.
    let is_at_home = |application: &Value| {
        let home = application["status"]["controllerNamespace"].as_str();
        json::text(&application["metadata"]["namespace"]) == home.unwrap_or(ARGO_NAMESPACE)
    };
    match named(client, &kind, instance).await {
        Ok(all) => Ok(all.into_iter().max_by_key(is_at_home)),
        Err(error) if error.is_forbidden() => {
            let usual = get(client, &kind, ARGO_NAMESPACE, instance).await?;
            usual.map(Some).ok_or(error)
        }
        Err(error) => Err(error),
    }
}

/// The names are from labels and annotations, which can hold anything.
async fn get(
    client: &Client,
    kind: &GroupVersionKind,
    namespace: &str,
    name: &str,
) -> Result<Option<Value>, ApiError> {
    if parse::name(namespace).and(parse::name(name)).is_err() {
        return Ok(None);
    }
    let resource = ApiResource::from_gvk(kind);
    let api: Api<Raw<DynamicObject>> = Api::namespaced_with(client.kube(), namespace, &resource);
    Ok(found(api.get(name).await)?.map(|it| it.json))
}
