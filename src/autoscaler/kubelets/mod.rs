//! Reaches each kubelet at its own address, which needs `get` on `nodes/stats`.

pub mod dial;
mod token;

pub(crate) use token::Token;

use crate::{
    k8s::client::Client,
    model::ObjectKey,
    sizing::{
        Needed, StatsError,
        read::kubelet::{MAX_BYTES, Summary, TIME_LIMIT, failed, read},
    },
};
use bytes::Bytes;
use dial::{Dial, NewDial, Target, Unreached};
use futures::TryStreamExt;
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::sync::Semaphore;

const USUAL_BYTES: usize = 1 << 20;

/// Only this many replies may be larger than usual at once. The others wait, unread.
static LARGE_REPLIES: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
pub(crate) struct Kubelets {
    dial: Dial,
    authorization: HeaderValue,
}

impl Kubelets {
    pub(crate) async fn connect(
        new_dial: &NewDial,
        token: &mut Token,
        api_server: &Client,
    ) -> Result<Self, Unreached> {
        Ok(Self {
            authorization: token.header(api_server).await?,
            dial: new_dial().await?,
        })
    }

    pub(crate) async fn ask<'a>(
        &self,
        node: &str,
        address: &str,
        claims: impl Iterator<Item = &'a ObjectKey>,
    ) -> Result<Summary, StatsError> {
        read(node, claims, TIME_LIMIT, self.fetch(node, address)).await
    }

    async fn fetch(&self, node: &str, address: &str) -> Result<Bytes, StatsError> {
        let response = (self.dial)(Target {
            node: node.into(),
            address: address.into(),
            authorization: self.authorization.clone(),
        });
        let response = (response.await).map_err(|error| failed(node, &error.to_string()))?;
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
