//! One operation on one claim, as `status` and `wait` show it. Its JSON form is an interface.

use super::terminal::Tone;
use crate::{
    decide::Stage,
    model::{Claim, Operation, Volume, text},
};
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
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
    pub cause: Option<String>,
    /// How often it has failed, and how long ago it last did, as far as events still show.
    pub failures: u32,
    pub last_failure_seconds: Option<i64>,
    /// The VolumeAttributesClass that the claim has now.
    pub class: Option<String>,
    /// The resources that this user could not read, without which the report is less exact.
    pub unread: Vec<&'static str>,
    #[serde(flatten)]
    pub advice: Advice,
    #[serde(skip)]
    pub tone: Tone,
    /// Waiting cannot help: the request must change.
    #[serde(skip)]
    pub hopeless: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Unbound,
    NotExpandable,
    /// `wait` expects a size or a class that the claim does not request yet.
    NotRequested,
    Unfinished(Stage),
    Done,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    pub waiting_for: Option<Party>,
    /// The name of that pod or class.
    pub subject: Option<String>,
    pub explanation: String,
    pub next_step: Option<String>,
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    Driver,
    Node,
    Pod,
    Class,
    Leader,
    User,
}

impl Report {
    pub fn new(
        claim: &Claim,
        volume: Option<&Volume>,
        operation: Operation,
        state: State,
        advice: Advice,
    ) -> Self {
        let Claim { resize, modify, .. } = claim;
        let figures = match operation {
            Operation::Expand => [
                Some(claim.request),
                resize.allocated,
                claim.bound.then_some(resize.capacity),
            ]
            .map(|size| size.map(|size| size.to_string())),
            Operation::Modify => [
                claim.class.clone(),
                modify.underway.as_ref().map(|it| it.target.clone()),
                modify.current.clone(),
            ],
        };
        let shown = |text: Option<String>| {
            text.filter(|text| !text.is_empty())
                .map(|text| text::printable(&text))
        };
        let [requested, allocated, actual] = figures.map(shown);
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
            advice,
            tone: if matches!(state, State::Done) {
                Tone::Good
            } else {
                Tone::Waiting
            },
            hopeless: false,
        }
    }

    pub fn painted_state(&self) -> String {
        self.tone.paint(self.state.as_str())
    }

    /// Such as `pod web-0`.
    pub fn waiting_for(&self) -> Option<String> {
        let party = format!("{:?}", self.advice.waiting_for?).to_lowercase();
        Some(
            self.advice
                .subject
                .as_ref()
                .map_or(party.clone(), |subject| format!("{party} {subject}")),
        )
    }
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unbound => "Unbound",
            Self::NotExpandable => "NotExpandable",
            Self::NotRequested => "NotRequested",
            Self::Unfinished(stage) => stage.as_str(),
            Self::Done => "Done",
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
