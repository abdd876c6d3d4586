//! One operation on one claim, as `status` and `wait` show it. Its JSON form is an interface.

use crate::{
    ctl::{gather::Unread, terminal::Tone},
    model::{Claim, ObjectKey, Operation, Volume, text},
    sidecar::plan::Stage,
};
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    pub namespace: String,
    pub name: String,
    pub volume: Option<String>,
    pub driver: Option<String>,
    #[serde(serialize_with = "by_name")]
    pub operation: Operation,
    /// Sizes for `expand`, and classes for `modify`.
    pub requested: Option<String>,
    pub allocated: Option<String>,
    pub actual: Option<String>,
    pub state: State,
    pub age_seconds: Option<i64>,
    /// The driver's, kubelet's or resizer's own words.
    pub message: Option<String>,
    pub cause: Option<&'static str>,
    /// How often it has failed, and how long ago it last did, as far as events still show.
    pub failures: u32,
    pub last_failure_seconds: Option<i64>,
    /// The VolumeAttributesClass that the claim has now.
    pub class: Option<String>,
    /// The resources that this user could not read, without which the report is less exact.
    #[serde(serialize_with = "by_resource")]
    pub unread: Vec<Unread>,
    /// How full the file system is, for a named claim whose kubelet could be asked.
    pub used_percent: Option<u8>,
    /// Why that is not known, as `usage` names it.
    pub usage_reason: Option<&'static str>,
    /// When the provider allows another change, in Unix seconds, if it does not now.
    pub next_change_time: Option<i64>,
    pub autoscaler: Option<serde_json::Value>,
    /// What the source of the claim or of its StatefulSet says, where that is known to differ.
    pub source_size: Option<String>,
    /// The same for people, each with its label.
    #[serde(skip)]
    pub details: Vec<(&'static str, String)>,
    #[serde(flatten)]
    pub advice: Advice,
    #[serde(skip)]
    pub tone: Tone,
    /// Waiting cannot help: the request must change.
    #[serde(skip)]
    pub hopeless: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum State {
    Unbound,
    NotExpandable,
    /// `wait` expects a size or a class that the claim does not request yet.
    NotRequested,
    Unfinished(Stage),
    /// Only `status` gives these three, to a claim that has all that it requests.
    CrashLoop,
    CannotGrow,
    FileSystemSmaller,
    /// Only in `status` with no target, in place of `Done`.
    NotAutoscaled,
    Done,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Advice {
    pub waiting_for: Option<Party>,
    /// The name of that pod or class.
    pub subject: Option<String>,
    pub explanation: String,
    pub next_step: Option<String>,
    pub command: Option<String>,
    /// The bytes that the command would request.
    #[serde(skip)]
    pub grows_to: Option<u64>,
    /// For people, in place of `waiting_for`.
    #[serde(skip)]
    pub plainly: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Party {
    Driver,
    Node,
    Pod,
    Class,
    Leader,
    User,
}

impl Report {
    pub(crate) fn new(
        claim: &Claim,
        volume: Option<&Volume>,
        operation: Operation,
        state: State,
        advice: Advice,
    ) -> Self {
        let Claim { resize, modify, .. } = claim;
        let sizes = match operation {
            Operation::Expand => [
                Some(claim.request),
                resize.allocated,
                claim.bound.then_some(resize.capacity),
            ]
            .map(|size| size.map(|size| size.to_string())),
            Operation::Modify => [
                claim.attributes_class.clone(),
                modify.underway.as_ref().map(|it| it.target.clone()),
                modify.current.clone(),
            ],
        };
        let shown = |text: Option<String>| {
            text.filter(|text| !text.is_empty())
                .map(|text| text::printable(&text))
        };
        let [requested, allocated, actual] = sizes.map(shown);
        Self {
            namespace: claim.key.namespace().into(),
            name: claim.key.name().into(),
            volume: shown(Some(claim.volume.clone())),
            driver: shown(volume.map(|volume| volume.driver.to_string())),
            operation,
            requested,
            allocated,
            actual,
            state,
            age_seconds: None,
            message: None,
            cause: None,
            failures: 0,
            last_failure_seconds: None,
            class: shown(modify.current.clone()),
            unread: Vec::new(),
            used_percent: None,
            usage_reason: None,
            next_change_time: None,
            autoscaler: None,
            source_size: None,
            details: Vec::new(),
            advice,
            tone: if matches!(state, State::Done) {
                Tone::Good
            } else {
                Tone::Waiting
            },
            hopeless: false,
        }
    }

    pub(crate) fn painted_state(&self) -> String {
        self.tone.paint(self.state.as_str())
    }

    /// Such as `pod web-0`.
    pub(crate) fn waiting_for(&self) -> Option<String> {
        if let Some(words) = self.advice.plainly {
            return Some(words.into());
        }
        let party = self.advice.waiting_for?;
        Some(match &self.advice.subject {
            Some(subject) => format!("{party} {subject}"),
            None => party.to_string(),
        })
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
}

impl State {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Unfinished(stage) => stage.into(),
            other => other.into(),
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

fn by_name<S: Serializer>(operation: &Operation, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(operation.as_str())
}

fn by_resource<S: Serializer>(unread: &[Unread], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(unread.iter().map(|it| it.resource))
}
