//! Finds the claims of the targets, and each one's place in a StatefulSet.

use super::{
    AT_ONCE, Cluster, Target, Targets, list, readable,
    workload::{self, Workload},
};
use crate::{
    ctl::Error,
    k8s::client::{path, watch::Collection, wire::Decode},
    model::{Claim, ObjectKey},
    sizing::{
        Lineage, Member, Metadata, PodSummary, StatefulSet, WithMetadata,
        policy::ClaimSummary,
        read::{
            Objects,
            kinds::{Kind, Selector},
        },
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{apps, core::v1::Pod};
use std::collections::HashSet;

#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    /// Each once, as it is now.
    pub claims: Vec<Selected>,
    /// All in the claims' namespaces that this user may read.
    pub sets: Objects<StatefulSet>,
    /// A sentence on each claim that only has the name of a StatefulSet's.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Selected {
    pub claim: Claim,
    pub metadata: Metadata,
    pub membership: Option<Membership>,
}

/// Of a claim in a StatefulSet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Membership {
    pub set: ObjectKey,
    pub template: String,
    /// The set has no pod for it at present.
    pub is_scaled_down: bool,
}

/// A set in `absent` stands in for one that does not exist.
pub(crate) async fn select(
    cluster: &Cluster,
    targets: &Targets,
    absent: &[StatefulSet],
) -> Result<Selection, Error> {
    let client = &cluster.client;
    let namespace = targets.namespace(cluster);
    let sets = Selector::within(namespace).collection::<StatefulSet>();
    let sets = readable(list::<StatefulSet>(client, &sets).await)?.unwrap_or_default();
    let mut selection = Selection {
        sets: sets
            .into_iter()
            .chain(absent.to_vec())
            .map(|set| (set.key.clone(), set))
            .collect(),
        ..Selection::default()
    };
    let names = claim_names(cluster, targets).await?;
    let reads = stream::iter(&names).map(|name| read_claim(cluster, name));
    let mut claims: Vec<_> = reads.buffered(AT_ONCE).try_collect().await?;
    let collection = Collection {
        labels: targets.selector.clone().unwrap_or_default(),
        ..Selector::within(namespace).collection::<Claim>()
    };
    if let Some(selector) = &targets.selector {
        claims = list(client, &collection).await?;
        let what = format!("PVC that matches {selector}");
        match namespace {
            _ if !claims.is_empty() => {}
            Some(_) => return Err(cluster.missing(&what).await),
            None => return Err(format!("no {what} in any namespace").into()),
        }
    }
    let mut keys = Vec::new();
    for name in targets.set_names() {
        let key = ObjectKey::new(&cluster.namespace, name);
        if !selection.sets.contains_key(&key) {
            let set = read(cluster, "StatefulSet", name).await?;
            selection.sets.insert(key.clone(), set);
        }
        keys.push(key);
    }
    selection.add(claims);
    if !keys.is_empty() {
        let all = list(client, &collection).await?;
        for key in &keys {
            selection.add_members(key, &targets.templates, &all)?;
        }
    }
    let mut seen = HashSet::new();
    selection
        .claims
        .retain(|it| seen.insert(it.claim.key.clone()));
    Ok(selection)
}

async fn claim_names(cluster: &Cluster, targets: &Targets) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for target in &targets.named {
        match target {
            Target::Claim(name) => names.push(name.clone()),
            Target::Pod(name) => {
                let pod: PodSummary = read(cluster, "pod", name).await?;
                if pod.mounts.is_empty() {
                    return Err(format!("pod {name} uses no PVC").into());
                }
                names.extend(pod.mounts.iter().map(|it| it.claim.name().to_owned()));
            }
            Target::Deployment(name) => {
                let all = workload::collection("deployments", Some(&cluster.namespace));
                let Some(Workload { claims, .. }) =
                    cluster.client.read(path::object(&all, name)).await?
                else {
                    return Err(cluster.missing(&format!("Deployment {name}")).await);
                };
                if claims.is_empty() {
                    return Err(format!("Deployment {name} names no PVC").into());
                }
                names.extend(claims.iter().map(|it| it.name().to_owned()));
            }
            Target::StatefulSet(_) => {}
        }
    }
    Ok(names)
}

async fn read<T: Kind + Decode>(cluster: &Cluster, kind: &str, name: &str) -> Result<T, Error> {
    let collection = Selector::within(Some(&cluster.namespace))
        .collection::<T>()
        .path;
    match cluster.client.read(path::object(&collection, name)).await? {
        Some(object) => Ok(object),
        None => Err(cluster.missing(&format!("{kind} {name}")).await),
    }
}

async fn read_claim(cluster: &Cluster, name: &str) -> Result<WithMetadata<Claim>, Error> {
    let path = path::claim(&ObjectKey::new(&cluster.namespace, name));
    if let Some(claim) = cluster.client.read(path).await? {
        return Ok(claim);
    }
    let missing = cluster.missing(&format!("PVC {name}")).await;
    let kind = if cluster
        .api::<apps::v1::StatefulSet>()
        .get(name)
        .await
        .is_ok()
    {
        "sts"
    } else if cluster
        .api::<apps::v1::Deployment>()
        .get(name)
        .await
        .is_ok()
    {
        "deploy"
    } else if cluster.api::<Pod>().get(name).await.is_ok() {
        "pod"
    } else {
        return Err(missing);
    };
    Err(format!("{missing}. Did you mean {kind}/{name}?").into())
}

impl Selection {
    pub(crate) fn add(&mut self, claims: Vec<WithMetadata<Claim>>) {
        for WithMetadata { object, metadata } in claims {
            let named = Member::by_name(&object.key, |it| self.sets.get(it));
            let member = Member::find(&object, &Lineage::of(&metadata), &named);
            self.claims.push(Selected {
                membership: member.map(Membership::from),
                claim: object,
                metadata,
            });
        }
    }

    /// With no `templates`, those of every template.
    fn add_members(
        &mut self,
        key: &ObjectKey,
        templates: &[String],
        all: &[WithMetadata<Claim>],
    ) -> Result<(), String> {
        let Some(set) = self.sets.get(key) else {
            return Ok(());
        };
        let name = set.name();
        let known: Vec<_> = set.templates.iter().map(|it| it.name.as_str()).collect();
        if known.is_empty() {
            return Err(format!("StatefulSet {name} has no volumeClaimTemplates"));
        }
        if let Some(unknown) = templates.iter().find(|it| !known.contains(&it.as_str())) {
            let known = known.join(", ");
            return Err(format!(
                "StatefulSet {name} has no template {unknown}; it has {known}"
            ));
        }
        let is_meant =
            |member: &Member| templates.is_empty() || templates.contains(&member.template.name);
        let mut members = Vec::new();
        for claim in all {
            let Some(member) = set.member(&claim.key).filter(is_meant) else {
                continue;
            };
            let named = Member::by_name(&claim.key, |it| self.sets.get(it));
            match member.doubt(claim, &Lineage::of(&claim.metadata), &named) {
                Some(why) => self.left_out.push(format!(
                    "{} is left out: it has no pod in {name}, and {why}.",
                    claim.key.name()
                )),
                None => members.push((member, claim)),
            }
        }
        if members.is_empty() {
            return Err(format!("StatefulSet {name} has no PVCs yet"));
        }
        members.sort_by_key(|(member, _)| (&member.template.name, member.ordinal));
        self.claims
            .extend(members.into_iter().map(|(member, claim)| Selected {
                claim: claim.object.clone(),
                metadata: claim.metadata.clone(),
                membership: Some(member.into()),
            }));
        Ok(())
    }

    pub(crate) fn keys(&self) -> Vec<ObjectKey> {
        self.claims.iter().map(|it| it.claim.key.clone()).collect()
    }

    pub(crate) fn members_of<'a>(
        &'a self,
        set: &'a ObjectKey,
    ) -> impl Iterator<Item = (&'a Selected, &'a Membership)> {
        let placed = self
            .claims
            .iter()
            .filter_map(|it| Some((it, it.membership.as_ref()?)));
        placed.filter(move |(_, membership)| membership.set == *set)
    }
}

impl Selected {
    pub(crate) fn is_scaled_down(&self) -> bool {
        self.membership
            .as_ref()
            .is_some_and(|membership| membership.is_scaled_down)
    }

    pub(crate) fn summary(&self) -> (ObjectKey, ClaimSummary) {
        (
            self.claim.key.clone(),
            ClaimSummary::of(&self.claim, &self.metadata),
        )
    }

    pub(crate) fn template(&self) -> Option<&str> {
        self.membership
            .as_ref()
            .map(|membership| membership.template.as_str())
    }
}

impl From<Member<'_>> for Membership {
    fn from(member: Member) -> Self {
        Self {
            set: member.set.key.clone(),
            template: member.template.name.clone(),
            is_scaled_down: member.is_scaled_down(),
        }
    }
}
