//! Where the API server is, and who we are to it.

use crate::model::text;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// As upstream does: the two flags, else the pod's service account. `KUBECONFIG` plays no part.
pub async fn for_sidecar(kubeconfig: Option<&Path>, master: Option<&http::Uri>) -> Result<Config, ConfigError> {
    let mut config = match (kubeconfig, master) {
        (Some(path), _) => load(Kubeconfig::read_from(path), None, &path.display().to_string()).await?,
        (None, Some(master)) => Config::new(master.clone()),
        (None, None) => in_cluster("pass --kubeconfig to run outside a cluster")?,
    };
    if let Some(master) = master {
        config.cluster_url = master.clone();
    }
    Ok(config)
}

/// As kubectl does: the flag, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
pub async fn like_kubectl(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config, ConfigError> {
    if let Some(path) = kubeconfig {
        return load(Kubeconfig::read_from(path), context, &path.display().to_string()).await;
    }
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let paths: Vec<_> = match &listed {
        Some(list) => std::env::split_paths(list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let present: Vec<_> = paths.iter().filter(|path| path.is_file()).collect();
    if present.is_empty() {
        return in_cluster("no kubeconfig was found either; set KUBECONFIG or pass --kubeconfig");
    }
    let names: Vec<_> = present.iter().map(|path| path.display().to_string()).collect();
    let merged = present.iter().try_fold(Kubeconfig::default(), |all, path| all.merge(Kubeconfig::read_from(path)?));
    load(merged, context, &names.join(", ")).await
}

fn in_cluster(advice: &str) -> Result<Config, ConfigError> {
    Config::incluster()
        .map_err(|error| ConfigError(format!("no in-cluster configuration ({}); {advice}", text::causes(&error))))
}

async fn load(
    file: Result<Kubeconfig, KubeconfigError>,
    context: Option<&str>,
    name: &str,
) -> Result<Config, ConfigError> {
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    let config = async { Config::from_custom_kubeconfig(file?, &options).await };
    config.await.map_err(|error| {
        let cause = match &error {
            // The parser's message quotes the lines around the fault, which may hold a token.
            KubeconfigError::Parse(fault) => match fault.location() {
                Some(at) => format!("not a valid kubeconfig at line {}, column {}", at.line(), at.column()),
                None => "not a valid kubeconfig".into(),
            },
            other => text::causes(other),
        };
        ConfigError(format!("kubeconfig {name}: {cause}"))
    })
}
