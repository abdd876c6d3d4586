//! Gathers what the tools that apply some claims would do about a larger size. `resize` refuses by
//! this, and `status` advises by it.

use super::{AT_ONCE, tools};
use crate::{
    k8s::client::{ApiError, Client},
    model::ObjectKey,
    sizing::{
        guard::{Guard, Guards},
        manager::{GrowingObject, ManagedBy, Risk, ToolObjects},
        policy::ClusterSnapshot,
        read::guard,
    },
};
use futures::{StreamExt, stream};
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Appliers {
    /// By claim. One that nobody manages is missing.
    pub claims: BTreeMap<ObjectKey, Exposure>,
    pub objects: ToolObjects,
}

pub(crate) enum Exposure {
    /// None of these can delete the claim.
    Guarded(Guard, Vec<ManagedBy>),
    Unguarded(Vec<Risk>),
}

impl Appliers {
    pub(crate) async fn read<'a>(
        client: &Client,
        snapshot: ClusterSnapshot<'_>,
        keys: impl Iterator<Item = &'a ObjectKey>,
    ) -> Result<Self, ApiError> {
        let claims = keys.filter_map(|key| Some((key, snapshot.claims.get(key)?)));
        let managed = claims.map(|(key, claim)| (key, claim, snapshot.managers(key, claim)));
        let managed: Vec<_> = managed.filter(|(.., all)| !all.is_empty()).collect();
        let marked = (managed.iter()).filter(|(_, claim, _)| claim.provenance.may_have_manifest());
        let guards = check_guards(client, marked.map(|(key, ..)| *key)).await?;

        let mut appliers = Self::default();
        let mut unguarded = Vec::new();
        for (key, claim, managers) in managed {
            let guard = guards.get(key.namespace()).copied();
            match guard.filter(|it| *it > Guard::Absent && claim.provenance.may_have_manifest()) {
                Some(guard) => drop(
                    appliers
                        .claims
                        .insert(key.clone(), Exposure::Guarded(guard, managers)),
                ),
                None => unguarded.push((key, claim, managers)),
            }
        }
        let managers = unguarded.iter().flat_map(|(.., all)| all);
        appliers.objects =
            tools::read_all(client, managers.map(|it| it.manager.clone()).collect()).await?;
        for (key, claim, managers) in unguarded {
            let target = GrowingObject { key, set: None };
            let handover = snapshot.handover(key, claim);
            let risks = Risk::of(managers, target, &appliers.objects, &handover);
            appliers
                .claims
                .insert(key.clone(), Exposure::Unguarded(risks));
        }
        Ok(appliers)
    }

    /// Why `resize` would refuse to grow the claim.
    pub(crate) fn refusal(&self, key: &ObjectKey) -> Option<&Risk> {
        match self.claims.get(key)? {
            Exposure::Guarded(..) => None,
            Exposure::Unguarded(risks) => risks.iter().find(|it| it.is_refused()),
        }
    }
}

/// Checks each namespace on one of these claims. One where that is refused is left out.
pub(crate) async fn check_guards<'a>(
    client: &Client,
    claims: impl Iterator<Item = &'a ObjectKey>,
) -> Result<Guards, ApiError> {
    let one_each: BTreeMap<_, _> = claims.map(|key| (key.namespace(), key)).collect();
    let check = async |(namespace, key)| (namespace, guard::check(client, key).await);
    let mut checks = stream::iter(one_each).map(check).buffer_unordered(AT_ONCE);
    let mut guards = Guards::new();
    while let Some((namespace, checked)) = checks.next().await {
        match checked {
            Ok(guard) => drop(guards.insert(String::from(namespace), guard)),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(guards)
}
