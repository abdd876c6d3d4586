//! The requests about one StatefulSet. Each write to the set is first tried as a dry run, and sent
//! only if admission would leave the spec that is meant.

use super::{
    copy::SavedSet,
    manifest::{Manifest, SetPatch, differences},
    saved::{Folder, Saved},
    seen::{Dependent, Holder, Revision, Seen},
};
use crate::{
    ctl::{
        Error,
        cluster::{Cluster, ClusterFlags, readable},
        terminal::output::some_of,
    },
    k8s::client::{ApiError, Raw, found},
    model::{ObjectKey, Uid, json},
    sizing::{
        Member, Metadata, StatefulSet, annotation, manager::ownership::FIELD_MANAGER,
        read::patch_params,
    },
};
use futures::TryStreamExt;
use k8s_openapi::{
    api::{
        apps::{self, v1::ControllerRevision},
        core::v1::{PersistentVolumeClaim, Pod},
    },
    jiff::Timestamp,
};
use kube::api::{
    Api, DeleteParams, ListParams, Patch, PostParams, Preconditions, WatchEvent, WatchParams,
};
use serde_json::{Value, json};
use std::{
    cmp::Reverse,
    fmt::{Debug, Display},
    pin::pin,
};

/// For a watch that only replays what has happened.
const REPLAY_SECONDS: u32 = 3;
/// A run writes one copy. This bounds the memory that others can take.
const MAX_COPIES: usize = 3;

pub(crate) struct Requests {
    pub name: String,
    namespace: String,
    flags: ClusterFlags,
    sets: Api<Raw<apps::v1::StatefulSet>>,
    claims: Api<Raw<PersistentVolumeClaim>>,
    pods: Api<Raw<Pod>>,
    revisions: Api<Raw<ControllerRevision>>,
}

impl Requests {
    pub(crate) fn new(cluster: &Cluster, name: &str) -> Self {
        Self {
            name: name.into(),
            namespace: cluster.namespace.clone(),
            flags: cluster.flags.clone(),
            sets: cluster.api(),
            claims: cluster.api(),
            pods: cluster.api(),
            revisions: cluster.api(),
        }
    }

    /// With this machine's file of an unfinished run, if it has one. No copy is unpacked.
    pub(crate) async fn look_with_file(
        &self,
        folder: &Folder,
    ) -> Result<(Option<Saved>, Seen), Error> {
        let seen = self.look_at(None).await?;
        for file in folder.unfinished()? {
            let with_it = match seen.set {
                Some(_) => seen.clone(),
                None => self.look_at(Some(&file.manifest)).await?,
            };
            if file.is_of(&with_it) {
                return Ok((Some(file), with_it));
            }
        }
        Ok((None, seen))
    }

    /// `saved` stands in for a set that does not exist.
    pub(crate) async fn look(&self, saved: Option<&Manifest>) -> Result<Seen, Error> {
        let mut seen = self.look_at(saved).await?;
        seen.copies = self.unpack(&seen.holders)?;
        Ok(seen)
    }

    /// Those that are copies of this set, the newest first.
    pub(crate) fn unpack(&self, holders: &[Holder]) -> Result<Vec<(String, SavedSet)>, Error> {
        let mut copies = Vec::new();
        for (count, Holder { name, uid, packed }) in holders.iter().enumerate() {
            let unusable = |why: &dyn Display| {
                let (key, namespace) = (annotation::SAVED_SET, &self.namespace);
                let remove = format!("kubectl annotate pvc {name} -n {namespace} {key}-");
                format!(
                    "the annotation {key} of the PVC {name} cannot be used: {why}. To remove it, run: {}",
                    self.flags.suggest(&remove)
                )
            };
            if count >= MAX_COPIES {
                return Err(unusable(&"resize writes only one, and several PVCs have it").into());
            }
            let copy = SavedSet::unpack(packed).map_err(|why| unusable(&why))?;
            let (set, key) = (copy.manifest.set(), ObjectKey::new(&self.namespace, name));
            let is_member = set.member(&key).is_some();
            if is_member && set.name() != self.name {
                continue;
            } else if !is_member || !copy.manifest.claims().contains(&uid.as_str()) {
                return Err(unusable(&"it was saved for other PVCs, as after a restore").into());
            }
            copies.push((name.clone(), copy));
        }
        copies.sort_by_key(|(_, copy)| Reverse(copy.time));
        Ok(copies)
    }

    async fn look_at(&self, saved: Option<&Manifest>) -> Result<Seen, ApiError> {
        let live = found(self.sets.get(&self.name).await)?.map(|it| Manifest(it.json));
        let claims = list(&self.claims, &ListParams::default()).await?;
        let set = live.as_ref().or(saved).map(Manifest::set);
        let holders = claims.iter().filter_map(|it| self.holder(it, set.as_ref()));
        let holders = holders.collect();
        let Some(set) = set else {
            return Ok(Seen {
                holders,
                ..Seen::default()
            });
        };
        let labels: Vec<_> = set
            .selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let selected = ListParams::default().labels(&labels.join(","));
        let (pods, revisions) = tokio::join!(
            list(&self.pods, &selected),
            list(&self.revisions, &selected)
        );
        let as_claim = |claim: &Value| {
            let ordinal = |name: &str| {
                Some(
                    set.member(&ObjectKey::new(set.key.namespace(), name))?
                        .ordinal,
                )
            };
            dependent(claim, ordinal)
                .filter(|it| it.ordinal.is_some() || it.owners.contains(&set.uid))
        };
        let as_pod = |pod: &Value| {
            dependent(pod, |name| set.ordinal_of_pod(name)).filter(|it| it.ordinal.is_some())
        };
        Ok(Seen {
            set: live,
            last_state: None,
            holders,
            copies: Vec::new(),
            claims: claims.iter().filter_map(as_claim).collect(),
            pods: readable(pods)?.map(|all| all.iter().filter_map(as_pod).collect()),
            revisions: readable(revisions)?.map(|all| revisions_of(&set, &all)),
        })
    }

    fn holder(&self, claim: &Value, set: Option<&StatefulSet>) -> Option<Holder> {
        let fields = &claim["metadata"];
        let packed = fields["annotations"][annotation::SAVED_SET].as_str()?;
        let key = ObjectKey::new(&self.namespace, json::text(&fields["name"]));
        let is_member = match set {
            Some(set) => set.member(&key).is_some(),
            None => Member::possible_sets(&key).any(|it| it == self.name),
        };
        is_member.then(|| Holder {
            name: key.name().into(),
            uid: Uid::new(json::text(&fields["uid"])),
            packed: packed.into(),
        })
    }

    /// Stores the manifest on a claim, or with none, removes it.
    pub(crate) async fn copy_to(
        &self,
        claim: &str,
        manifest: Option<&Manifest>,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let copy = manifest.map(|it| SavedSet {
            time: Timestamp::now().as_second(),
            manifest: it.clone(),
        });
        let value = json!(copy.map(|it| it.pack()));
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {annotation::SAVED_SET: value}}}));
        let stored = self
            .claims
            .patch(claim, &patch_params(dry_run), &patch)
            .await?;
        let is_kept = stored.json["metadata"]["annotations"][annotation::SAVED_SET] == value;
        is_kept.then_some(()).ok_or(ApiError::NotKept)
    }

    /// The set as it was when it went, which may be later than any poll saw it. Without the right to
    /// watch, it is `known`.
    pub(crate) async fn last_state(&self, known: &Manifest) -> Manifest {
        let replay = async {
            let named = WatchParams::default().fields(&format!("metadata.name={}", self.name));
            let params = named.timeout(REPLAY_SECONDS);
            let mut events = pin!(self.sets.watch(&params, known.version()).await?);
            while let Some(event) = events.try_next().await? {
                if let WatchEvent::Deleted(last) = event {
                    return Ok(Some(Manifest(last.json)));
                }
            }
            Ok::<_, ApiError>(None)
        };
        let last = replay.await.ok().flatten();
        last.filter(|last| last.uid() == known.uid())
            .unwrap_or_else(|| known.clone())
    }

    pub(crate) async fn patch(&self, patch: &SetPatch) -> Result<(), Error> {
        self.try_patch(patch).await?;
        self.send_patch(&patch.patch, false).await.map(|_| ())
    }

    pub(crate) async fn try_patch(&self, SetPatch { patch, spec }: &SetPatch) -> Result<(), Error> {
        self.compare("an update of", spec, &self.send_patch(patch, true).await?)
    }

    /// Returns the spec that it leaves.
    async fn send_patch(&self, patch: &Value, dry_run: bool) -> Result<Value, Error> {
        let (params, patch) = (patch_params(dry_run), Patch::Merge(patch));
        Ok(self.sets.patch(&self.name, &params, &patch).await?.json["spec"].take())
    }

    pub(crate) async fn create(&self, manifest: &Manifest) -> Result<(), Error> {
        self.try_create(manifest).await?;
        self.send_create(manifest.0.clone(), false)
            .await
            .map(|_| ())
    }

    /// While the name is taken, a conflict means that everything else has passed.
    pub(crate) async fn try_create(&self, manifest: &Manifest) -> Result<(), Error> {
        let spec = self.send_create(manifest.0.clone(), true).await?;
        self.compare("a new", manifest.spec(), &spec)
    }

    /// Under another name, a dry run shows what admission would make of a set that still exists.
    pub(crate) async fn try_twin(&self, manifest: &Manifest) -> Result<(), Error> {
        let start = self.name[..self.name.floor_char_boundary(40)].trim_end_matches(['.', '-']);
        let name = format!("{start}-{:08x}", fastrand::u32(..));
        let mut twin = manifest.0.clone();
        twin["metadata"]["name"] = name.as_str().into();
        // Admission may copy the set's name into its spec.
        let spec = self.send_create(twin, true).await?.to_string();
        let spec = spec.replace(&name, &self.name).parse().unwrap_or_default();
        self.compare("a new", manifest.spec(), &spec)
    }

    /// Returns the spec that it gets.
    async fn send_create(&self, set: Value, dry_run: bool) -> Result<Value, Error> {
        let params = PostParams {
            dry_run,
            field_manager: Some(FIELD_MANAGER.into()),
        };
        Ok(self.sets.create(&params, &set.into()).await?.json["spec"].take())
    }

    fn compare(&self, what: &str, meant: &Value, got: &Value) -> Result<(), Error> {
        let changed = differences("spec", meant, got);
        let (part, effect) = match &changed[..] {
            [] => return Ok(()),
            _ if changed.iter().any(|it| it.starts_with("spec.template")) => {
                ("pod template", ", which restarts its pods")
            }
            _ => ("spec", ""),
        };
        Err(format!(
            "admission would change the {part} of {what} StatefulSet {}{effect}: {}",
            self.name,
            some_of(&changed)
        )
        .into())
    }

    pub(crate) async fn delete(&self, set: &Manifest, dry_run: bool) -> Result<(), ApiError> {
        let unchanged = Preconditions {
            uid: Some(set.uid().into()),
            resource_version: (!dry_run).then(|| set.version().into()),
        };
        let params = DeleteParams {
            dry_run,
            ..DeleteParams::orphan().preconditions(unchanged)
        };
        self.sets.delete(&self.name, &params).await?;
        Ok(())
    }

    pub(crate) async fn free_claim(
        &self,
        name: &str,
        owner: &Uid,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let owners = json!([{"$patch": "delete", "uid": owner.as_str()}]);
        let patch = Patch::Strategic(json!({"metadata": {"ownerReferences": owners}}));
        found(
            self.claims
                .patch(name, &patch_params(dry_run), &patch)
                .await,
        )
        .map(|_| ())
    }

    pub(crate) async fn reset_status(&self, set: &Manifest) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"resourceVersion": set.version()}, "status": {"observedGeneration": null}});
        self.sets
            .patch_status(&self.name, &patch_params(false), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    pub(crate) async fn delete_revision(&self, name: &str) -> Result<(), ApiError> {
        found(self.revisions.delete(name, &DeleteParams::default()).await).map(|_| ())
    }
}

async fn list<K: Clone + Debug>(
    api: &Api<Raw<K>>,
    params: &ListParams,
) -> Result<Vec<Value>, ApiError> {
    Ok(api
        .list(params)
        .await?
        .into_iter()
        .map(|it| it.json)
        .collect())
}

fn dependent(object: &Value, ordinal: impl Fn(&str) -> Option<u64>) -> Option<Dependent> {
    let fields = &object["metadata"];
    let metadata = Metadata::from_json(fields);
    let name = json::text(&fields["name"]);
    fields["deletionTimestamp"].is_null().then(|| Dependent {
        name: name.into(),
        uid: Uid::new(json::text(&fields["uid"])),
        ordinal: ordinal(name),
        revision: metadata.label("controller-revision-hash").map(String::from),
        owners: metadata.owners.into_iter().map(|owner| owner.uid).collect(),
        spec: object["spec"].clone(),
    })
}

/// Kubernetes names a set's revisions `<set>-<hash>`.
fn revisions_of(set: &StatefulSet, all: &[Value]) -> Vec<Revision> {
    let is_of_set = |it: &Revision| {
        it.name
            .rsplit_once('-')
            .is_some_and(|(name, _)| name == set.name())
    };
    all.iter()
        .map(Revision::from_json)
        .filter(is_of_set)
        .collect()
}
