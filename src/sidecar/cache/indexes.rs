//! What each watch's events do to the cache.

use super::{Cache, Pods};
use crate::{
    k8s::client::{index::Index, watch::Item, wire::Identity},
    model::{Claim, Pod, Uid, Volume},
};

impl Index<Claim> for Cache {
    type Key = Uid;

    fn key(identity: &Identity) -> Uid {
        identity.uid.clone()
    }

    fn keys(&self) -> impl Iterator<Item = Uid> {
        self.claims.all().into_iter().map(|claim| claim.uid.clone())
    }

    fn apply(&mut self, item: Item<Claim>) {
        let Some(claim) = item.content else {
            return Index::<Claim>::remove(self, item.identity.uid);
        };
        if self.has_work(&claim) || self.claims.get(&claim.uid).is_some() {
            let uid = self.claims.apply(claim);
            self.changed(&uid);
        }
    }

    fn remove(&mut self, uid: Uid) {
        self.claims.mark_deleted(&uid);
        self.changed(&uid);
    }

    fn begin_list(&mut self) {
        self.claims.begin_list();
    }
}

/// `None` is a volume that no CSI driver serves.
impl Index<Option<Volume>> for Cache {
    type Key = String;

    fn key(identity: &Identity) -> String {
        identity.name.clone()
    }

    fn keys(&self) -> impl Iterator<Item = String> {
        self.volumes.names().map(String::from)
    }

    fn apply(&mut self, Item { identity, content }: Item<Option<Volume>>) {
        if !self.volumes.is_newer_than(&identity.name, identity.version) {
            self.replace_volume(&identity.name, content.flatten());
        }
    }

    fn remove(&mut self, name: String) {
        self.replace_volume(&name, None);
    }

    fn begin_list(&mut self) {
        self.volumes.begin_list();
    }

    fn end_list(&mut self) {
        self.trigger_where(|_| true);
    }
}

/// The cache's pods of one namespace, or of all.
pub(crate) struct PodsOf<'a>(pub &'a mut Cache, pub &'a Option<String>);

impl PodsOf<'_> {
    fn pods(&mut self) -> &mut Pods {
        self.0.pods.entry(self.1.clone()).or_default()
    }

    fn set(&mut self, pod: Pod) {
        let affected = self.pods().index.set(pod);
        if self.pods().is_listed && !affected.is_empty() {
            self.0.trigger_where(|claim| affected.contains(&claim.key));
        }
    }
}

impl Index<Pod> for PodsOf<'_> {
    type Key = (String, String);

    fn key(identity: &Identity) -> Self::Key {
        (identity.namespace.clone(), identity.name.clone())
    }

    fn keys(&self) -> impl Iterator<Item = Self::Key> {
        let pods = self.0.pods.get(self.1).into_iter();
        pods.flat_map(|pods| pods.index.pods().cloned())
    }

    fn apply(&mut self, item: Item<Pod>) {
        match item.content {
            Some(pod) => self.set(pod),
            None => self.remove(Self::key(&item.identity)),
        }
    }

    fn remove(&mut self, (namespace, name): Self::Key) {
        self.set(Pod {
            namespace,
            name,
            claims: Vec::new(),
        });
    }

    fn end_list(&mut self) {
        self.pods().is_listed = true;
        let namespace = self.1.as_deref();
        self.0
            .trigger_where(|claim| namespace.is_none_or(|it| claim.key.namespace() == it));
    }
}
