//! The claims whose owners believe that the autoscaler looks after them, when it does not.

use super::autoscaler::{is_at_ceiling, warning};
use crate::{
    ctl::{
        cluster::{
            Cluster, ClusterFlags, list,
            workload::{self, Workload},
        },
        explain::Item,
        gather::Facts,
    },
    k8s::client::watch::Collection,
    model::ObjectKey,
    sizing::{
        StatsError,
        annotation::MAX_SIZE,
        policy::{Obstacle, Verdict},
    },
};
use std::collections::HashMap;

/// By claim, why annotations that were meant for it have no effect.
pub(crate) type Misplaced = HashMap<ObjectKey, String>;

/// One list of each kind. What this user may not read is left out.
pub(crate) async fn read_misplaced(
    cluster: &Cluster,
    namespace: Option<&str>,
    facts: &Facts,
) -> Misplaced {
    let read = async |resource| {
        let all = Collection::all(workload::collection(resource, namespace));
        list::<Workload>(&cluster.client, &all)
            .await
            .unwrap_or_default()
    };
    let (deployments, sets) = tokio::join!(read("deployments"), read("statefulsets"));
    misplaced(&deployments, &sets, facts)
}

fn misplaced(deployments: &[Workload], sets: &[Workload], facts: &Facts) -> Misplaced {
    let mut found = Misplaced::new();
    for (kind, all) in [("Deployment", deployments), ("StatefulSet", sets)] {
        for it in all
            .iter()
            .filter(|it| it.has_settings || it.pods_have_settings)
        {
            let why = format!(
                "The {kind} {} has csi-resizer's annotations, which do nothing for this PVC. They belong on the PVC.",
                it.key.name()
            );
            found.extend(it.claims.iter().map(|claim| (claim.clone(), why.clone())));
        }
    }
    let snapshot = facts.snapshot();
    let on_pods: Vec<_> = sets
        .iter()
        .filter(|it| it.pods_have_settings)
        .map(|it| &it.key)
        .collect();
    for (key, claim) in snapshot.claims.all() {
        let set = on_pods
            .first()
            .and_then(|_| snapshot.member(key, claim))
            .map(|it| it.set);
        if let Some(set) = set.filter(|it| on_pods.contains(&&it.key)) {
            let why = format!(
                "csi-resizer's annotations do nothing on the pod template of StatefulSet {}. They belong on the StatefulSet itself.",
                set.name()
            );
            found.insert(key.clone(), why);
        }
        let has_own_ceiling = claim
            .annotations
            .iter()
            .any(|(name, _)| **name == *MAX_SIZE);
        if !claim.is_live || has_own_ceiling {
            found.remove(key);
        } else if snapshot.lacks_ceiling(key, claim) {
            let why = format!(
                "It has settings for the autoscaler, but no {MAX_SIZE}, so it does not grow as it fills."
            );
            found.entry(key.clone()).or_insert(why);
        }
    }
    found
}

/// Why the autoscaler would not grow an enrolled claim if it needed that, in whole sentences.
pub(crate) fn reason(item: &Item, facts: &Facts, flags: &ClusterFlags) -> Option<String> {
    let absence = facts.why_no_autoscaler(item.key.namespace());
    let verdict = item.verdict.as_deref().filter(|verdict| match verdict {
        // Only this user may be unable to ask kubelet.
        Verdict::Blocked(it) if matches!(it.obstacle, Obstacle::NoStats(_)) => {
            !item.reading.as_ref().is_err_and(StatsError::is_of_asking)
        }
        verdict => matches!(verdict, Verdict::Blocked(_) | Verdict::Invalid(..)),
    });
    let at_ceiling = item.ceiling.filter(|_| is_at_ceiling(item)).map(|it| {
        format!(
            "Its {MAX_SIZE} of {} leaves it no room to grow.",
            it.typed()
        )
    });
    (verdict.and_then(|it| flags.tell(it, item.now)))
        .or(absence.filter(|_| item.is_enrolled()))
        .or(warning(item, facts).map(|it| it.message.clone()))
        .or(at_ceiling)
}
