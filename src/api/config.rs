//! Where the API server is, and who we are to it.

use super::{ApiError, Client, Connect, Rate, connector, proxy};
use crate::{model::text, telemetry::Metrics};
use futures::FutureExt;
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};
use std::{path::PathBuf, sync::Arc, time::Duration};

/// Long enough for someone to log in through a browser.
const PLUGIN_LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// Where the configuration is read from. It is read again for each new pool of connections, since
/// its certificates and keys can be replaced.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Merged in this order. With none, the pod's service account is used.
    kubeconfigs: Vec<PathBuf>,
    context: Option<String>,
    impersonation: Impersonation,
    /// In place of the configured server.
    server: Option<http::Uri>,
    /// What to suggest if there is no kubeconfig, and no service account either.
    advice: &'static str,
}

/// kubectl's `--as` and `--as-group`.
#[derive(Clone, Debug, Default)]
pub struct Impersonation {
    pub user: Option<String>,
    pub groups: Vec<String>,
}

impl Source {
    /// As upstream does: the two flags, else the pod's service account. `KUBECONFIG` plays no part.
    pub fn for_sidecar(kubeconfig: Option<PathBuf>, master: Option<http::Uri>) -> Self {
        let advice = "pass --kubeconfig to run outside a cluster";
        Self {
            kubeconfigs: kubeconfig.into_iter().collect(),
            context: None,
            impersonation: Impersonation::default(),
            server: master,
            advice,
        }
    }

    /// As kubectl does: the flag, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service
    /// account.
    pub fn like_kubectl(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
        impersonation: Impersonation,
    ) -> Self {
        let mut usual: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())
        {
            Some(list) => std::env::split_paths(&list).collect(),
            None => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .collect(),
        };
        usual.retain(|path| path.is_file());
        let advice = "no kubeconfig was found either; set KUBECONFIG or pass --kubeconfig";
        Self {
            kubeconfigs: kubeconfig.map_or(usual, |path| vec![path]),
            context,
            impersonation,
            server: None,
            advice,
        }
    }

    /// Returns the client, and the namespace to use when none is named.
    pub async fn client(
        &self,
        rate: Option<Rate>,
        metrics: &Arc<Metrics>,
    ) -> Result<(Client, String), ConfigError> {
        let (first, source) = (self.load()?, self.clone());
        let (server, namespace) = (first.cluster_url.clone(), first.default_namespace.clone());
        let connect: Connect = Arc::new(move || connect(source.clone(), first.clone()).boxed());
        match Client::new(server, connect, rate, metrics).await {
            Ok(client) => Ok((client, namespace)),
            Err(ApiError::Unreachable(cause)) => Err(ConfigError(format!(
                "cannot set up the API client: {cause}"
            ))),
            Err(other) => Err(ConfigError(other.to_string())),
        }
    }

    fn load(&self) -> Result<Config, ConfigError> {
        let mut config = match &self.server {
            _ if !self.kubeconfigs.is_empty() => self.load_kubeconfigs()?,
            Some(server) => Config::new(server.clone()),
            None => Config::incluster().map_err(|error| {
                ConfigError(format!(
                    "no in-cluster configuration ({}); {}",
                    text::causes(&error),
                    self.advice
                ))
            })?,
        };
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        if let Some(user) = &self.impersonation.user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.impersonation.groups.clone());
        }
        if config
            .tls_server_name
            .as_ref()
            .is_some_and(|name| name.is_empty() || name.contains('\0'))
        {
            config.tls_server_name = None;
        }
        if config.proxy_url.is_none() {
            let proxy = proxy::from_env(&config.cluster_url, |name| std::env::var(name).ok());
            let invalid = |error| {
                ConfigError(format!(
                    "the proxy in the environment is not a URL: {error}"
                ))
            };
            config.proxy_url = proxy.map(|url| url.parse()).transpose().map_err(invalid)?;
        }
        Ok(config)
    }

    fn load_kubeconfigs(&self) -> Result<Config, ConfigError> {
        let load = || {
            let merge = |all: Kubeconfig, path| all.merge(Kubeconfig::read_from(path)?);
            let mut merged = self
                .kubeconfigs
                .iter()
                .try_fold(Kubeconfig::default(), merge)?;
            merged.current_context = self.context.clone().or(merged.current_context);
            let names_a_proxy = names_a_proxy(&merged);
            let mut config = Config::try_from(merged)?;
            // kube takes one from the environment too, but not by Go's rules.
            config.proxy_url.take_if(|_| !names_a_proxy);
            Ok(config)
        };
        load().map_err(|error| {
            let cause = match &error {
                // The parser's message quotes the lines around the fault, which may hold a token.
                KubeconfigError::Parse(fault) => match fault.location() {
                    Some(at) => format!(
                        "not a valid kubeconfig at line {}, column {}",
                        at.line(),
                        at.column()
                    ),
                    None => "not a valid kubeconfig".into(),
                },
                other => text::causes(other),
            };
            let names: Vec<_> = self
                .kubeconfigs
                .iter()
                .map(|path| path.display().to_string())
                .collect();
            ConfigError(format!("kubeconfig {}: {cause}", names.join(", ")))
        })
    }
}

fn names_a_proxy(file: &Kubeconfig) -> bool {
    let url = || {
        let context = file
            .contexts
            .iter()
            .find(|it| Some(&it.name) == file.current_context.as_ref())?
            .context
            .as_ref()?;
        file.clusters
            .iter()
            .find(|it| it.name == context.cluster)?
            .cluster
            .as_ref()?
            .proxy_url
            .as_ref()
    };
    url().is_some_and(|url| !url.is_empty())
}

/// A source that cannot be read again, such as a pipe, or that now names another cluster, leaves
/// the `first` configuration in use.
async fn connect(source: Source, first: Config) -> Result<kube::Client, ApiError> {
    // This may run a credential plugin.
    let client = tokio::task::spawn_blocking(move || {
        let current = source
            .load()
            .ok()
            .filter(|current| current.cluster_url == first.cluster_url);
        connector::client(current.unwrap_or(first))
            .map_err(|error| connector::explain(error.as_ref()))
    });
    match tokio::time::timeout(PLUGIN_LIMIT, client).await {
        Ok(Ok(client)) => client,
        Ok(Err(_)) | Err(_) => Err(ApiError::Unreachable(
            "the credential plugin does not finish".into(),
        )),
    }
}
