//! Gathers what there is to know about a claim, and has the controller's own decision code judge it.
//!
//! Only the claim must be readable. Anything else that this user may not read makes the answer less exact.

use super::{
    Cluster,
    advice::{self, Facts},
    leadership::{self, Leadership},
    report::{Report, State},
    terminal::Tone,
};
use crate::{
    cluster::{ApiError, Client, classes, pods, watch},
    decide::{Operation, Placement, Rules, Stage, Standing, Usage, View},
    model::{
        Claim, ClaimRef, Class, Classes, ConditionKind, Disk, ModifyState, ResizeState, Uid, Version, Volume, text,
    },
};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Event, storage::v1::StorageClass},
    jiff::Timestamp,
};
use kube::api::{Api, ListParams};
use std::{collections::HashMap, time::Instant};
use tokio::sync::OnceCell;

/// Reads each list at most once, and only if a claim needs it.
pub struct Survey<'a> {
    client: &'a Client,
    kubectl: &'a str,
    namespace: Option<&'a str>,
    classes: OnceCell<Option<Classes>>,
    leases: OnceCell<Option<Vec<Lease>>>,
    warnings: OnceCell<Vec<Event>>,
    pods: HashMap<String, Option<pods::PodIndex>>,
}

impl<'a> Survey<'a> {
    pub fn new(Cluster { client, kubectl }: &'a Cluster, namespace: Option<&'a str>) -> Self {
        let (classes, leases, warnings, pods) = Default::default();
        Self { client, kubectl, namespace, classes, leases, warnings, pods }
    }

    pub async fn all(&mut self) -> Result<Vec<Report>, ApiError> {
        let (mut claims, mut reports) = (Vec::new(), Vec::new());
        watch::list(self.client, self.namespace, |claim: Claim| claims.extend((!claim.is_settled()).then_some(claim)))
            .await?;
        for claim in &claims {
            reports.extend(self.unfinished(claim).await?);
        }
        Ok(reports)
    }

    /// At least one report: if nothing is unfinished, one that says so.
    pub async fn explain(&mut self, claim: &Claim) -> Result<Vec<Report>, ApiError> {
        let reports = self.unfinished(claim).await?;
        if !reports.is_empty() {
            return Ok(reports);
        }
        let (state, advice) = match &claim.storage_class {
            _ if !claim.bound => (State::Unbound, advice::unbound(claim)),
            None => (State::NotExpandable, advice::classless()),
            Some(class) => match Api::<StorageClass>::all(self.client.throttled()).get_opt(class).await {
                Ok(None) => (State::NotExpandable, advice::storage_class_missing(class)),
                Ok(Some(found)) if found.allow_volume_expansion != Some(true) => {
                    (State::NotExpandable, advice::expansion_forbidden(class))
                }
                Ok(Some(_)) | Err(_) => (State::Done, advice::done()),
            },
        };
        Ok(vec![Report::new(claim, None, Operation::Expand, state, advice.shown(self.kubectl))])
    }

    pub async fn unfinished(&mut self, claim: &Claim) -> Result<Vec<Report>, ApiError> {
        if claim.is_settled() {
            return Ok(Vec::new());
        }
        let volume = match self.client.volume(&claim.volume).await {
            Ok(Some(volume)) if volume.serves(claim) => volume,
            Ok(other) => return Ok(self.unserved(claim, other.as_ref())),
            Err(ApiError::Malformed(_) | ApiError::Status { code: 403, .. }) => assumed_volume(claim),
            Err(error) => return Err(error),
        };
        let (rules, usage, classes) = (Rules::default(), self.usage(claim).await, self.classes(claim).await);
        let view = View {
            rules: &rules,
            claim,
            volume: &volume,
            classes: &classes,
            usage,
            placement: Placement::Here,
            now: Instant::now(),
        };
        let mut reports = Vec::new();
        for operation in Operation::BOTH {
            if let Some(standing) = Standing::of(operation, &view) {
                reports.push(self.describe(&view, operation, standing).await);
            }
        }
        Ok(reports)
    }

    /// For a claim whose volume no resizer will act on.
    fn unserved(&self, claim: &Claim, volume: Option<&Volume>) -> Vec<Report> {
        let wanted = |operation: &Operation| match operation {
            Operation::Expand => claim.request > claim.resize.capacity,
            Operation::Modify => claim.class.is_some() && claim.class != claim.modify.current,
        };
        let advice = advice::unserved(claim, volume).shown(self.kubectl);
        let blocked = |operation| Report {
            tone: Tone::Bad,
            ..Report::new(claim, None, operation, State::Unfinished(Stage::Blocked), advice.clone())
        };
        Operation::BOTH.into_iter().filter(wanted).map(blocked).collect()
    }

    async fn describe(&self, view: &View<'_>, operation: Operation, mut standing: Standing) -> Report {
        let View { claim, volume, .. } = view;
        if let (Stage::Queued | Stage::InProgress, Some(since)) = (standing.stage, standing.since)
            && let Some(warning) = self.warning(claim, operation, since).await
        {
            standing.warned(operation, claim, warning);
        }
        let hopeless = match standing.stage {
            Stage::Infeasible | Stage::Unsupported => true,
            Stage::NodeInfeasible => claim.resize.allocated == Some(claim.request),
            _ => false,
        };
        let leadership = match standing.stage {
            Stage::Queued | Stage::InProgress | Stage::Retrying if !volume.driver.is_empty() => {
                let leases = self.leases.get_or_init(|| leadership::leases(self.client)).await.as_ref();
                leases.map_or(Leadership::Unknown, |it| Leadership::find(it, &volume.driver, volume.affinity.is_some()))
            }
            _ => Leadership::Unknown,
        };
        let advice = advice::unfinished(&Facts { view, operation, standing: &standing, leadership: &leadership });
        let tone = if standing.message.is_some() && !matches!(standing.stage, Stage::InProgress | Stage::NodePending) {
            Tone::Bad
        } else {
            Tone::Waiting
        };
        Report {
            age_seconds: standing.since.map(|since| Timestamp::now().as_second().saturating_sub(since).max(0)),
            message: standing.message.filter(|_| tone == Tone::Bad).map(|message| text::printable(&message)),
            tone,
            hopeless,
            ..Report::new(claim, Some(volume), operation, State::Unfinished(standing.stage), advice.shown(self.kubectl))
        }
    }

    async fn usage(&mut self, claim: &Claim) -> Usage {
        let namespace = claim.key.namespace();
        if claim.resize.conditions.is_empty() {
            return Usage::Unknown;
        }
        if !self.pods.contains_key(namespace) {
            self.pods.insert(namespace.into(), pods::list(self.client, namespace).await.ok());
        }
        self.pods.get(namespace).and_then(Option::as_ref).map_or(Usage::Unknown, |pods| pods.usage(claim.key.name()))
    }

    async fn classes(&self, claim: &Claim) -> Classes {
        let named = claim.class.iter().chain(claim.modify.underway.iter().map(|underway| &underway.target));
        if named.clone().next().is_none() {
            return Classes::default();
        }
        let listed = self.classes.get_or_init(async || classes::list(self.client).await.ok()).await.clone();
        // For a user who may not list them, the claim itself tells whether its class was found.
        let pending = claim.modify.underway.as_ref().is_some_and(|it| it.state == ModifyState::Pending);
        let assumed = named.filter(|_| !pending).map(|name| Class { name: name.clone(), ..Default::default() });
        listed.unwrap_or_else(|| assumed.collect())
    }

    /// The latest Warning about this operation, if it is no older than `since`.
    async fn warning(&self, claim: &Claim, operation: Operation, since: i64) -> Option<String> {
        let list = async || {
            let client = self.client.throttled();
            let api: Api<Event> = self.namespace.map_or(Api::all(client.clone()), |it| Api::namespaced(client, it));
            let params = ListParams::default().fields("type=Warning,involvedObject.kind=PersistentVolumeClaim");
            api.list(&params).await.map(|list| list.items).unwrap_or_default()
        };
        let reason = operation.warning("").reason.to_string();
        let time = |event: &&Event| event.last_timestamp.as_ref().map(|time| time.0.as_second());
        let warnings = self.warnings.get_or_init(list).await.iter().filter(|event| {
            event.involved_object.uid.as_deref() == Some(claim.uid.as_str()) && event.reason.as_ref() == Some(&reason)
        });
        warnings.filter(|event| time(event) >= Some(since)).max_by_key(time)?.message.clone()
    }
}

/// For a volume that cannot be read: the one that the claim's status implies, of an unknown driver.
fn assumed_volume(claim: &Claim) -> Volume {
    let status = &claim.resize;
    let at_node = status.state.as_ref().is_some_and(ResizeState::is_at_node)
        || status.conditions.has(ConditionKind::FileSystemResizePending);
    Volume {
        name: claim.volume.as_str().into(),
        uid: Uid::default(),
        version: Version::default(),
        driver: "".into(),
        in_tree: false,
        capacity: if at_node { status.allocated.unwrap_or(claim.request) } else { status.capacity },
        claim: Some(ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() }),
        disk: Ok(Disk::default()),
        pre_resize: false,
        class: None,
        modify_secret: None,
        affinity: None,
    }
}
