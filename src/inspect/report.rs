//! One operation on one claim, as `status` and `wait` show it. Its JSON form is an interface.

use super::terminal::Tone;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub namespace: String,
    pub name: String,
    pub volume: Option<String>,
    pub driver: Option<String>,
    pub operation: &'static str,
    /// Sizes for `expand`, and classes for `modify`.
    pub requested: Option<String>,
    pub allocated: Option<String>,
    pub actual: Option<String>,
    pub state: &'static str,
    pub age_seconds: Option<i64>,
    /// The driver's, kubelet's or resizer's own words.
    pub message: Option<String>,
    #[serde(flatten)]
    pub advice: Advice,
    #[serde(skip)]
    pub tone: Tone,
    /// Waiting cannot help: the request must change.
    #[serde(skip)]
    pub hopeless: bool,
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
    /// Such as `pod web-0`.
    pub fn waiting_for(&self) -> Option<String> {
        let party = format!("{:?}", self.advice.waiting_for?).to_lowercase();
        Some(self.advice.subject.as_ref().map_or(party.clone(), |subject| format!("{party} {subject}")))
    }
}
