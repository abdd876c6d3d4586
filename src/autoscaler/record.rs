//! What the autoscaler remembers of one claim, beside its stats: its last state, what it has said,
//! and how its last write went. Times are Unix seconds.

use crate::{
    model::{Fingerprint, LASTING, Version},
    sizing::policy::{Blocked, Decision, Need, Observations, Obstacle, Refusal, Verdict},
};
use std::num::NonZeroI64;

/// Events last for an hour.
pub(crate) const REMIND_AFTER: i64 = 30 * 60;
/// Between two tries of a write whose failure may pass.
const LONGEST_PAUSE: i64 = 5;

/// There is one for every claim, so what few claims have is boxed.
#[derive(Default)]
pub(crate) struct Record {
    pub seen: Observations,
    /// The name of its last verdict, if it is enrolled.
    pub state: Option<&'static str>,
    pub unmet_need: Need,
    pub is_near_step: bool,
    pub reaches_ceiling_at: Option<NonZeroI64>,
    /// What its last Warning was about, and when that was.
    warned: Option<Box<(Fingerprint, i64)>>,
    /// A version that we have written over, so that the next is on its way.
    outdated: Version,
    failure: Option<Box<Failure>>,
}

/// Of the writes since the last that succeeded.
struct Failure {
    why: Refusal,
    since: i64,
    is_told: bool,
    /// The version that the last was for, and when to try that again.
    version: Version,
    retry_at: i64,
}

impl Record {
    /// Holds back a write that must wait, and makes a failure that lasts the verdict. Returns whether
    /// the verdict calls for a Warning.
    pub(crate) fn take(&mut self, decision: &mut Decision, version: Version, now: i64) -> bool {
        if decision.write.is_none() {
            self.failure = None;
        }
        let mut told = decision.verdict.clone();
        if let Some(failure) = &self.failure {
            if let (Verdict::Grow(growth), true) = (&decision.verdict, failure.is_told) {
                told = Verdict::Blocked(Blocked {
                    obstacle: Obstacle::Refused(failure.why.clone()),
                    need: decision.need.max(Need::Wanted),
                    forecast: growth.forecast,
                });
            }
            decision
                .write
                .take_if(|_| failure.version == version && now < failure.retry_at);
        }
        self.state = (told != Verdict::NotEnrolled).then(|| told.as_str());
        self.unmet_need = told.unmet_need();
        self.is_near_step = decision.is_near_step;
        self.reaches_ceiling_at = decision.reaches_ceiling_at.and_then(NonZeroI64::new);
        let must_warn = self.must_warn(&told, now);
        if must_warn || decision.write.is_none() {
            (decision.verdict, decision.write) = (told, None);
        }
        must_warn
    }

    /// Each is given once, and repeated only while it matters.
    fn must_warn(&mut self, verdict: &Verdict, now: i64) -> bool {
        let is_old = self
            .warned
            .as_deref()
            .is_some_and(|(_, at)| now - at >= REMIND_AFTER);
        let Some(topic) = topic(verdict) else {
            self.warned.take_if(|_| is_old);
            return false;
        };
        let matters = self.unmet_need > Need::None || matches!(verdict, Verdict::Invalid(..));
        self.warned
            .as_deref()
            .is_none_or(|(last, _)| *last != topic)
            || (is_old && matters)
    }

    pub(crate) fn warned(&mut self, verdict: &Verdict, now: i64) {
        self.warned = topic(verdict).map(|topic| Box::new((topic, now)));
    }

    /// The last Warning was about another size.
    pub(crate) fn resized(&mut self) {
        self.warned = None;
    }

    pub(crate) fn is_outdated(&self, version: Version) -> bool {
        self.outdated == version
    }

    pub(crate) fn wrote_over(&mut self, version: Version) {
        (self.outdated, self.failure) = (version, None);
    }

    /// A failure that may pass is told once it has lasted, and one with a `pause` at once.
    pub(crate) fn failed(
        &mut self,
        why: Refusal,
        version: Version,
        pause: Option<i64>,
        at_least: i64,
        now: i64,
    ) {
        let since = self.failure.as_ref().map_or(now, |it| it.since);
        let wait = pause
            .unwrap_or((now - since).clamp(1, LONGEST_PAUSE))
            .max(at_least);
        self.failure = Some(Box::new(Failure {
            why,
            since,
            is_told: pause.is_some() || now - since >= LASTING.as_secs() as i64,
            version,
            retry_at: now.saturating_add(wait),
        }));
    }

    pub(crate) fn retry_at(&self) -> Option<i64> {
        self.failure.as_ref().map(|it| it.retry_at)
    }
}

/// What a Warning is about, less the stats that change with each sample.
fn topic(verdict: &Verdict) -> Option<Fingerprint> {
    match verdict {
        Verdict::Invalid(invalid, _) => Some(Fingerprint::of(invalid)),
        Verdict::Blocked(blocked) => {
            let detail = match &blocked.obstacle {
                Obstacle::Ceiling(ceiling) => Fingerprint::of(ceiling),
                Obstacle::Managed(way_out, command) => Fingerprint::of((way_out, command)),
                _ => Fingerprint::default(),
            };
            Some(Fingerprint::of((verdict.as_str(), blocked.need, detail)))
        }
        _ => None,
    }
}
