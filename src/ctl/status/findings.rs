//! Adds to the reports what the volume stats and the growth policy say of their claims.

use super::{
    autoscaler, fullness,
    neglect::{self, Misplaced},
    sources,
};
use crate::{
    ctl::{
        Error,
        cluster::{Cluster, Targets, appliers::Appliers},
        explain::{self, Item, Party, Report, State},
        gather::Facts,
        resize::{Remark, Remarks},
        terminal::Tone,
    },
    model::{ObjectKey, text},
    sizing::units,
};
use std::collections::{BTreeMap, BTreeSet, HashSet};

pub(super) struct Findings<'a> {
    cluster: &'a Cluster,
    targets: &'a Targets,
    misplaced: Misplaced,
    /// The claims to list though no resize is under way.
    pub troubled: HashSet<ObjectKey>,
    /// By what a table has no column for, the claims that it is true of.
    remarks: BTreeMap<String, Vec<String>>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        targets: &'a Targets,
        facts: &Facts,
        misplaced: Misplaced,
    ) -> Self {
        let mut findings = Self {
            cluster,
            targets,
            troubled: misplaced.keys().cloned().collect(),
            misplaced,
            remarks: BTreeMap::new(),
        };
        for item in explain::items(facts) {
            if autoscaler::is_blocked(&item, facts)
                || neglect::reason(&item, facts, &cluster.flags).is_some()
            {
                findings.troubled.insert(item.key.clone());
            }
            if let Some(why) = fullness::why_unknown(&item).filter(|_| item.crash_loop.is_none()) {
                findings.remark(item.key, format!("usage is unknown: {why}."));
            }
        }
        findings
    }

    pub(super) async fn add_to(
        &mut self,
        reports: &mut [Report],
        facts: &Facts,
    ) -> Result<(), Error> {
        for report in &mut *reports {
            let (said, neglect) = add_stats(report, facts, self.cluster).unwrap_or_default();
            let neglect = self.add_neglect(report, neglect);
            for text in BTreeSet::from_iter(said.into_iter().chain(neglect)) {
                self.remark(&report.key(), text);
            }
        }
        withhold_refused(reports, facts, self.cluster).await
    }

    pub(super) fn under_table(self) -> Remarks {
        let remark = |(text, claims)| Remark {
            claims,
            text,
            command: None,
        };
        Remarks(self.remarks.into_iter().map(remark).collect())
    }

    fn remark(&mut self, claim: &ObjectKey, text: String) {
        let claims = self.remarks.entry(text).or_default();
        claims.push(self.targets.name_of(claim));
    }

    /// Returns why the autoscaler would not grow the claim, unless its state says that already.
    fn add_neglect(&self, report: &mut Report, neglect: Option<String>) -> Option<String> {
        let misplaced = self.misplaced.get(&report.key()).cloned();
        report
            .details
            .extend(misplaced.clone().map(|it| ("Autoscaler:", it)));
        let is_served = neglect.is_none() && report.autoscaler.is_some();
        let why = text::printable(&misplaced.or(neglect)?);
        // Scripts wait for `Done` on a claim that they name.
        let is_list = self.targets.named.is_empty() && self.targets.selector.is_none();
        if is_list && report.state == State::Done && !is_served {
            (report.state, report.tone) = (State::NotAutoscaled, Tone::Waiting);
            report.advice.waiting_for = Some(Party::User);
            report.advice.explanation.clone_from(&why);
        }
        (report.state != State::CannotGrow).then_some(why)
    }
}

/// Returns what a table has no column for, and why the autoscaler would not grow the claim.
fn add_stats(
    report: &mut Report,
    facts: &Facts,
    cluster: &Cluster,
) -> Option<(Option<String>, Option<String>)> {
    let (key, claim) = facts.summaries.objects.all().get_key_value(&report.key())?;
    report.source_size = sources::Source::of(facts, key, claim).map(|it| units::size(it.bytes));
    let (item, room) = Item::of(facts, key, claim).zip(facts.room(key))?;
    let setting = fullness::Setting {
        room: &room,
        is_blocked: autoscaler::is_blocked(&item, facts),
        needs_ceiling: autoscaler::needs_ceiling(&item)
            && facts.why_no_autoscaler(key.namespace()).is_none(),
        is_replica: facts.snapshot().member(key, claim).is_some(),
    };
    fullness::add(report, &item, &setting, &cluster.flags);
    // The autoscaler knows of limits that this command cannot see, such as a LimitRange.
    if report.advice.command.is_some()
        && report.state == State::CannotGrow
        && autoscaler::warning(&item, facts).is_some_and(|it| it.refuses_anyone)
    {
        report.advice.command = None;
        report.advice.next_step = Some(
            "Free some space. A larger request would be refused, as the last Warning says.".into(),
        );
    }
    autoscaler::add(report, &item, &room, facts, &cluster.flags);
    let text = match report.state {
        State::CrashLoop | State::FileSystemSmaller => Some(report.advice.explanation.clone()),
        State::CannotGrow => match autoscaler::warning(&item, facts) {
            Some(warning) => Some(warning.message.clone()),
            None => item
                .verdict
                .as_ref()
                .and_then(|it| cluster.flags.tell(it, item.now)),
        },
        _ if fullness::is_nearly_full(&item) => {
            fullness::describe(&item).map(|it| format!("it is nearly full: {it}."))
        }
        _ => None,
    };
    Some((text, neglect::reason(&item, facts, &cluster.flags)))
}

/// Puts the safe way in place of each command that `resize` would refuse.
async fn withhold_refused(
    reports: &mut [Report],
    facts: &Facts,
    cluster: &Cluster,
) -> Result<(), Error> {
    let mut growing: Vec<_> = reports
        .iter_mut()
        .filter(|it| it.advice.command.is_some() && it.advice.grows_to.is_some())
        .collect();
    let keys: Vec<_> = growing.iter().map(|it| it.key()).collect();
    let appliers = Appliers::read(&cluster.client, facts.snapshot(), keys.iter()).await?;
    for report in &mut growing {
        if let Some((risk, size)) = appliers.refusal(&report.key()).zip(report.advice.grows_to) {
            report.advice.command = None;
            report.advice.next_step = Some(format!(
                "Raise the size to {} in its source. It is managed by {}, which might delete a PVC that grew in any other way.",
                units::size(size),
                risk.by.manager
            ));
        }
    }
    Ok(())
}
