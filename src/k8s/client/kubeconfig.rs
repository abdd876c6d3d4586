//! Reads kubeconfig files as kubectl does. kube parses them, and this tidies what it leaves.

use super::ConfigError;
use crate::model::text;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError},
};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Merges the files in this order. Returns the configuration, and the name of its context.
pub(crate) fn load(
    paths: &[PathBuf],
    context: Option<&str>,
) -> Result<(Config, String), ConfigError> {
    let failed = |cause: String| {
        let names: Vec<_> = paths.iter().map(|it| it.display().to_string()).collect();
        ConfigError(format!("kubeconfig {}: {cause}", names.join(", ")))
    };
    let (config, context) = merge(paths, context).map_err(|error| failed(describe(&error)))?;
    check(&config).map_err(failed)?;
    Ok((config, context))
}

fn merge(paths: &[PathBuf], context: Option<&str>) -> Result<(Config, String), KubeconfigError> {
    let mut merged = Kubeconfig {
        current_context: context.and_then(given),
        ..Kubeconfig::default()
    };
    for path in paths {
        let mut file = Kubeconfig::read_from(path)?;
        tidy(&mut file, path.parent().unwrap_or(path));
        merged = merged.merge(file)?;
    }
    let context = merged.current_context.clone().unwrap_or_default();
    let names_a_proxy = cluster_of(&merged, &context).is_some_and(|it| it.proxy_url.is_some());
    let mut config = Config::try_from(merged)?;
    if !names_a_proxy {
        // kube has taken one from the environment, but not by Go's rules.
        config.proxy_url = None;
    }
    Ok((config, context))
}

fn cluster_of<'a>(file: &'a Kubeconfig, context: &str) -> Option<&'a Cluster> {
    let context = file.contexts.iter().find(|it| it.name == context)?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|it| it.name == *name)?;
    cluster.cluster.as_ref()
}

/// Go reads an empty string as absent, and base64 that is wrapped in lines.
fn tidy(file: &mut Kubeconfig, folder: &Path) {
    use secrecy::ExposeSecret;
    let text = |field: &mut Option<String>| *field = field.as_deref().and_then(given);
    let base64 = |text: &str| given(&text.split_whitespace().collect::<String>());
    let data = |field: &mut Option<String>| *field = field.as_deref().and_then(base64);
    // kube has joined each path to the file's folder, an empty one too.
    let path = |field: &mut Option<String>| {
        *field = field.take().filter(|path| Path::new(path) != folder);
    };
    for field in [
        &mut file.current_context,
        &mut file.kind,
        &mut file.api_version,
    ] {
        text(field);
    }
    for context in file.contexts.iter_mut().flat_map(|it| &mut it.context) {
        text(&mut context.namespace);
    }
    for cluster in file.clusters.iter_mut().flat_map(|it| &mut it.cluster) {
        text(&mut cluster.server);
        text(&mut cluster.proxy_url);
        text(&mut cluster.tls_server_name);
        path(&mut cluster.certificate_authority);
        data(&mut cluster.certificate_authority_data);
        add_scheme(cluster);
    }
    for user in file.auth_infos.iter_mut().flat_map(|it| &mut it.auth_info) {
        text(&mut user.username);
        text(&mut user.impersonate);
        text(&mut user.impersonate_uid);
        path(&mut user.token_file);
        path(&mut user.client_certificate);
        path(&mut user.client_key);
        data(&mut user.client_certificate_data);
        let token = user.token.take().and_then(|it| given(it.expose_secret()));
        user.token = token.map(Into::into);
        let key = user.client_key_data.take();
        user.client_key_data = key
            .and_then(|it| base64(it.expose_secret()))
            .map(Into::into);
    }
}

fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A server with no scheme speaks TLS if anything is said of its certificate.
fn add_scheme(cluster: &mut Cluster) {
    let has_tls = cluster.certificate_authority.is_some()
        || cluster.certificate_authority_data.is_some()
        || cluster.insecure_skip_tls_verify == Some(true);
    if let Some(server) = cluster.server.as_mut().filter(|it| !it.contains("://")) {
        server.insert_str(0, if has_tls { "https://" } else { "http://" });
    }
}

fn check(config: &Config) -> Result<(), String> {
    let scheme = config.cluster_url.scheme_str();
    if !matches!(scheme, Some("http" | "https")) {
        return Err("the server's URL must begin with https:// or http://".into());
    }
    if scheme == Some("https") && config.accept_invalid_certs && config.root_cert.is_some() {
        return Err(
            "a certificate authority cannot go with insecure-skip-tls-verify; remove one".into(),
        );
    }
    if config.tls_server_name.iter().any(|it| it.contains('\0')) {
        return Err("tls-server-name is not a host name".into());
    }
    // A refresh can use up the refresh token, and only kubectl would store the next one.
    match oidc_expiry(&config.auth_info) {
        Some(end) if end <= Timestamp::now() => Err(format!(
            "the oidc id-token expired at {end}; run any kubectl command to refresh it"
        )),
        _ => Ok(()),
    }
}

fn oidc_expiry(user: &AuthInfo) -> Option<Timestamp> {
    let provider = user.auth_provider.as_ref().filter(|it| it.name == "oidc")?;
    let claims = provider.config.get("id-token")?.split('.').nth(1)?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Timestamp::from_second(expiry as i64).ok()
}

fn describe(error: &KubeconfigError) -> String {
    let KubeconfigError::Parse(fault) = error else {
        return text::causes(error);
    };
    // The parser's message quotes the lines around the fault, which may hold a token.
    match fault.location() {
        Some(at) => format!(
            "not a valid kubeconfig at line {}, column {}",
            at.line(),
            at.column()
        ),
        None => "not a valid kubeconfig".into(),
    }
}
