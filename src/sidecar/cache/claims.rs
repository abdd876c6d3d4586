//! The claims that have work, in the reflector `Store` that each Term's `Controller` reads.
//!
//! A plain reflector would let a late watch event undo the reply to our own write, and would hide
//! a relist until its end. So events pass through here, and reach the store one by one.

use crate::{
    k8s::client::path,
    model::{Claim, Uid, Version},
};
use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, api::ObjectMeta};
use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use std::{borrow::Cow, ops::Deref, sync::Arc};

/// A claim as kube-runtime sees it. Its name in the store is its UID, so that a claim that is
/// created again under the same name is another object.
#[derive(Clone, Debug, serde::Deserialize)]
pub(crate) struct CachedClaim {
    metadata: ObjectMeta,
    #[serde(skip)]
    claim: Claim,
    #[serde(skip)]
    origin: Origin,
}

#[derive(Clone, Copy, Debug, Default)]
struct Origin {
    /// How many lists had begun when this version came.
    list: u32,
    /// It came in a reply, and the watch has yet to report it.
    is_reply: bool,
}

impl CachedClaim {
    pub(crate) fn reference(uid: &Uid) -> ObjectRef<Self> {
        ObjectRef::new(uid.as_str())
    }

    pub(super) fn is_ahead_of_watch(&self) -> bool {
        self.origin.is_reply
    }
}

impl Deref for CachedClaim {
    type Target = Claim;

    fn deref(&self) -> &Claim {
        &self.claim
    }
}

impl Resource for CachedClaim {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "PersistentVolumeClaim".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        path::CLAIMS.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub(crate) struct Claims {
    writer: Writer<CachedClaim>,
    store: Store<CachedClaim>,
    lists: u32,
}

impl Claims {
    pub(crate) fn new() -> Self {
        let (store, mut writer) = kube_runtime::reflector::store();
        // No Term begins before the first list has ended, so the store need not hold one back.
        writer.apply_watcher_event(&Event::InitDone);
        Self {
            writer,
            store,
            lists: 0,
        }
    }

    pub(crate) fn store(&self) -> Store<CachedClaim> {
        self.store.clone()
    }

    pub(crate) fn get(&self, uid: &Uid) -> Option<Arc<CachedClaim>> {
        self.store.get(&CachedClaim::reference(uid))
    }

    pub(crate) fn all(&self) -> Vec<Arc<CachedClaim>> {
        self.store.state()
    }

    /// Takes a claim from a list or a watch, unless a reply has overtaken it.
    /// An entry from before the latest list is replaced even by a lower version,
    /// since the API server may have been restored from a backup.
    pub(crate) fn apply(&mut self, claim: Claim) -> Uid {
        let uid = claim.uid.clone();
        if self
            .get(&uid)
            .is_none_or(|old| old.origin.list != self.lists || old.version <= claim.version)
        {
            self.put(claim, false);
        }
        uid
    }

    /// Takes the reply to a request that was made when the claim was at `basis`.
    pub(crate) fn reply(&mut self, basis: Version, claim: Claim) {
        let Some(old) = self.get(&claim.uid).filter(|old| !old.deleted) else {
            return;
        };
        if claim.version > old.version || (old.version == basis && claim.version != basis) {
            self.put(claim, !old.is_placeholder());
        }
    }

    pub(crate) fn mark_deleted(&mut self, uid: &Uid) {
        if let Some(old) = self.get(uid) {
            self.put(
                Claim {
                    deleted: true,
                    ..old.claim.clone()
                },
                false,
            );
        }
    }

    pub(crate) fn remove(&mut self, uid: &Uid) -> Option<Arc<CachedClaim>> {
        let old = self.get(uid)?;
        self.writer
            .apply_watcher_event(&Event::Delete((*old).clone()));
        Some(old)
    }

    pub(crate) fn begin_list(&mut self) {
        self.lists = self.lists.wrapping_add(1);
    }

    fn put(&mut self, claim: Claim, is_reply: bool) {
        let metadata = ObjectMeta {
            name: Some(claim.uid.as_str().into()),
            ..ObjectMeta::default()
        };
        let origin = Origin {
            list: self.lists,
            is_reply,
        };
        self.writer.apply_watcher_event(&Event::Apply(CachedClaim {
            metadata,
            claim,
            origin,
        }));
    }
}
