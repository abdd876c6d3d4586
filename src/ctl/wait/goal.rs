//! What a claim is waited for, and how near it is. It reads nothing.

use crate::{
    ctl::explain::{Judge, Report, State, advice},
    model::{Claim, Operation, Quantity},
    sidecar::plan::Stage,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Goal {
    pub size: Option<Quantity>,
    /// `Some(None)` is no class.
    pub class: Option<Option<String>>,
    /// The edit has been made, and only it is waited for. Otherwise another program may be about to
    /// make it, and then all that the claim requests is waited for.
    pub is_own_edit: bool,
    /// No kubelet acts on such a claim until its set is scaled up again.
    pub is_scaled_down: bool,
}

pub(crate) struct Standing {
    pub report: Report,
    /// It needs no more waiting.
    pub is_over: bool,
}

impl Goal {
    /// At least one for the claim.
    pub(crate) fn standings(&self, judge: &Judge, claim: &Claim) -> Vec<Standing> {
        // Until the edit arrives, whatever the claim shows is about an earlier request.
        let mut reports = self.not_requested(judge, claim);
        if reports.is_empty() {
            reports = if claim.bound {
                judge.unfinished(claim)
            } else {
                judge.explain(claim)
            };
            reports.retain(|report| !claim.bound || self.awaits(report.operation, claim));
        }
        if reports.is_empty() {
            reports.push(judge.plain(claim, Operation::Expand, State::Done, advice::done()));
        }
        let rests = |state| state == State::Unfinished(Stage::NodePending) && self.is_scaled_down;
        let standing = |report: Report| Standing {
            is_over: report.state == State::Done || rests(report.state),
            report,
        };
        reports.into_iter().map(standing).collect()
    }

    fn awaits(&self, operation: Operation, claim: &Claim) -> bool {
        match operation {
            _ if !self.is_own_edit => true,
            Operation::Expand => self.size.is_some_and(|size| claim.resize.capacity < size),
            Operation::Modify => self.class.is_some(),
        }
    }

    fn not_requested(&self, judge: &Judge, claim: &Claim) -> Vec<Report> {
        let lacks = |size: &Quantity| {
            let is_requested = claim.request.bytes() == size.bytes()
                || (self.is_own_edit && claim.request > *size);
            !is_requested && claim.resize.capacity < *size
        };
        let mut wishes = Vec::new();
        if let Some(size) = self.size.filter(lacks) {
            wishes.push((Operation::Expand, "size", size.typed()));
        }
        if let Some(Some(class)) = self
            .class
            .as_ref()
            .filter(|class| **class != claim.attributes_class)
        {
            wishes.push((Operation::Modify, "class", class.clone()));
        }
        let report = |(operation, flag, value): (_, _, String)| Report {
            hopeless: self.is_own_edit,
            ..judge.plain(
                claim,
                operation,
                State::NotRequested,
                advice::not_requested(claim, flag, &value),
            )
        };
        wishes.into_iter().map(report).collect()
    }
}

impl Standing {
    pub(crate) fn line(&self) -> String {
        let report = &self.report;
        let requested = report.requested.as_deref().unwrap_or("none");
        let news = match report.state {
            State::Done => {
                let class = report
                    .class
                    .as_ref()
                    .map(|class| format!(" and class {class}"));
                format!(
                    "has {}{}",
                    report.actual.as_deref().unwrap_or("none"),
                    class.unwrap_or_default()
                )
            }
            State::NotRequested => format!(
                "still requests {requested}: {}, waiting for user",
                report.painted_state()
            ),
            _ if self.is_over => {
                format!("is scaled down; its file system grows to {requested} when a pod mounts it")
            }
            _ => format!(
                "{} to {requested}: {}, waiting for {}",
                report.operation.as_str(),
                report.painted_state(),
                report.waiting_for().unwrap_or_default()
            ),
        };
        format!("{}/{} {news}", report.namespace, report.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ctl::{cluster::ClusterFlags, gather::Facts},
        model::{
            ConditionKind, ResizeState,
            fixtures::{gib, pair},
        },
        sidecar::plan::Rules,
    };

    /// It has 1Gi, and its disk has grown to `allocated`.
    fn at_node(request: i64, allocated: i64) -> Claim {
        let mut claim = pair("data", 1).0;
        claim.request = gib(request);
        claim.resize.allocated = Some(gib(allocated));
        claim.resize.state = Some(ResizeState::NodeResizePending);
        claim
            .resize
            .conditions
            .set(ConditionKind::FileSystemResizePending, "", "");
        claim
    }

    fn outcome(goal: &Goal, claim: &Claim) -> &'static str {
        let facts = Facts::default();
        let flags = ClusterFlags::default();
        let standings = goal.standings(&Judge::new(&facts, &Rules::FOR_TESTS, &flags), claim);
        match &standings[0] {
            it if it.report.hopeless => "hopeless",
            it if it.is_over => "over",
            it => it.report.state.as_str(),
        }
    }

    #[test]
    fn an_own_edit_is_waited_for_no_more_and_no_less() {
        let size = Goal {
            size: Some(gib(5)),
            is_own_edit: true,
            ..Goal::default()
        };
        let class = Goal {
            class: Some(Some("gold".into())),
            is_own_edit: true,
            ..Goal::default()
        };
        let mut classed = at_node(2, 2);
        classed.attributes_class = Some("gold".into());
        classed.modify.current = Some("gold".into());
        let mut raised_again = at_node(9, 9);
        raised_again.resize.capacity = gib(5);
        assert_eq!(outcome(&class, &classed), "over");
        assert_eq!(outcome(&class, &at_node(2, 2)), "hopeless");
        assert_eq!(outcome(&size, &at_node(5, 5)), "NodePending");
        assert_eq!(outcome(&size, &at_node(9, 9)), "NodePending");
        assert_eq!(outcome(&size, &raised_again), "over");
        assert_eq!(outcome(&size, &pair("data", 2).0), "hopeless");
    }

    #[test]
    fn anothers_edit_is_waited_for_until_it_comes_and_then_with_all_the_rest() {
        let goal = Goal {
            size: Some(gib(5)),
            ..Goal::default()
        };
        assert_eq!(outcome(&goal, &pair("data", 2).0), "NotRequested");
        assert_eq!(outcome(&Goal::default(), &at_node(2, 2)), "NodePending");
        assert_eq!(
            outcome(
                &Goal {
                    is_scaled_down: true,
                    ..goal
                },
                &at_node(5, 5)
            ),
            "over"
        );
    }
}
