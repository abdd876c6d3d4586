//! Fetches a node's summary of its pods' volumes. Each reply is bounded in size and in time.

mod summary;
mod token;

pub use summary::{Summary, is_newer};
pub use token::Token;

use crate::{
    k8s::client::{ApiError, Client, Connect, path},
    model::{ObjectKey, text},
    sizing::{Needed, StatsError},
};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use std::time::Duration;
use tokio::sync::Semaphore;

const ROUTE: &str = "stats/summary";
/// The usual 110 pods make half a megabyte.
const USUAL_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 8 << 20;
pub const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Only this many replies may be larger than usual at once. The others wait, unread.
static LARGE_REPLIES: Semaphore = Semaphore::const_new(2);

/// Through the API server, which needs `get` on `nodes/proxy`. That also permits exec, so this is
/// only for a person's own credentials.
pub async fn through_proxy<'a>(
    client: &Client,
    node: &str,
    claims: impl Iterator<Item = &'a ObjectKey>,
    limit: Duration,
) -> Result<Summary, StatsError> {
    let body = async {
        let url = format!("{}/proxy/{ROUTE}", path::node(node));
        client
            .bytes(&url, MAX_BYTES)
            .await
            .map_err(|error| match error {
                error if error.is_forbidden() => StatsError::Forbidden(Needed::NodeProxy),
                error => failed(node, &error.to_string()),
            })
    };
    read(node, claims, limit, body).await
}

/// Reaches each kubelet at its own address, which needs `get` on `nodes/stats`.
#[derive(Clone)]
pub struct Kubelets {
    client: kube::Client,
    authorization: HeaderValue,
}

impl Kubelets {
    pub async fn connect(
        connect: &Connect,
        token: &mut Token,
        api_server: &Client,
    ) -> Result<Self, String> {
        Ok(Self {
            authorization: token.header(api_server).await?,
            client: connect().await.map_err(|error| error.to_string())?,
        })
    }

    pub async fn ask<'a>(
        &self,
        node: &str,
        address: &str,
        claims: impl Iterator<Item = &'a ObjectKey>,
    ) -> Result<Summary, StatsError> {
        read(node, claims, TIME_LIMIT, self.fetch(node, address)).await
    }

    async fn fetch(&self, node: &str, address: &str) -> Result<Bytes, StatsError> {
        // The URL's user is not sent. It tells the connector a name that the certificate may have.
        let request = http::Request::get(format!("https://{node}@{address}/{ROUTE}"))
            .header(header::AUTHORIZATION, &self.authorization)
            .body(Body::empty());
        let request = request.map_err(|error| failed(node, &error.to_string()))?;
        let response = self.client.send(request).await;
        let response = response.map_err(|error| failed(node, &unreachable(error.into())))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::FORBIDDEN => return Err(StatsError::Forbidden(Needed::NodeStats)),
            status => return Err(failed(node, &format!("kubelet answered {status}"))),
        }
        let mut chunks = Limited::new(response.into_body(), MAX_BYTES).into_data_stream();
        let (mut body, mut permit) = (Vec::new(), None);
        let unread = |error| failed(node, &format!("reading the summary: {error}"));
        while let Some(chunk) = chunks.try_next().await.map_err(unread)? {
            body.extend_from_slice(&chunk);
            if body.len() > USUAL_BYTES && permit.is_none() {
                permit = LARGE_REPLIES.acquire().await.ok();
            }
        }
        Ok(body.into())
    }
}

async fn read<'a>(
    node: &str,
    claims: impl Iterator<Item = &'a ObjectKey>,
    limit: Duration,
    body: impl Future<Output = Result<Bytes, StatsError>>,
) -> Result<Summary, StatsError> {
    let body = tokio::time::timeout(limit, body).await;
    let body = body.map_err(|_| failed(node, &format!("no answer in {limit:?}")))??;
    let summary = Summary::parse(&body, claims);
    summary.map_err(|error| failed(node, &format!("it sent no summary ({error})")))
}

fn unreachable(error: ApiError) -> String {
    match error {
        ApiError::Unreachable(cause) if cause.contains("mismatch") => {
            "kubelet's certificate has neither the node's address nor its name".into()
        }
        ApiError::Unreachable(cause) if cause.contains("certificate verify failed") => format!(
            "kubelet's certificate is not trusted ({}); pass its CA in --kubelet-certificate-authority, or in the chart's value kubelet.certificateAuthority.pem",
            cause.rsplit(": ").next().unwrap_or_default()
        ),
        // OpenSSL puts its reason between the names of a function and of a source file.
        ApiError::Unreachable(ref cause)
            if let Some((_, rest)) = cause.split_once(":SSL routines:") =>
        {
            format!(
                "TLS with kubelet failed ({})",
                rest.split(':').nth(1).unwrap_or_default()
            )
        }
        ApiError::Unreachable(cause) => cause,
        other => other.to_string(),
    }
}

pub fn failed(node: &str, why: &str) -> StatsError {
    StatsError::NodeFailed(text::tidy(&format!("node {node} failed: {why}")).into())
}
