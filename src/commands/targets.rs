//! Finds the claims that a command line names.

use super::{Cluster, Error, cluster::readable, stateful_set::StatefulSet};
use crate::{
    api::{
        ApiError, path,
        watch::{self, Collection},
    },
    model::{Claim, ClaimKey},
};
use kube::{ResourceExt, api::ListParams};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Claim(String),
    StatefulSet(String),
}

#[derive(Debug)]
pub struct Targets {
    pub named: Vec<Target>,
    /// A label selector for claims, in place of names.
    pub selector: Option<String>,
    /// The one claim template of each StatefulSet that is meant.
    pub template: Option<String>,
}

#[derive(Clone, Default)]
pub struct Selection {
    /// Each once, as it is now.
    pub claims: Vec<Claim>,
    /// Those that belong to an ordinal that has no pod.
    pub scaled_down: HashSet<ClaimKey>,
    /// A sentence on each claim that only has the name of a StatefulSet's.
    pub left_out: Vec<String>,
}

impl Targets {
    pub fn set_names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().filter_map(|target| match target {
            Target::StatefulSet(name) => Some(name.as_str()),
            Target::Claim(_) => None,
        })
    }

    pub async fn select(&self, cluster: &Cluster) -> Result<Selection, Error> {
        let mut sets = Vec::new();
        for name in self.set_names() {
            match cluster.stateful_set(name).await? {
                Some(set) => sets.push(set),
                None => return Err(cluster.missing(&format!("StatefulSet {name}")).await),
            }
        }
        self.select_with(cluster, &sets).await
    }

    /// For a caller that has read the StatefulSets itself.
    pub async fn select_with(
        &self,
        cluster: &Cluster,
        sets: &[StatefulSet],
    ) -> Result<Selection, Error> {
        let mut selection = Selection::default();
        for target in &self.named {
            if let Target::Claim(name) = target {
                selection.claims.push(cluster.claim(name).await?);
            }
        }
        for set in sets {
            self.add_members(cluster, set, &mut selection).await?;
        }
        if let Some(selector) = &self.selector {
            selection.claims = list(cluster, selector).await?;
            if selection.claims.is_empty() {
                return Err(cluster
                    .missing(&format!("claim that matches {selector}"))
                    .await);
            }
        }
        let mut seen = HashSet::new();
        selection
            .claims
            .retain(|claim| seen.insert(claim.key.clone()));
        Ok(selection)
    }

    /// The templates of `set` that are meant. There is at least one.
    pub fn templates<'a>(&'a self, set: &'a StatefulSet) -> Result<Vec<&'a str>, Error> {
        let (name, all) = (set.name_any(), set.template_names());
        match self.template.as_deref() {
            _ if all.is_empty() => {
                Err(format!("StatefulSet {name} has no volumeClaimTemplates").into())
            }
            None => Ok(all),
            Some(template) if all.contains(&template) => Ok(vec![template]),
            Some(template) => Err(format!(
                "StatefulSet {name} has no template {template}; it has {}",
                all.join(", ")
            )
            .into()),
        }
    }

    async fn add_members(
        &self,
        cluster: &Cluster,
        set: &StatefulSet,
        selection: &mut Selection,
    ) -> Result<(), Error> {
        let (templates, all) = (self.templates(set)?, ListParams::default());
        let sets = readable(cluster.stateful_sets().list(&all).await)?
            .into_iter()
            .flatten();
        let others: Vec<_> = sets
            .map(StatefulSet)
            .filter(|other| other.name_any() != set.name_any())
            .collect();
        let metadata = cluster
            .claims()
            .list_metadata(&all)
            .await
            .map_err(ApiError::from)?;
        let mut claims: HashMap<_, _> = (list(cluster, "").await?.into_iter())
            .map(|claim| (claim.key.name().to_owned(), claim))
            .collect();
        let mut members = Vec::new();
        for item in &metadata {
            let name = item.metadata.name.as_deref().unwrap_or_default();
            let member = set
                .member(name)
                .filter(|member| templates.contains(&member.template));
            let Some((member, claim)) = member.zip(claims.remove(name)) else {
                continue;
            };
            // A pod mounts its claim by name alone. With no pod, a name proves little:
            // `data-web-db-0` could be of the set `web-db` or of `db`, and `data-db-2024` a backup.
            let is_anothers = |other: &StatefulSet| {
                other
                    .member(name)
                    .is_some_and(|it| !it.is_scaled_down || other.has_labelled(item.labels()))
            };
            let is_owned = item
                .owner_references()
                .iter()
                .any(|owner| set.uid().as_ref() == Some(&owner.uid));
            let doubt = if !member.is_scaled_down {
                None
            } else if !claim.bound {
                Some("is not bound")
            } else if is_owned {
                None
            } else if others.iter().any(is_anothers) {
                Some("is another set's")
            } else {
                (!set.has_labelled(item.labels()))
                    .then_some("lacks the labels of the set's selector")
            };
            match doubt {
                Some(why) => selection.left_out.push(format!(
                    "{name} is left out: it has no pod in {}, and {why}.",
                    set.name_any()
                )),
                None => members.push((member, claim)),
            }
        }
        if members.is_empty() {
            return Err(format!("StatefulSet {} has no claims yet", set.name_any()).into());
        }
        members.sort_by_key(|(member, _)| *member);
        for (member, claim) in members {
            selection
                .scaled_down
                .extend(member.is_scaled_down.then(|| claim.key.clone()));
            selection.claims.push(claim);
        }
        Ok(())
    }
}

impl Selection {
    /// The smallest collection that holds all of its claims.
    pub fn collection(&self, cluster: &Cluster) -> Collection {
        let all = Collection::all(path::core(Some(&cluster.namespace), path::CLAIMS));
        match &self.claims[..] {
            [only] => Collection {
                fields: format!("metadata.name={}", only.key.name()),
                ..all
            },
            _ => all,
        }
    }
}

async fn list(cluster: &Cluster, selector: &str) -> Result<Vec<Claim>, ApiError> {
    let collection = Collection {
        labels: selector.into(),
        ..Collection::all(path::core(Some(&cluster.namespace), path::CLAIMS))
    };
    let mut claims = Vec::new();
    watch::list(&cluster.client, &collection, |claim| claims.push(claim)).await?;
    Ok(claims)
}
