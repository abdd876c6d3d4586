//! The shipped policy, and the formulas that its peers publish.

use csi_resizer::{
    model::{Claim, ObjectKey, in_tree},
    sizing::{
        Amounts, Metadata, Mount, Mounts, PodSummary, StorageClass, VolumeStats, annotation,
        policy::{ClaimSummary, Clock, ClusterSnapshot, Observations, Progress, Write},
    },
};
use std::collections::BTreeMap;

pub const GIB: f64 = (1_u64 << 30) as f64;

/// What a rule can know in one minute. Sizes are in bytes.
pub struct View<'a> {
    pub minute: usize,
    pub request: f64,
    pub disk: f64,
    /// For each minute up to that of kubelet's newest sample.
    pub samples: &'a [Sample],
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub disk: f64,
    pub file_system: f64,
    pub used: f64,
}

/// Returns a new request.
pub type Rule = Box<dyn FnMut(&View) -> Option<f64>>;

pub const NAMES: [&str; 5] = [
    "Ours",
    "pvc-autoresizer: under 10% free, add 10%",
    "gardener: under 20% free, add 10%",
    "Tuned: under 20% free, add 50%",
    "RDS: under 10% free, add the most of 10Gi, 10% and 7 hours' growth",
];

/// In the order of [`NAMES`].
pub fn all() -> [Rule; 5] {
    let seven_hours = |view: &View| {
        let mut used = view.samples.iter().rev().map(|it| it.used);
        let now = used.next().unwrap_or(0.0);
        7.0 * (now - used.take(60).next_back().unwrap_or(now))
    };
    [
        ours(),
        below(0.1, |view| view.disk * 0.1),
        below(0.2, |view| view.disk * 0.1),
        below(0.2, |view| view.disk * 0.5),
        below(0.1, move |view| {
            seven_hours(view).max(view.disk * 0.1).max(10.0 * GIB)
        }),
    ]
}

fn below(free: f64, step: impl Fn(&View) -> f64 + 'static) -> Rule {
    Box::new(move |view| {
        let sample = view.samples.last().filter(|it| it.disk == view.request)?;
        let is_short = sample.used > sample.file_system * (1.0 - free);
        is_short.then(|| ((view.disk + step(view)) / GIB).ceil() * GIB)
    })
}

/// A claim on EBS, whose only annotation is a ceiling at EBS's largest size.
fn ours() -> Rule {
    let key = ObjectKey::new("benchmark", "data");
    let class = StorageClass {
        provisioner: in_tree::AWS_EBS.into(),
        allows_expansion: true,
        ..StorageClass::default()
    };
    let classes = BTreeMap::from([(ObjectKey::new("", "gp3"), class)]);
    let mut claim = ClaimSummary {
        is_live: true,
        storage_class: Some("gp3".into()),
        annotations: [
            (annotation::MAX_SIZE, "64Ti"),
            (annotation::HANDED_OVER, "true"),
        ]
        .map(|(key, value)| (key.into(), value.into()))
        .into(),
        ..ClaimSummary::of(&Claim::default(), &Metadata::default())
    };
    let pod = PodSummary {
        node: "node".into(),
        mounts: [Mount {
            claim: key.clone(),
            ..Mount::default()
        }]
        .into(),
        ..PodSummary::default()
    };
    let mut pods = Mounts::default();
    pods.set(ObjectKey::new("benchmark", "pod"), Some(pod.clone()));
    let mut memory = Observations::default();
    Box::new(move |view| {
        let now = 60 * view.minute as i64;
        claim.request = view.request as u64;
        claim.capacity = view.disk as u64;
        if view.disk == view.request && claim.progress != Progress::Settled {
            claim.progress = Progress::Settled;
            claim.status_written = Some(now);
        }
        memory.observe(&claim, now);
        let newest = view.samples.last()?;
        let sample = VolumeStats {
            time: 60 * (view.samples.len() as i64 - 1),
            bytes: Amounts {
                total: newest.file_system as u64,
                used: newest.used as u64,
                available: (newest.file_system - newest.used) as u64,
            },
            inodes: None,
        };
        memory.measure(&pod, Ok(sample), now);
        let snapshot = ClusterSnapshot {
            claims: &Default::default(),
            pods: &pods,
            guards: &Default::default(),
            sets: &BTreeMap::new(),
            classes: &classes,
            attributes_classes: &BTreeMap::new(),
            quotas: &BTreeMap::new(),
        };
        let clock = Clock { now, interval: 60 };
        let Write::Edit {
            request,
            annotations: written,
            ..
        } = snapshot.decide(&key, &claim, &memory, clock).write?
        else {
            return None;
        };
        let mut annotations: BTreeMap<_, _> = claim.annotations.iter().cloned().collect();
        let written = written.into_iter();
        annotations.extend(written.map(|(key, value)| (key.into(), value.into())));
        claim.annotations = annotations.into_iter().collect();
        let request = request?.bytes()?;
        claim.progress = Progress::AtController;
        Some(request as f64)
    })
}
