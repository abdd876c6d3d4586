//! What a resizer must be allowed to do, and whether it is.

use crate::{
    k8s::client::{ApiError, Client, Retry, path, watch::Update},
    model::{Backoff, Pace, Priority, Scope},
    telemetry::{Check, Health},
};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::{Api, PostParams};
use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

const LEASE_GROUP: &str = "coordination.k8s.io";
const REVIEW_AGAIN: Backoff = Backoff {
    start: Duration::from_secs(1),
    max: Duration::from_secs(30),
};

#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource, as RBAC writes it.
    pub resource: &'static str,
    /// `None` is the whole cluster.
    pub namespace: Option<String>,
    /// The one object that is asked about, since a rule may be limited to it.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Required,
    /// What is lost without it.
    Optional(&'static str),
}

impl Permission {
    pub(crate) fn core(verb: &'static str, resource: &'static str) -> Self {
        Self {
            verb,
            group: "",
            resource,
            namespace: None,
            name: None,
        }
    }

    pub fn classes(verb: &'static str) -> Self {
        Self {
            group: path::CLASS_GROUP,
            ..Self::core(verb, path::CLASSES)
        }
    }

    pub fn lease(verb: &'static str, namespace: &str) -> Self {
        Self {
            group: LEASE_GROUP,
            namespace: Some(namespace.into()),
            ..Self::core(verb, "leases")
        }
    }

    /// Everything that a resizer with these settings uses. `lease` is a namespace and a name.
    pub fn needed(scope: &Scope, lease: Option<(&str, &str)>, pods: bool) -> Vec<(Self, Need)> {
        let required = [
            (path::VOLUMES, &["get", "list", "watch", "patch"][..]),
            (path::CLAIMS, &["get", "list", "watch"]),
            ("persistentvolumeclaims/status", &["patch"]),
        ];
        let mut all: Vec<_> = (required.into_iter())
            .flat_map(|(resource, verbs)| {
                verbs
                    .iter()
                    .map(move |verb| (Self::core(verb, resource), Need::Required))
            })
            .collect();
        all.extend(["create", "patch"].map(|verb| {
            (
                Self::core(verb, "events"),
                Need::Optional("PVCs get no events"),
            )
        }));
        if let Some(node) = &scope.node {
            all.push((
                Self {
                    name: Some(node.clone()),
                    ..Self::core("get", "nodes")
                },
                Need::Required,
            ));
        }
        if let Some((namespace, name)) = lease {
            let on_ours = |verb| Self {
                name: Some(name.into()),
                ..Self::lease(verb, namespace)
            };
            all.extend(
                [
                    on_ours("get"),
                    Self::lease("create", namespace),
                    on_ours("update"),
                ]
                .map(|it| (it, Need::Required)),
            );
            all.push((
                on_ours("watch"),
                Need::Optional("a handover can take a retry period"),
            ));
        }
        if pods {
            let need = Need::Optional("in-use volumes are retried on a timer");
            all.extend(["list", "watch"].map(|verb| (Self::core(verb, "pods"), need)));
        }
        if scope.classes {
            all.push((
                Self::classes("get"),
                Need::Optional("a class that was just created may be reported as missing"),
            ));
            all.extend(["list", "watch"].map(|verb| {
                (
                    Self::classes(verb),
                    Need::Optional("volumes cannot be modified"),
                )
            }));
        }
        all
    }

    /// Says what went wrong when this was tried, with the rule to grant if that is the cause.
    pub fn explain(&self, error: &ApiError) -> String {
        let failure = format!("cannot {} {}: {error}", self.verb, self.resource);
        if error.is_forbidden() {
            format!("{failure}; grant {self}")
        } else {
            failure
        }
    }

    /// Keeps readiness informed of a watch that needs this permission, with any verb.
    pub fn report<T>(&self, update: &Update<T>, health: &Health, check: Check) {
        match update {
            Update::Event(_) => {}
            Update::Watching => health.clear(check),
            Update::Failing { verb, error } => {
                let permission = Self {
                    verb,
                    ..self.clone()
                };
                health.report(check, permission.explain(error));
            }
        }
    }

    /// Asks the API server, which changes nothing.
    pub(crate) async fn is_granted(&self, client: &Client) -> Result<bool, ApiError> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SelfSubjectAccessReview {
            spec,
            ..SelfSubjectAccessReview::default()
        };
        let _permit = client.permit(Priority::FirstAttempt).await;
        let review = Api::all(client.kube())
            .create(&PostParams::default(), &review)
            .await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// Keeps readiness informed of missing permissions, before a resize has to find them.
    ///
    /// It begins with only the writes of a resize: start-up uses most of the others itself. Once a
    /// request has been forbidden, it reviews them all.
    pub async fn audit(required: Vec<Self>, client: Client, health: Arc<Health>) -> Infallible {
        let mut reviewed = required.clone();
        reviewed.retain(|permission| permission.verb == "patch");
        let mut rounds = 0;
        let mut retry = Retry::default();
        loop {
            let mut pace = Pace::default();
            let sent = tokio::time::Instant::now();
            match missing(&reviewed, &client).await {
                Ok(missing) if !missing.is_empty() => {
                    health.report(
                        Check::Permissions,
                        format!("missing permissions; grant {}", missing.join(", ")),
                    );
                }
                Err(error) if error.is_transient() => {
                    pace = error.pace();
                    retry.failed(&error, sent);
                    if retry.should_report(&error) {
                        health.report(
                            Check::Permissions,
                            format!("cannot review permissions: {error}"),
                        );
                    }
                }
                // If the review itself is forbidden, a missing permission shows only when it is
                // used.
                Ok(_) | Err(_) => {
                    health.clear(Check::Permissions);
                    retry.reset();
                    client.forbidden().await;
                    reviewed.clone_from(&required);
                }
            }
            tokio::time::sleep(REVIEW_AGAIN.wait(rounds, pace)).await;
            rounds = rounds.saturating_add(1);
        }
    }
}

async fn missing(required: &[Permission], client: &Client) -> Result<Vec<String>, ApiError> {
    let mut missing = Vec::new();
    for permission in required {
        if !permission.is_granted(client).await? {
            missing.push(permission.to_string());
        }
    }
    Ok(missing)
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        match &self.namespace {
            Some(namespace) => write!(f, " in namespace {namespace}"),
            None => f.write_str(" cluster-wide"),
        }
    }
}
