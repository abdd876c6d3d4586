//! The steps against a model of Kubernetes, with crashes and other people's edits between them.

use super::{
    TemplateEdit,
    copy::SavedSet,
    manifest::{Manifest, differences},
    saved::Saved,
    seen::{Dependent, Revision, Seen},
    step::{ReplaceStep, Replacement},
    template::TemplateChange,
};
use crate::model::{
    Uid,
    fixtures::{gib, seeded},
};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::collections::VecDeque;
use testbed::objects::merge;

/// What the API server holds, and what its controllers do about it. It knows nothing of our steps.
#[derive(Debug, Default)]
struct Kubernetes {
    set: Option<Value>,
    last_state: Option<Value>,
    pods: Vec<Dependent>,
    claims: Vec<Dependent>,
    revisions: Vec<Revision>,
    /// The controller sees the oldest of these states of the revisions.
    revision_cache: VecDeque<Vec<Revision>>,
    uids: u32,
    deletions: Vec<String>,
    copies: Vec<(String, SavedSet)>,
}

impl Kubernetes {
    fn running(when_deleted: &str, is_from_1_33: bool) -> Self {
        let mut kubernetes = Self::default();
        let template = json!({"metadata": {"labels": {"app": "db"}}});
        if is_from_1_33 {
            let mut template = template.clone();
            template["metadata"]["creationTimestamp"] = Value::Null;
            kubernetes.revisions.push(Revision {
                name: "db-old".into(),
                number: 1,
                owner: None,
                template,
            });
        }
        kubernetes
            .revision_cache
            .push_back(kubernetes.revisions.clone());
        kubernetes.create(json!({
            "metadata": {"name": "db", "namespace": "ns"},
            "spec": {
                "replicas": 3, "template": template,
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
                "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted, "whenScaled": "Delete"},
                "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}],
            },
        }));
        kubernetes.sync();
        kubernetes.revision_cache = [kubernetes.revisions.clone()].into();
        kubernetes
    }

    fn uid(&mut self) -> Uid {
        self.uids += 1;
        Uid::new(self.uids.to_string())
    }

    fn create(&mut self, mut set: Value) {
        merge(
            &mut set,
            &json!({"metadata": {"uid": self.uid().as_str(), "generation": 1}, "status": null}),
        );
        self.set = Some(set);
    }

    fn patch(&mut self, patch: &Value) {
        let Some(set) = &mut self.set else { return };
        merge(set, patch);
        if patch.get("spec").is_some() {
            set["metadata"]["generation"] =
                (set["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
    }

    /// One round of the garbage collector or the StatefulSet controller.
    fn sync(&mut self) {
        let Some(set) = self.set.clone() else { return };
        let uid = Uid::new(set["metadata"]["uid"].as_str().unwrap());
        if Manifest(set.clone()).is_being_deleted() {
            // At worst, the collector's cache lacks every claim's owner.
            self.deletions.extend(
                self.claims
                    .extract_if(.., |it| it.owners.contains(&uid))
                    .map(|it| it.name),
            );
            self.pods.iter_mut().for_each(|pod| pod.owners.clear());
            self.revisions
                .iter_mut()
                .for_each(|revision| revision.owner = None);
            self.revision_cache.push_back(self.revisions.clone());
            self.last_state = self.set.take();
            return;
        }
        let spec = &set["spec"];
        let revision = self.choose_revision(&uid, &spec["template"]);
        let replicas = spec["replicas"].as_u64().unwrap();
        let partition = spec["updateStrategy"]["rollingUpdate"]["partition"]
            .as_u64()
            .unwrap();
        let goes = |pod: &mut Dependent| {
            pod.ordinal >= Some(replicas)
                || (pod.ordinal >= Some(partition) && pod.revision.as_ref() != Some(&revision))
        };
        self.deletions
            .extend(self.pods.extract_if(.., goes).map(|it| it.name));
        for ordinal in 0..replicas {
            let new = Dependent {
                ordinal: Some(ordinal),
                uid: self.uid(),
                ..Dependent::default()
            };
            if !self.pods.iter().any(|it| it.ordinal == new.ordinal) {
                self.pods.push(Dependent {
                    name: format!("db-{ordinal}"),
                    revision: Some(revision.clone()),
                    ..new.clone()
                });
            }
            if !self.claims.iter().any(|it| it.ordinal == new.ordinal) {
                self.claims.push(Dependent {
                    name: format!("data-db-{ordinal}"),
                    ..new
                });
            }
        }
        self.pods
            .iter_mut()
            .for_each(|pod| pod.owners = vec![uid.clone()]);
        if spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
            self.claims
                .iter_mut()
                .for_each(|claim| claim.owners = vec![uid.clone()]);
        }
        self.patch(&json!({"status": {
            "observedGeneration": set["metadata"]["generation"], "updateRevision": revision, "currentRevision": revision,
            "replicas": replicas, "updatedReplicas": replicas,
        }}));
    }

    fn choose_revision(&mut self, set: &Uid, template: &Value) -> String {
        let is_ours = |it: &&Revision| it.owner.as_ref().is_none_or(|owner| owner == set);
        let visible: Vec<_> = self.revision_cache[0]
            .iter()
            .filter(is_ours)
            .cloned()
            .collect();
        for revision in &mut self.revisions {
            if visible.iter().any(|it| it.name == revision.name) {
                revision.owner = Some(set.clone());
            }
        }
        let same_bytes = visible.iter().find(|it| it.template == *template);
        let name = same_bytes
            .or(visible.last())
            .map_or("db-new".into(), |it| it.name.clone());
        if visible.is_empty() && !self.revisions.iter().any(|it| it.name == name) {
            self.revisions.push(Revision {
                name: name.clone(),
                number: 1,
                owner: Some(set.clone()),
                template: template.clone(),
            });
        }
        self.revision_cache.push_back(self.revisions.clone());
        name
    }

    fn seen(&self, has_seen_the_set: bool) -> Seen {
        Seen {
            set: self.set.clone().map(Manifest),
            last_state: self
                .last_state
                .clone()
                .filter(|_| has_seen_the_set)
                .map(Manifest),
            claims: self.claims.clone(),
            pods: Some(self.pods.clone()),
            revisions: Some(self.revisions.clone()),
            holders: Vec::new(),
            copies: self.copies.clone(),
        }
    }

    fn serve(&mut self, step: &ReplaceStep) {
        match step {
            ReplaceStep::HoldClaims(it)
            | ReplaceStep::BumpPartition(it)
            | ReplaceStep::RestoreStrategy(it)
            | ReplaceStep::RestoreManagers(it) => self.patch(&it.patch),
            ReplaceStep::FreeClaims(..) => self
                .claims
                .iter_mut()
                .for_each(|claim| claim.owners.clear()),
            ReplaceStep::Delete(_) => {
                self.patch(&json!({"metadata": {"deletionTimestamp": "now"}}))
            }
            ReplaceStep::Copy(claim, manifest) => {
                let manifest = manifest.clone();
                self.copies = vec![(claim.clone(), SavedSet { time: 0, manifest })];
            }
            ReplaceStep::RemoveCopy(_) => self.copies.clear(),
            ReplaceStep::Create(manifest) => self.create(manifest.0.clone()),
            ReplaceStep::DeleteRevision(name) => {
                self.revisions.retain(|it| it.name != *name);
                self.revision_cache.push_back(self.revisions.clone());
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Event {
    ReplaceStep,
    /// The step lands, and the process dies before it hears so.
    CrashInStep,
    Crash,
    /// The process dies, and the next run is on another machine.
    LoseMachine,
    Sync,
    CacheMoves,
    ScaleUp,
    /// Another run deletes the set, and keeps its manifest elsewhere.
    AnotherRunDeletes,
}

fn edit() -> TemplateEdit {
    TemplateEdit(vec![TemplateChange {
        template: "data".into(),
        size: Some(gib(2)),
        class: None,
    }])
}

/// Returns the last step, or the refusal. `file` is the saved manifest.
fn play(kubernetes: &mut Kubernetes, events: &[Event]) -> Result<ReplaceStep, String> {
    use Event::*;
    let mut file = None;
    let mut run = Replacement::new(edit(), None, kubernetes.seen(false));
    let calm = [ReplaceStep, Sync, CacheMoves, CacheMoves, CacheMoves]
        .into_iter()
        .cycle()
        .take(600);
    for event in events.iter().copied().chain(calm) {
        match event {
            ReplaceStep | CrashInStep => {
                let seen = kubernetes.seen(run.before.set.is_some());
                let step = run.next(&seen).map_err(|halt| halt.to_string())?;
                kubernetes.serve(&step);
                run.took(&step, &seen);
                file.clone_from(&run.saved);
                if matches!(
                    step,
                    super::step::ReplaceStep::Finish(_) | super::step::ReplaceStep::Done
                ) {
                    return Ok(step);
                }
            }
            Sync => kubernetes.sync(),
            CacheMoves if kubernetes.revision_cache.len() > 1 => {
                kubernetes.revision_cache.pop_front();
            }
            ScaleUp => {
                let replicas = kubernetes
                    .set
                    .as_ref()
                    .map_or(0, |set| set["spec"]["replicas"].as_u64().unwrap());
                kubernetes.patch(&json!({"spec": {"replicas": replicas + 1}}));
            }
            AnotherRunDeletes
                if file.is_some()
                    && !kubernetes.copies.is_empty()
                    && kubernetes
                        .set
                        .as_ref()
                        .is_some_and(|it| it["metadata"]["uid"] == "1") =>
            {
                kubernetes
                    .claims
                    .iter_mut()
                    .for_each(|claim| claim.owners.clear());
                kubernetes.patch(&json!({"metadata": {"deletionTimestamp": "now"}}));
                kubernetes.sync();
                run = Replacement::new(edit(), file.clone(), kubernetes.seen(false));
            }
            LoseMachine => file = (kubernetes.copies.first()).map(|it| it.1.manifest.clone()),
            Crash | CacheMoves | AnotherRunDeletes => {}
        }
        if matches!(event, Crash | CrashInStep | LoseMachine) {
            run = Replacement::new(edit(), file.clone(), kubernetes.seen(false));
        }
    }
    Err("it never ends".into())
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        12 => Just(Event::ReplaceStep),
        8 => Just(Event::Sync),
        5 => Just(Event::CacheMoves),
        2 => Just(Event::CrashInStep),
        2 => Just(Event::Crash),
        2 => Just(Event::LoseMachine),
        2 => Just(Event::ScaleUp),
        1 => Just(Event::AnotherRunDeletes),
    ];
    prop::collection::vec(event, 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: seeded().cases * 4, ..seeded() })]

    #[test]
    fn no_pod_and_no_claim_is_lost_whatever_comes_between_the_steps(
        events in events(),
        when_deleted in "Delete|Retain",
        is_from_1_33 in any::<bool>(),
    ) {
        let mut kubernetes = Kubernetes::running(&when_deleted, is_from_1_33);
        let mut meant = kubernetes.set.clone().unwrap()["spec"].take();
        let ending = play(&mut kubernetes, &events);
        // The controller's cache has yet to catch up, and must find nothing to roll when it does.
        for _ in 1..kubernetes.revision_cache.len() {
            kubernetes.revision_cache.pop_front();
            kubernetes.sync();
        }
        let lost: Vec<_> = kubernetes.deletions.iter().filter(|name| name.starts_with("data") || ["db-0", "db-1", "db-2"].contains(&name.as_str())).collect();
        prop_assert!(lost.is_empty(), "{:?}", lost);
        match ending {
            Err(why) => prop_assert!(why.contains("could delete") && kubernetes.set.is_none(), "{}", why),
            Ok(step) => {
                let set = kubernetes.set.unwrap();
                edit().apply(&mut meant);
                meant["replicas"] = set["spec"]["replicas"].clone();
                prop_assert_eq!(&set["spec"], &meant, "{:?}", step);
                prop_assert!(!set["metadata"]["annotations"].to_string().contains("csi-resizer"));
                prop_assert_eq!(kubernetes.copies, []);
            }
        }
    }
}

#[test]
fn the_model_restarts_the_pods_of_an_old_set_that_is_created_unguarded() {
    let mut kubernetes = Kubernetes::running("Retain", true);
    let set = kubernetes.set.clone().unwrap();
    kubernetes.serve(&ReplaceStep::Delete(Manifest(set.clone())));
    kubernetes.sync();
    kubernetes.create(set);
    kubernetes.sync();
    assert_eq!(kubernetes.deletions, ["db-0", "db-1", "db-2"]);
}

#[test]
fn a_pod_that_is_replaced_meanwhile_is_reported() {
    let mut kubernetes = Kubernetes::running("Retain", false);
    let before = kubernetes.seen(false);
    kubernetes.pods[1].uid = Uid::new("another");
    let losses = before.losses(&kubernetes.seen(false), before.set.as_ref().unwrap());
    assert_eq!(losses, ["pod db-1 was replaced or deleted"]);
}

#[test]
fn a_rollout_is_refused_with_advice_that_can_end_it() {
    for (strategy, advice) in [
        (json!({"type": "RollingUpdate"}), Some("Let it finish")),
        (
            json!({"rollingUpdate": {"partition": 2}}),
            Some("lower that to 0"),
        ),
        (json!({"type": "OnDelete"}), None),
        (json!({"type": "Recreate"}), Some("does not know")),
    ] {
        let set = Manifest(
            json!({"spec": {"replicas": 3, "updateStrategy": strategy}, "status": {"replicas": 3, "updatedReplicas": 1}}),
        );
        let refusal = set.refusal();
        assert_eq!(refusal.is_some(), advice.is_some());
        assert!(
            refusal
                .unwrap_or_default()
                .contains(advice.unwrap_or_default())
        );
    }
}

#[test]
fn every_difference_between_two_specs_is_named_and_a_null_is_none() {
    let meant = json!({"replicas": 3, "a": {"b": null, "c": [1, 2]}});
    let got = json!({"replicas": 1, "a": {"c": [1, 3]}, "new": {"field": true}});
    assert_eq!(
        differences("spec", &meant, &got),
        ["spec.a.c[1]", "spec.new.field", "spec.replicas"]
    );
}

#[test]
fn a_manifest_of_version_0_2_is_not_taken_for_a_set_that_is_older_than_it() {
    let saved = Saved {
        path: "db.json".into(),
        manifest: Manifest(json!({"metadata": {"uid": "1"}})),
        written: "2026-01-02T00:00:00Z".parse().unwrap(),
    };
    for (uid, created, is_ours) in [("1", "01", true), ("2", "03", true), ("2", "01", false)] {
        let metadata =
            json!({"uid": uid, "creationTimestamp": format!("2026-01-{created}T00:00:00Z")});
        let seen = Seen {
            set: Some(Manifest(json!({"metadata": metadata}))),
            ..Seen::default()
        };
        assert_eq!(saved.is_of(&seen), is_ours, "{uid} {created}");
    }
}
