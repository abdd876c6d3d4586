//! Turns facts into reports, by the controller's own decision code. It reads nothing.

use super::{
    advice::{self, Situation},
    leadership,
    report::{Advice, Report, State},
    warnings::Warnings,
};
use crate::{
    ctl::{cluster::ClusterFlags, gather::Facts, terminal::Tone},
    k8s::election::Leadership,
    model::{
        AttributesClass, AttributesClasses, Cause, Claim, ClaimRef, Disk, ModifyState, ObjectKey,
        Operation, Uid, Usage, Version, Volume, text,
    },
    sidecar::plan::{Assessment, Placement, Rules, Stage, View},
    sizing::{Member, PodSummary},
};
use std::time::Instant;

/// In seconds.
const CONDITION_LAG: i64 = 2;

pub(crate) struct Judge<'a> {
    facts: &'a Facts,
    rules: &'a Rules,
    flags: &'a ClusterFlags,
    classes: Option<AttributesClasses>,
    warnings: Option<Warnings<'a>>,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(facts: &'a Facts, rules: &'a Rules, flags: &'a ClusterFlags) -> Self {
        Self {
            facts,
            rules,
            flags,
            classes: facts.attribute_classes(),
            warnings: facts.warnings.get().map(|all| Warnings::new(all.values())),
        }
    }

    pub(crate) fn user_of(&self, claim: &Claim) -> Option<(&'a ObjectKey, &'a PodSummary)> {
        self.facts.pods.objects.of(&claim.key).next()
    }

    /// At least one report: if nothing is unfinished, one that says so.
    pub(crate) fn explain(&self, claim: &Claim) -> Vec<Report> {
        let reports = self.unfinished(claim);
        if !reports.is_empty() {
            return reports;
        }
        let class = claim.storage_class.as_ref();
        let (state, advice) = match (class, class.and_then(|name| self.facts.storage_class(name))) {
            _ if !claim.bound => (State::Unbound, advice::unbound(claim)),
            (None, _) => (State::NotExpandable, advice::classless()),
            (Some(name), Some(None)) => (State::NotExpandable, advice::storage_class_missing(name)),
            (Some(name), Some(Some(class))) if !class.allows_expansion => {
                (State::NotExpandable, advice::expansion_forbidden(name))
            }
            (Some(_), _) => (
                State::Done,
                self.larger_template(claim).unwrap_or_else(advice::done),
            ),
        };
        vec![self.plain(claim, Operation::Expand, state, advice)]
    }

    /// A report of a state that is no [`Stage`].
    pub(crate) fn plain(
        &self,
        claim: &Claim,
        operation: Operation,
        state: State,
        advice: Advice,
    ) -> Report {
        let volume = self.facts.volume_of(claim).flatten();
        Report::new(claim, volume, operation, state, advice.shown(self.flags))
    }

    fn larger_template(&self, claim: &Claim) -> Option<Advice> {
        let mut members =
            Member::by_name(&claim.key, |it| self.facts.sets.objects.get(it)).into_iter();
        let member =
            members.find(|it| !it.is_scaled_down() && it.template.request > claim.request)?;
        Some(advice::template_is_larger(claim, member))
    }

    /// A report for each operation that has work left.
    pub(crate) fn unfinished(&self, claim: &Claim) -> Vec<Report> {
        if claim.is_settled() {
            return Vec::new();
        }
        let volume = match self.facts.volume_of(claim) {
            Some(Some(volume)) if volume.is_bound_to(claim) => volume,
            Some(other) => {
                let unserved = |operation| self.unserved(claim, other, operation);
                return Operation::BOTH.into_iter().filter_map(unserved).collect();
            }
            None => &assumed_volume(claim),
        };
        // An assumed volume's driver is unknown, so no real class could match it.
        let classes = self.classes.as_ref().filter(|_| !volume.driver.is_empty());
        // The resizer says so on the claim when it waits for pods. Otherwise no pod is to blame.
        let is_told_of_pods = |warnings: &Warnings| {
            warnings
                .of_resizer(claim, Operation::Expand, 0)
                .iter()
                .any(|it| Cause::of(None, &it.message) == Cause::InUse)
        };
        let wait_for_pods = self.warnings.as_ref().is_some_and(is_told_of_pods);
        let view = View {
            rules: &Rules {
                wait_for_pods,
                ..self.rules.clone()
            },
            claim,
            volume,
            classes: match classes {
                Some(classes) => classes,
                None => &assumed_classes(claim, volume),
            },
            usage: match self.user_of(claim) {
                Some((pod, _)) => Usage::ByPod(pod.name().into()),
                None if self.facts.pods.get().is_some() => Usage::Free,
                None => Usage::Unknown,
            },
            placement: Placement::Here,
            owes_node_step: false,
            now: Instant::now(),
        };
        let report = |operation| match operation {
            Operation::Expand if !volume.serves(claim, operation) => {
                self.unserved(claim, Some(volume), operation)
            }
            _ => Some(self.report(&view, operation, Assessment::of(operation, &view)?)),
        };
        Operation::BOTH.into_iter().filter_map(report).collect()
    }

    /// For an operation that no resizer will take up, if the claim asks for it.
    fn unserved(
        &self,
        claim: &Claim,
        volume: Option<&Volume>,
        operation: Operation,
    ) -> Option<Report> {
        let is_wanted = match operation {
            Operation::Expand => claim.request > claim.resize.capacity,
            Operation::Modify => claim.awaits_class(),
        };
        let advice = advice::unserved(claim, volume).shown(self.flags);
        let state = State::Unfinished(Stage::Blocked);
        is_wanted.then(|| Report {
            tone: Tone::Bad,
            ..Report::new(claim, None, operation, state, advice)
        })
    }

    fn report(&self, view: &View, operation: Operation, mut assessment: Assessment) -> Report {
        let View { claim, volume, .. } = view;
        let facts = self.facts;
        let since = assessment.since.unwrap_or(0);
        let at_node = matches!(assessment.stage, Stage::NodePending | Stage::NodeFailing);
        // The Warning about a failure is made a moment before the condition is.
        let lag = if assessment.cause.is_some() {
            CONDITION_LAG
        } else {
            0
        };
        let warnings = match &self.warnings {
            Some(all) if at_node => all.of_kubelet(claim, since),
            Some(all) => all.of_resizer(claim, operation, since - lag),
            None => Vec::new(),
        };
        match warnings.last().filter(|latest| latest.last >= since) {
            Some(latest) if at_node => assessment.kubelet_failed(latest.message.clone()),
            Some(latest) => assessment.warned(operation, claim, latest.message.clone()),
            None => {}
        }
        let hopeless = match assessment.stage {
            Stage::Infeasible | Stage::Unsupported => true,
            Stage::NodeInfeasible => claim.resize.allocated == Some(claim.request),
            _ => false,
        };
        let user = self.user_of(claim).map(|(_, pod)| pod);
        let owner = user
            .and_then(|pod| pod.owner.as_deref())
            .filter(|it| it.kind == "StatefulSet");
        let leases = facts.leases.get().filter(|_| !volume.driver.is_empty());
        let advice = advice::unfinished(&Situation {
            view,
            operation,
            assessment: &assessment,
            leadership: &leases.map_or(Leadership::Unknown, |it| {
                Leadership::find(it, &volume.driver, volume.affinity.is_some(), facts.now)
            }),
            resizer: leases.and_then(|it| {
                leadership::resizer_container(it, &facts.controller_pods, &volume.driver)
            }),
            user,
            set: owner.and_then(|it| {
                facts
                    .sets
                    .objects
                    .get(&ObjectKey::new(claim.key.namespace(), &it.name))
            }),
            unscheduled: facts
                .pods
                .objects
                .naming(&claim.key)
                .next()
                .filter(|_| user.is_none()),
            sees_events: self.warnings.is_some(),
            now: facts.now,
        });
        let is_failing = assessment.message.is_some()
            && !matches!(assessment.stage, Stage::InProgress | Stage::NodePending);
        let state = State::Unfinished(assessment.stage);
        let ago = |time: i64| facts.now.saturating_sub(time).max(0);
        let failures = if is_failing { &warnings[..] } else { &[] };
        Report {
            age_seconds: assessment.since.map(ago),
            cause: assessment.certain_cause().map(Cause::name),
            message: assessment
                .message
                .filter(|_| is_failing)
                .map(|message| text::printable(&message)),
            failures: failures
                .iter()
                .fold(0, |sum, warning| sum.saturating_add(warning.count)),
            last_failure_seconds: failures.last().map(|warning| ago(warning.last)),
            unread: facts.unread(),
            tone: if is_failing { Tone::Bad } else { Tone::Waiting },
            hopeless,
            ..Report::new(
                claim,
                Some(volume),
                operation,
                state,
                advice.shown(self.flags),
            )
        }
    }
}

/// For a user who may not list classes, the claim itself tells whether its class was found.
fn assumed_classes(claim: &Claim, volume: &Volume) -> AttributesClasses {
    let is_missing = claim
        .modify
        .underway
        .as_ref()
        .is_some_and(|it| it.state == ModifyState::Pending);
    let class = |name: &str| AttributesClass {
        name: name.into(),
        driver: volume.driver.to_string(),
        ..AttributesClass::default()
    };
    claim
        .named_classes()
        .filter(|_| !is_missing)
        .map(class)
        .collect()
}

/// For a volume that cannot be read: the one that the claim's status implies, of an unknown driver.
fn assumed_volume(claim: &Claim) -> Volume {
    let status = &claim.resize;
    Volume {
        name: claim.volume.as_str().into(),
        uid: Uid::default(),
        version: Version::default(),
        driver: "".into(),
        in_tree: false,
        capacity: if claim.awaits_node() {
            status.allocated.unwrap_or(claim.request)
        } else {
            status.capacity
        },
        claim: Some(ClaimRef {
            key: claim.key.clone(),
            uid: claim.uid.clone(),
        }),
        disk: Ok(Disk::default()),
        pre_resize: false,
        class: None,
        modify_secret: None,
        affinity: None,
    }
}

impl Claim {
    /// Whether it requests a class that it does not have yet. That may lift a refusal to expand it.
    pub(crate) fn awaits_class(&self) -> bool {
        self.attributes_class.is_some() && self.attributes_class != self.modify.current
    }
}
