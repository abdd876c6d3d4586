//! One claim of a StatefulSet, on EBS, to which each test does something.

mod annotations;
mod crash_loop;
mod evidence;
mod guard;
mod limits;
mod sizing;
mod untrusted;

use super::*;
use crate::{
    model::{
        AttributesClass, Fingerprint, ObjectKey,
        fixtures::{gib, pair},
        in_tree,
    },
    sizing::{
        Amounts, FieldManager, Metadata, Mount, Mounts, PodSummary, Quota, StatefulSet, StatsError,
        StorageClass, VolumeStats, guard::Guard,
    },
};
use serde_json::{Value, json};

struct Scene {
    claim: ClaimSummary,
    siblings: ClaimIndex,
    set: StatefulSet,
    class: StorageClass,
    attributes_class: Option<AttributesClass>,
    quota: Option<Quota>,
    pod: PodSummary,
    seen: Observations,
    guard: Option<Guard>,
    now: i64,
}

fn summary(name: &str, size: i64, metadata: &Value) -> ClaimSummary {
    let (mut claim, _) = pair(name, size);
    claim.storage_class = Some("gp3".into());
    let mut metadata = Metadata::from_json(metadata);
    metadata.field_managers.push(FieldManager {
        name: "kube-controller-manager".into(),
        fields: json!({"f:spec": {"f:accessModes": {}}}).to_string(),
        ..FieldManager::default()
    });
    metadata.labels.insert("app".into(), "db".into());
    ClaimSummary::of(&claim, &metadata)
}

fn annotate(metadata: &mut Metadata, name: &str, value: &str) {
    let key = format!("csi-resizer/{name}");
    metadata.annotations.insert(key, value.into());
}

impl Scene {
    /// It is 10:00 UTC, and the claim has 100Gi.
    fn unenrolled() -> Self {
        let templates = ["data", "wal"].map(|name| {
            json!({"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}})
        });
        let spec =
            json!({"selector": {"matchLabels": {"app": "db"}}, "volumeClaimTemplates": templates});
        let set =
            json!({"metadata": {"namespace": "ns", "name": "db", "uid": "set"}, "spec": spec});
        Self {
            claim: summary("data-db-0", 100, &Value::Null),
            siblings: ClaimIndex::default(),
            set: StatefulSet::from_json(&set),
            class: StorageClass {
                provisioner: in_tree::AWS_EBS.into(),
                allows_expansion: true,
                ..StorageClass::default()
            },
            attributes_class: None,
            quota: None,
            pod: PodSummary {
                id: Fingerprint::of("pod"),
                node: "node".into(),
                running_since: Some(0),
                mounts: [Mount {
                    claim: ObjectKey::new("ns", "data-db-0"),
                    ..Mount::default()
                }]
                .into(),
                ..PodSummary::default()
            },
            seen: Observations::default(),
            guard: Some(Guard::Absent),
            now: 1000 * DAY + 10 * HOUR,
        }
    }

    fn new() -> Self {
        let mut scene = Self::unenrolled();
        annotate(&mut scene.class.metadata, "max-size", "10Ti");
        scene
    }

    /// It has been measured once, with this many GiB used.
    fn using(used: f64) -> Self {
        let mut scene = Self::new();
        scene.measure(used);
        scene
    }

    fn annotate(&mut self, name: &str, value: &str) {
        self.store(&format!("csi-resizer/{name}"), value);
    }

    fn store(&mut self, key: &str, value: &str) {
        let mut all = self.claim.annotations.to_vec();
        all.retain(|(known, _)| **known != *key);
        all.push((key.into(), value.into()));
        self.claim.annotations = all.into();
    }

    /// The file system has the whole disk.
    fn sample(&self, used: f64) -> VolumeStats {
        let total = self.claim.capacity;
        let used = ((used * GIB as f64) as u64).min(total);
        VolumeStats {
            time: self.now,
            bytes: Amounts {
                total,
                used,
                available: total - used,
            },
            inodes: None,
        }
    }

    fn measure(&mut self, used: f64) {
        self.measure_with(used, |_| {});
    }

    fn measure_with(&mut self, used: f64, change: impl FnOnce(&mut VolumeStats)) {
        self.now += 1;
        let mut sample = self.sample(used);
        change(&mut sample);
        self.read(Ok(sample));
    }

    fn read(&mut self, reading: Reading) {
        self.seen.measure(&self.pod, reading, self.now);
    }

    /// Steadily, for the last forty minutes.
    fn fill(&mut self, used: f64, hourly: f64) {
        self.restart();
        for ago in (0..=20).rev() {
            self.now += 2 * MINUTE - 1;
            self.measure((used - hourly * f64::from(ago) / 30.0).max(0.0));
        }
    }

    /// Takes a sample each minute, and makes every write. `wanted` is the GiB that the workload would hold in
    /// each minute. Returns the steps.
    fn run(&mut self, minutes: u32, wanted: impl Fn(f64) -> f64) -> Vec<String> {
        self.run_with(minutes, wanted, |_| {})
    }

    fn run_with(
        &mut self,
        minutes: u32,
        wanted: impl Fn(f64) -> f64,
        change: impl Fn(&mut VolumeStats),
    ) -> Vec<String> {
        let mut steps = Vec::new();
        for minute in 0..minutes {
            if self.claim.progress == Progress::Settled {
                self.now += MINUTE - 1;
                self.measure_with(wanted(minute.into()), &change);
            } else {
                self.finish();
            }
            if self.decision().write.is_some() {
                steps.extend(
                    matches!(self.decision().verdict, Verdict::Grow(_)).then(|| self.outcome()),
                );
                self.write();
            }
        }
        steps
    }

    fn resize(&mut self, size: i64) {
        (self.claim.request, self.claim.capacity) = (bytes(gib(size)), bytes(gib(size)));
    }

    fn decision(&self) -> Decision {
        let class = ObjectKey::new("", "gp3");
        let quotas = self.quota.clone().map(|it| (ObjectKey::new("ns", "q"), it));
        let mut pods = Mounts::default();
        pods.set(ObjectKey::new("ns", "db-0"), Some(self.pod.clone()));
        let snapshot = ClusterSnapshot {
            claims: &self.siblings,
            sets: &[(self.set.key.clone(), self.set.clone())].into(),
            classes: &[(class, self.class.clone())].into(),
            attributes_classes: &self
                .attributes_class
                .iter()
                .map(|it| (ObjectKey::new("", &it.name), it.clone()))
                .collect(),
            quotas: &quotas.into_iter().collect(),
            pods: &pods,
            guards: &self.guard.map(|it| ("ns".into(), it)).into_iter().collect(),
        };
        let clock = Clock {
            now: self.now,
            interval: MINUTE,
        };
        let key = ObjectKey::new("ns", "data-db-0");
        snapshot.decide(&key, &self.claim, &self.seen, clock)
    }

    /// The new request, or else the state.
    fn outcome(&self) -> String {
        let decision = self.decision();
        match decision.write {
            Some(Write::Edit {
                request: Some(request),
                ..
            }) => request.to_string(),
            _ => decision.verdict.as_str().into(),
        }
    }

    fn message(&self) -> String {
        self.decision().verdict.message(self.now).unwrap()
    }

    /// Makes the decision's write.
    fn write(&mut self) {
        let Some(Write::Edit {
            request,
            annotations,
            ..
        }) = self.decision().write
        else {
            panic!("{:?}", self.decision());
        };
        for (key, value) in annotations {
            self.store(key, &value);
        }
        if let Some(request) = request {
            self.claim.request = bytes(request);
            self.claim.progress = Progress::AtController;
            self.claim.changed = self.now.try_into().ok();
        }
    }

    /// The resizer and kubelet finish, a minute later.
    fn finish(&mut self) {
        self.now += MINUTE;
        self.claim.capacity = self.claim.request;
        self.claim.progress = Progress::Settled;
        self.claim.was_changed = true;
        self.claim.status_written = Some(self.now);
        self.seen.observe(&self.claim, self.now);
    }

    fn step(&mut self) {
        self.write();
        self.finish();
    }

    fn restart(&mut self) {
        self.seen = Observations::default();
        self.seen.observe(&self.claim, self.now);
    }

    fn leave_in_quota(&mut self, left: i64) {
        let storage = |size| [("requests.storage".to_owned(), gib(size))].into();
        self.quota = Some(Quota {
            name: "team".into(),
            scopes: Vec::new(),
            hard: storage(500 + left),
            used: storage(500),
        });
    }
}
