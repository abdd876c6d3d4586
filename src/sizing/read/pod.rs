//! A pod, from protobuf: with its state and the way in which it mounts its claims.

use super::{ByName, related::owner};
use crate::{
    k8s::client::{
        ApiError,
        wire::{Decode, lossy},
    },
    model::{Fingerprint, ObjectKey, text},
    sizing::{
        Crash, Mount, Mounts, PodSummary,
        metadata::tidy_name,
        read::proto::{
            self,
            pod_summary::{ContainerStatus, Spec, Status, Terminated, VolumeMount},
        },
        space,
    },
};
use bytes::Bytes;
use prost::Message;
use std::path::Path;

const SET_POD_LABEL: &str = "statefulset.kubernetes.io/pod-name";
/// With any other reason, such as `StartError`, the runtime ended the container and wrote the message.
const OWN_ENDS: [&str; 2] = ["Error", "Completed"];

impl Decode for PodSummary {
    fn decode(raw: Bytes) -> Result<Self, ApiError> {
        let pod = proto::PodSummary::decode(raw.clone())?;
        let meta = pod.metadata.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let status = pod.status.unwrap_or_default();
        let mut mounts: Vec<_> = mounts(&meta.namespace, &meta.name, &spec.volumes).collect();
        for (volume, mount) in &mut mounts {
            let containers = spec.containers.iter().chain(&spec.init_containers);
            let mut places = containers
                .flat_map(|it| &it.volume_mounts)
                .filter(|it| it.name == *volume)
                .peekable();
            mount.is_read_only |= places.peek().is_some() && places.all(|it| it.read_only);
        }
        let crash = last_crash(&status);
        if let Some((crash, end)) = &crash
            && OWN_ENDS.iter().any(|it| end.reason == *it)
            && let Some(line) = space::line_about_space(&lossy(&end.message))
        {
            let volumes = proto::PodVolumes::decode(raw)?
                .spec
                .unwrap_or_default()
                .volumes;
            let full = full_volume(&spec, &volumes, &crash.container, line);
            for (volume, mount) in &mut mounts {
                mount.lacks_space = !mount.is_read_only && full.is_some_and(|it| it == volume);
            }
        }
        Ok(Self {
            id: Fingerprint::of(&meta.uid),
            owner: meta.owner_references.first().map(owner).map(Box::new),
            is_owned_by_set: meta
                .owner_references
                .first()
                .is_some_and(|it| it.kind == "StatefulSet"),
            is_of_set: meta.labels.iter().any(|it| it.key == SET_POD_LABEL),
            mounts: mounts.into_iter().map(|(_, it)| it).collect(),
            why_pending: why_pending(&spec, &status).map(|it| text::tidy(&it).into()),
            running_since: running_since(&status),
            crash: crash.map(|(crash, _)| Box::new(crash)),
            node: spec.node_name.into(),
        })
    }
}

/// Each with the name of its volume in the pod.
fn mounts<'a>(
    namespace: &str,
    pod: &str,
    volumes: &'a [proto::pod::Volume],
) -> impl Iterator<Item = (&'a str, Mount)> {
    volumes.iter().filter_map(move |volume| {
        let source = volume.source.as_ref()?;
        let named = source.persistent_volume_claim.as_ref();
        let mount = Mount {
            claim: volume.claim(namespace, pod)?,
            is_read_only: named.is_some_and(|claim| claim.read_only),
            is_ephemeral: source.ephemeral.is_some(),
            lacks_space: false,
        };
        Some((volume.name.as_str(), mount))
    })
}

/// The volume that a line about space must mean. With paths, the last is on it, and none is on another
/// that the container can write to. With none, the container can write to no other.
fn full_volume<'a>(
    spec: &'a Spec,
    volumes: &[proto::pod_volumes::Volume],
    container: &str,
    line: &str,
) -> Option<&'a Bytes> {
    let mut containers = spec.containers.iter().chain(&spec.init_containers);
    let places = &containers.find(|it| it.name == container)?.volume_mounts;
    let is_writable = |place: &&VolumeMount| {
        let volume = volumes.iter().find(|it| it.name == place.name);
        let is_content = volume
            .and_then(|it| it.source)
            .is_some_and(|it| it != Default::default());
        !place.read_only && !is_content
    };
    let place_of = |path| {
        let holds = |it: &&VolumeMount| Path::new(path).starts_with(lossy(&it.mount_path));
        places
            .iter()
            .filter(holds)
            .max_by_key(|it| it.mount_path.len())
    };
    let named: Vec<_> = space::paths(line).map(place_of).collect();
    let suspects: Vec<_> = match named.last() {
        None => places.iter().filter(is_writable).collect(),
        Some(last) => {
            last.filter(is_writable)?;
            named.into_iter().flatten().filter(is_writable).collect()
        }
    };
    let first = &suspects.first()?.name;
    suspects.iter().all(|it| it.name == first).then_some(first)
}

fn containers(status: &Status) -> impl Iterator<Item = &ContainerStatus> {
    (status.init_container_statuses.iter()).chain(&status.container_statuses)
}

fn last_crash(status: &Status) -> Option<(Crash, &Terminated)> {
    fn ended(state: &Option<proto::pod_summary::State>) -> Option<&Terminated> {
        state.as_ref()?.terminated.as_ref()
    }
    let is_unfinished =
        |it: &&ContainerStatus| ended(&it.state).is_none_or(|end| end.exit_code != 0);
    let initial = status.init_container_statuses.iter().filter(is_unfinished);
    let crashes = initial.chain(&status.container_statuses).filter_map(|it| {
        // Only a container that kubelet starts again has a last state.
        let earlier = ended(&it.last_state)?;
        let end = ended(&it.state).unwrap_or(earlier);
        let crash = Crash {
            container: tidy_name(&lossy(&it.name)),
            time: end.finished_at.unwrap_or_default().seconds,
            restarts: it.restart_count,
            is_previous: ended(&it.state).is_none(),
            is_down: it.state.as_ref().is_none_or(|it| it.running.is_none()),
        };
        Some((crash, end))
    });
    crashes.max_by_key(|(crash, _)| crash.time)
}

fn running_since(status: &Status) -> Option<i64> {
    if containers(status).next().is_none() && status.phase == "Running" {
        return Some(status.start_time.unwrap_or_default().seconds);
    }
    let running = containers(status).filter_map(|it| it.state.as_ref()?.running);
    running
        .map(|it| it.started_at.unwrap_or_default().seconds)
        .min()
}

fn why_pending(spec: &Spec, status: &Status) -> Option<String> {
    if spec.node_name.is_empty() {
        let scheduled = status
            .conditions
            .iter()
            .find(|it| it.r#type == "PodScheduled");
        let message = scheduled
            .map(|it| lossy(&it.message))
            .filter(|it| !it.is_empty());
        return Some(message.unwrap_or("the scheduler has not given it a node".into()));
    }
    let first = containers(status)
        .next()
        .filter(|_| status.phase == "Pending")?;
    let mut waiting =
        containers(status).filter_map(|it| Some((it, it.state.as_ref()?.waiting.as_ref()?)));
    Some(match waiting.next() {
        Some((it, why)) => format!(
            "its container {} is in {}",
            lossy(&it.name),
            lossy(&why.reason)
        ),
        None => format!("its container {} has not started", lossy(&first.name)),
    })
}

impl ByName<PodSummary> for Mounts {
    fn names(&self) -> impl Iterator<Item = &ObjectKey> {
        self.pods().keys()
    }

    fn put(&mut self, key: ObjectKey, pod: Option<PodSummary>) {
        self.set(key, pod);
    }
}
