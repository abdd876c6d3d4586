//! Reads claims as the summaries that the growth policy decides on.

use super::{
    ByName,
    kinds::{self, Kind, Selector, Updates},
};
use crate::{
    k8s::client::{ApiError, Client, wire::Decode},
    model::{Claim, ObjectKey},
    sizing::{
        WithMetadata,
        policy::{ClaimIndex, ClaimSummary},
    },
};
use bytes::Bytes;

impl Kind for Box<ClaimSummary> {
    type Object = <Claim as Kind>::Object;

    fn watch(client: &Client, selector: &Selector) -> Updates<Self> {
        kinds::in_protobuf(client, selector)
    }
}

impl Decode for Box<ClaimSummary> {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let claim = WithMetadata::<Claim>::decode(raw)?;
        Ok(Box::new(ClaimSummary::of(&claim, &claim.metadata)))
    }
}

impl ByName<Box<ClaimSummary>> for ClaimIndex {
    fn names(&self) -> impl Iterator<Item = &ObjectKey> {
        self.all().keys()
    }

    fn put(&mut self, key: ObjectKey, claim: Option<Box<ClaimSummary>>) {
        self.set(key, claim);
    }
}
