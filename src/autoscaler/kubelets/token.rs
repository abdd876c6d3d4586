//! The token that kubelets get. Any of them could use it elsewhere, so it is of a service account
//! that may do nothing but read their stats.

use super::dial::Unreached;
use crate::{
    k8s::{
        client::{ApiError, Client},
        rbac::Permission,
    },
    model::ObjectKey,
};
use http::HeaderValue;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::api::PostParams;
use std::time::Duration;
use tokio::time::Instant;

/// The shortest that the API server gives.
const LIFE: Duration = Duration::from_secs(600);

pub(crate) struct Token {
    account: ObjectKey,
    /// With when it was asked for.
    current: Option<(HeaderValue, Instant)>,
}

impl Token {
    pub(crate) fn new(account: ObjectKey) -> Self {
        Self {
            account,
            current: None,
        }
    }

    /// The value of `Authorization`. One that cannot be renewed is used for as long as it lasts.
    pub(super) async fn header(&mut self, client: &Client) -> Result<HeaderValue, Unreached> {
        let younger_than = |age| {
            let current = self
                .current
                .as_ref()
                .filter(|(_, since)| since.elapsed() < age);
            current.map(|(header, _)| header.clone())
        };
        if let Some(header) = younger_than(LIFE / 2) {
            return Ok(header);
        }
        let asked = Instant::now();
        match request(client, &self.account).await {
            Ok(header) => Ok(self.current.insert((header, asked)).0.clone()),
            Err(error) => younger_than(LIFE).ok_or_else(|| {
                let permission = Permission {
                    namespace: Some(self.account.namespace().into()),
                    name: Some(self.account.name().into()),
                    ..Permission::core("create", "serviceaccounts/token")
                };
                Unreached::Other(permission.explain(&error))
            }),
        }
    }
}

async fn request(client: &Client, account: &ObjectKey) -> Result<HeaderValue, ApiError> {
    let request = TokenRequest {
        spec: TokenRequestSpec {
            expiration_seconds: Some(LIFE.as_secs() as i64),
            ..TokenRequestSpec::default()
        },
        ..TokenRequest::default()
    };
    let accounts = client.api::<ServiceAccount>(Some(account.namespace()));
    let issued =
        (accounts.create_token_request(account.name(), &PostParams::default(), &request)).await?;
    let header = issued
        .status
        .and_then(|it| HeaderValue::try_from(format!("Bearer {}", it.token)).ok());
    let mut header = header.ok_or(ApiError::Malformed("it holds no token".into()))?;
    header.set_sensitive(true);
    Ok(header)
}
