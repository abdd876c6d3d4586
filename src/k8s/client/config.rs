//! Where the API server is, and who we are to it.

use super::{
    ApiError, Client, ConfigError, Connect, Rate, connector, kubeconfig, plugin::Login, proxy,
};
use crate::{model::text, telemetry::Metrics};
use futures::FutureExt;
use kube::Config;
use std::{path::PathBuf, sync::Arc, time::Duration};

/// Long enough for someone to log in through a browser.
const PLUGIN_LIMIT: Duration = Duration::from_secs(120);

/// Where the configuration is read from. It is read again for each new pool of connections, since
/// its certificates and keys can be replaced.
#[derive(Clone, Debug, Default)]
pub(crate) struct ConfigSource {
    /// Merged in this order. With none, the pod's service account is used.
    pub kubeconfigs: Vec<PathBuf>,
    pub context: Option<String>,
    pub impersonation: Impersonation,
    /// In place of the configured server.
    pub server: Option<http::Uri>,
    /// What to suggest if there is no kubeconfig, and no service account either.
    pub advice: &'static str,
}

/// kubectl's `--as` and `--as-group`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Impersonation {
    pub user: Option<String>,
    pub groups: Vec<String>,
}

impl ConfigSource {
    /// As upstream does: the two flags, else the pod's service account. `KUBECONFIG` plays no part.
    pub(crate) fn for_sidecar(kubeconfig: Option<PathBuf>, master: Option<http::Uri>) -> Self {
        let advice = "pass --kubeconfig to run outside a cluster";
        Self {
            kubeconfigs: kubeconfig.into_iter().collect(),
            context: None,
            impersonation: Impersonation::default(),
            server: master,
            advice,
        }
    }

    /// Fails if the configuration or its credentials cannot be loaded. It sends nothing.
    pub(crate) async fn client(
        &self,
        rate: Option<Rate>,
        metrics: &Arc<Metrics>,
    ) -> Result<Connected, ConfigError> {
        let (config, context) = self.load()?;
        let configuration = Reload {
            source: self.clone(),
            first: config.clone(),
        };
        let (reload, login) = (configuration.clone(), Login::default());
        let connect: Connect = Arc::new(move || reload.clone().connect(login.clone()).boxed());
        match Client::new(config.cluster_url, connect, rate, metrics).await {
            Ok(client) => Ok(Connected {
                client,
                namespace: config.default_namespace,
                context,
                configuration,
            }),
            Err(ApiError::Unreachable(cause)) => Err(ConfigError(format!(
                "cannot set up the API client: {cause}"
            ))),
            Err(other) => Err(ConfigError(other.to_string())),
        }
    }

    /// With the name of the context, if it is from a kubeconfig.
    fn load(&self) -> Result<(Config, Option<String>), ConfigError> {
        let mut context = None;
        let mut config = if !self.kubeconfigs.is_empty() {
            let (config, name) = kubeconfig::load(&self.kubeconfigs, self.context.as_deref())?;
            context = Some(name);
            config
        } else if let Some(server) = &self.server {
            Config::new(server.clone())
        } else {
            Config::incluster().map_err(|error| {
                ConfigError(format!(
                    "no in-cluster configuration ({}); {}",
                    text::causes(&error),
                    self.advice
                ))
            })?
        };
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        if let Some(user) = &self.impersonation.user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.impersonation.groups.clone());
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
        Ok((config, context))
    }
}

pub(crate) struct Connected {
    pub client: Client,
    /// The one to use when none is named.
    pub namespace: String,
    pub context: Option<String>,
    pub configuration: Reload,
}

#[derive(Clone)]
pub(crate) struct Reload {
    source: ConfigSource,
    /// It stays in use if the source cannot be read again, as a pipe cannot, or now names another
    /// cluster.
    first: Config,
}

impl Reload {
    /// It reads files, and so may block.
    pub(crate) fn current(&self) -> Config {
        match self.source.load() {
            Ok((current, _)) if current.cluster_url == self.first.cluster_url => current,
            _ => self.first.clone(),
        }
    }

    async fn connect(self, login: Login) -> Result<kube::Client, ApiError> {
        // This may run a credential plugin.
        let client = tokio::task::spawn_blocking(move || {
            connector::client(self.current(), login)
                .map_err(|error| connector::explain(error.as_ref()))
        });
        match tokio::time::timeout(PLUGIN_LIMIT, client).await {
            Ok(Ok(client)) => client,
            Ok(Err(_)) | Err(_) => Err(ApiError::Unreachable(
                "the credential plugin does not finish".into(),
            )),
        }
    }
}
