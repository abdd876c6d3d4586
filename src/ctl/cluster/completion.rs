//! The names that a shell offers. They come from the cluster that the command line names so far.

use super::{ClusterFlags, Target, list, workload};
use crate::{
    k8s::client::{path, watch::Collection, wire::Identity},
    telemetry::Metrics,
};
use std::{sync::Arc, time::Duration};

/// A shell hangs while it waits.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(crate) enum Names {
    Namespaces,
    Classes,
    Targets,
}

/// Those that begin with `typed`. Any failure gives none.
pub(crate) fn complete(flags: &ClusterFlags, names: Names, typed: &str) -> Vec<String> {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    else {
        return Vec::new();
    };
    let found =
        runtime.block_on(async { tokio::time::timeout(PATIENCE, find(flags, names, typed)).await });
    runtime.shutdown_background();
    let mut found = found.ok().flatten().unwrap_or_default();
    found.retain(|name| name.starts_with(typed));
    found
}

async fn find(flags: &ClusterFlags, names: Names, typed: &str) -> Option<Vec<String>> {
    let metrics = Arc::new(Metrics::new().ok()?);
    let connected = flags.source().client(None, &metrics).await.ok()?;
    let namespace = Some(flags.namespace.as_deref().unwrap_or(&connected.namespace));
    let of_kind = |kind: &str| {
        let path = match Target::of_kind(kind)?(String::new()) {
            Target::Claim(_) => path::core(namespace, path::CLAIMS),
            Target::StatefulSet(_) => workload::collection("statefulsets", namespace),
            Target::Deployment(_) => workload::collection("deployments", namespace),
            Target::Pod(_) => path::core(namespace, "pods"),
        };
        Some((format!("{kind}/"), path))
    };
    let bare = |path| (String::new(), path);
    let collections = match (names, typed.split_once('/')) {
        (Names::Namespaces, _) => vec![bare(path::core(None, "namespaces"))],
        (Names::Classes, _) => path::CLASS_VERSIONS.map(path::classes).map(bare).into(),
        (Names::Targets, Some((kind, _))) => vec![of_kind(kind)?],
        (Names::Targets, None) => vec![bare(path::core(namespace, path::CLAIMS)), of_kind("sts")?],
    };
    let mut found = Vec::new();
    for (prefix, path) in collections {
        let objects = list::<Identity>(&connected.client, &Collection::all(path)).await;
        found.extend(
            objects
                .into_iter()
                .flatten()
                .map(|it| format!("{prefix}{}", it.name)),
        );
    }
    found.sort();
    found.dedup();
    Some(found)
}
