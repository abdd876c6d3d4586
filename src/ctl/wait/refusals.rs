//! A new class can lift the refusal of a size, and a larger disk that of a class. So one operation's
//! refusal is not final while the other is under way.

use super::Standing;
use crate::{
    ctl::explain::{Judge, Report, State},
    model::{Claim, LASTING, Operation, PerOperation},
    sidecar::plan::Stage,
};
use tokio::time::Instant;

/// For each operation of one claim, when the other was last seen under way.
#[derive(Default)]
pub(crate) struct Refusals(PerOperation<Option<Instant>>);

impl Refusals {
    /// The refusal stays on the claim while the resizer tries again, so it is excused a while longer.
    pub(crate) fn excuse(
        &mut self,
        judge: &Judge,
        claim: &Claim,
        own: &mut [Standing],
        now: Instant,
    ) {
        let awaits_disk = claim.request > claim.resize.capacity && !claim.awaits_node();
        let unfinished = judge.unfinished(claim);
        let is_refused = |it: &Report| it.state == State::Unfinished(Stage::Infeasible);
        for (operation, other_is_under_way) in [
            (Operation::Expand, claim.awaits_class()),
            (Operation::Modify, awaits_disk),
        ] {
            let is_hopeless_other = |it: &Report| it.operation != operation && it.hopeless;
            if other_is_under_way {
                self.0[operation] = (!unfinished.iter().any(is_hopeless_other)).then_some(now);
            }
            if self.0[operation].is_some_and(|seen| now - seen < LASTING) {
                for Standing { report, .. } in &mut *own {
                    report.hopeless &= !(report.operation == operation && is_refused(report));
                }
            }
        }
    }
}
