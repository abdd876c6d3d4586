//! A kubeconfig's credential plugin, run as client-go runs it. kube would run it twice for each
//! pool of connections, and hide what it prints when there is no terminal.

use super::ConfigError;
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use std::{
    io::{ErrorKind, IsTerminal},
    process::{Command, Stdio},
    sync::Arc,
};

/// The plugin's last answer. It is used until it expires or is refused, so that a person logs in
/// once.
#[derive(Clone, Default)]
pub(crate) struct Login(Arc<Mutex<Option<Credential>>>);

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Login {
    /// Puts the plugin's credential in the place of the plugin. Returns when that expires.
    pub(crate) fn resolve(&self, user: &mut AuthInfo) -> Result<Option<Timestamp>, ConfigError> {
        let Some(exec) = user.exec.take() else {
            return Ok(None);
        };
        if user.token.is_some() || user.token_file.is_some() {
            return Ok(None);
        }
        let mut last = self.0.lock();
        let credential = match last.take().filter(Credential::is_current) {
            Some(credential) => credential,
            None => run(&exec)?,
        };
        *last = Some(credential.clone());
        let expires = credential.expires();
        user.token = credential.token.filter(|it| !it.is_empty()).map(Into::into);
        let identity = Option::zip(
            credential.client_certificate_data,
            credential.client_key_data,
        );
        if let Some((certificate, key)) = identity.filter(|(_, key)| !key.is_empty()) {
            let encode = |pem: String| openssl::base64::encode_block(pem.as_bytes());
            user.client_certificate_data = Some(encode(certificate));
            user.client_key_data = Some(encode(key).into());
        }
        Ok(expires)
    }

    /// The API server has refused the credential.
    pub(crate) fn forget(&self) {
        // Whoever holds the lock is getting a new one.
        if let Some(mut last) = self.0.try_lock() {
            *last = None;
        }
    }
}

impl Credential {
    fn expires(&self) -> Option<Timestamp> {
        self.expiration_timestamp.as_ref()?.parse().ok()
    }

    fn is_current(&self) -> bool {
        self.expires().is_none_or(|end| Timestamp::now() < end)
    }
}

/// No message quotes the plugin's output, which may be credentials.
fn run(exec: &ExecConfig) -> Result<Credential, ConfigError> {
    let program = exec.command.as_deref().unwrap_or_default();
    let failed = |what: &str| ConfigError(format!("the credential plugin {program} {what}"));
    let has_terminal = std::io::stdin().is_terminal();
    let is_interactive = match exec.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) if !has_terminal => {
            return Err(failed("needs a terminal, and standard input is not one"));
        }
        _ => has_terminal,
    };
    let mut request = json!({
        "apiVersion": exec.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive},
    });
    if let Some(cluster) = &exec.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = exec.env.iter().flatten();
    let input = if is_interactive {
        Stdio::inherit()
    } else {
        Stdio::null()
    };
    let output = Command::new(program)
        .args(exec.args.iter().flatten())
        .envs(variables.filter_map(|it| it.get("name").zip(it.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(input)
        .stderr(Stdio::inherit())
        .output();
    let output = output.map_err(|error| match (error.kind(), &exec.install_hint) {
        (ErrorKind::NotFound, Some(hint)) => failed(&format!("is not installed. {hint}")),
        (ErrorKind::NotFound, None) => failed("is not installed"),
        _ => failed(&format!("cannot be run: {error}")),
    })?;
    if !output.status.success() {
        return Err(failed(&format!("failed ({})", output.status)));
    }
    match serde_saphyr::from_slice(&output.stdout) {
        Ok(ExecCredential { status }) => Ok(status),
        Err(_) => Err(failed("did not print an ExecCredential")),
    }
}
