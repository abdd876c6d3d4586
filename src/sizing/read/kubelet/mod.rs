//! Fetches a node's summary of its pods' volumes. Each reply is bounded in size and in time.

mod summary;

pub(crate) use summary::{Summary, is_newer};

use crate::{
    k8s::client::{Client, path},
    model::{ObjectKey, text},
    sizing::{Needed, StatsError},
};
use bytes::Bytes;
use std::time::Duration;

pub(crate) const ROUTE: &str = "stats/summary";
/// The usual 110 pods make half a megabyte.
pub(crate) const MAX_BYTES: usize = 8 << 20;
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Through the API server, which needs `get` on `nodes/proxy`. That also permits exec, so this is
/// only for a person's own credentials.
pub(crate) async fn through_proxy<'a>(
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

pub(crate) async fn read<'a>(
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

pub(crate) fn failed(node: &str, why: &str) -> StatsError {
    StatsError::NodeFailed(text::tidy(&format!("node {node} failed: {why}")).into())
}
