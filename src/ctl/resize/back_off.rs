//! Says how to end a crash loop's back-off, once the volume that may have caused it has grown.

use super::{Remark, Remarks, plan::Edit};
use crate::{
    ctl::cluster::{
        Cluster,
        follow::{Follower, Indexed, Mode},
    },
    model::ObjectKey,
    sizing::{Mounts, PodSummary},
};
use std::collections::BTreeMap;

/// The owners that are known to replace a deleted pod.
const CONTROLLERS: [&str; 3] = ["StatefulSet", "ReplicaSet", "DaemonSet"];

/// None, if pods cannot be read.
pub(crate) async fn remarks(cluster: &Cluster, namespace: Option<&str>, edits: &[Edit]) -> Remarks {
    let mut pods = Indexed::<Mounts>::default();
    let mut follower = Follower::new(&cluster.client, namespace, Mode::Once);
    follower.start(&mut pods, |it| it);
    follower.until_listed(&mut pods).await;
    let users = edits.iter().flat_map(|it| pods.objects.of(&it.claim.key));
    let crashing: BTreeMap<_, _> = users.filter(|(_, pod)| pod.back_off().is_some()).collect();
    Remarks(
        crashing
            .into_iter()
            .map(|(key, pod)| remark(key, pod))
            .collect(),
    )
}

fn remark(key: &ObjectKey, pod: &PodSummary) -> Remark {
    let (name, namespace) = (key.name(), key.namespace());
    let waits = format!(
        "Pod {name} has crashed, and kubelet may wait five minutes before it starts the container again."
    );
    match pod
        .owner
        .as_ref()
        .filter(|it| CONTROLLERS.contains(&&*it.kind))
    {
        _ if pod.mounts.iter().any(|it| it.is_ephemeral) => Remark::new(format!(
            "{waits} Do not delete the pod: its ephemeral volume would be deleted with it."
        )),
        None => Remark::new(format!(
            "{waits} To start it now, delete the pod and create it again from your manifest. Kubernetes itself would not create it again."
        )),
        Some(owner) => Remark::new(format!(
            "{waits} To start it now, delete the pod, and its {} makes a new one:",
            owner.kind
        ))
        .run(format!("kubectl delete pod {name} -n {namespace}")),
    }
}
