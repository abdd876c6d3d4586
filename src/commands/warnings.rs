//! The Warning events that bear on claims: the resizer's on the claim, and kubelet's on its pods.

use crate::{
    api::Client,
    decide::wording,
    model::{Claim, Operation},
};
use k8s_openapi::api::core::v1::Event;
use kube::api::{Api, ListParams};
use std::collections::HashMap;

pub struct Warning {
    reason: String,
    pub message: String,
    pub count: u32,
    /// When it last happened, in Unix seconds.
    pub last: i64,
}

/// Each list is from the oldest to the newest.
#[derive(Default)]
pub struct Warnings {
    by_claim_uid: HashMap<String, Vec<Warning>>,
    kubelets_by_volume: HashMap<String, Vec<Warning>>,
}

impl Warnings {
    /// `None` if this user may not list events.
    pub async fn read(client: &Client, namespace: Option<&str>, with_pods: bool) -> Option<Self> {
        let api: Api<Event> = namespace.map_or(Api::all(client.json()), |it| {
            Api::namespaced(client.json(), it)
        });
        let fields = if with_pods {
            "type=Warning"
        } else {
            "type=Warning,involvedObject.kind=PersistentVolumeClaim"
        };
        let mut events = api
            .list(&ListParams::default().fields(fields))
            .await
            .ok()?
            .items;
        let last = |event: &Event| {
            event
                .last_timestamp
                .as_ref()
                .map_or(0, |time| time.0.as_second())
        };
        events.sort_by_key(last);
        let mut warnings = Self::default();
        for event in events {
            let warning = Warning {
                last: last(&event),
                count: event
                    .count
                    .and_then(|count| count.try_into().ok())
                    .unwrap_or(1),
                reason: event.reason.unwrap_or_default(),
                message: event.message.unwrap_or_default(),
            };
            let list = match wording::volume_kubelet_failed_on(&warning.message) {
                Some(volume)
                    if event
                        .source
                        .and_then(|it| it.component)
                        .is_some_and(|it| it == "kubelet") =>
                {
                    warnings.kubelets_by_volume.entry(volume.into())
                }
                _ => warnings
                    .by_claim_uid
                    .entry(event.involved_object.uid.unwrap_or_default()),
            };
            list.or_default().push(warning);
        }
        Some(warnings)
    }

    /// The resizer's about this operation, from `since` on.
    pub fn of_resizer(
        &self,
        claim: &Claim,
        operation: Operation,
        since: i64,
    ) -> impl Iterator<Item = &Warning> {
        let (all, reason) = (
            self.by_claim_uid.get(claim.uid.as_str()),
            operation.failure_reason().to_string(),
        );
        all.into_iter()
            .flatten()
            .filter(move |warning| warning.reason == reason && warning.last >= since)
    }

    pub fn of_kubelet(&self, claim: &Claim, since: i64) -> impl Iterator<Item = &Warning> {
        self.kubelets_by_volume
            .get(&claim.volume)
            .into_iter()
            .flatten()
            .filter(move |warning| warning.last >= since)
    }
}
