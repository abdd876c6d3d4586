//! Node steps that the driver has asked this process for. Some drivers ask only in their first
//! answer, and a Term can end before that is written down.

use crate::model::{Claim, Quantity, Uid, Volume};
use std::collections::HashMap;
use tracing::warn;

/// By claim. An entry lasts until its claim has no more work.
#[derive(Default)]
pub(crate) struct OwedNodeSteps(HashMap<Uid, Owed>);

struct Owed {
    volume: Uid,
    /// The step is done once the claim's capacity has reached this.
    target: Quantity,
}

impl OwedNodeSteps {
    pub(crate) fn insert(&mut self, claim: &Claim, volume: &Volume, target: Quantity) {
        let volume = volume.uid.clone();
        self.0.insert(claim.uid.clone(), Owed { volume, target });
    }

    pub(crate) fn contains(&self, claim: &Claim, volume: &Volume) -> bool {
        let owed = self.0.get(&claim.uid);
        owed.is_some_and(|it| it.volume == volume.uid && claim.resize.capacity < it.target)
    }

    /// For a claim that has no more work.
    pub(crate) fn remove(&mut self, claim: &Claim) {
        let owed = self.0.remove(&claim.uid);
        let is_last_resize = owed.is_some_and(|it| claim.request <= it.target);
        if is_last_resize && claim.resize.node_expansion_not_required {
            warn!(
                claim = %claim.key,
                "The file system may not have grown: the driver asked this replica for that, and \
                 another finished the resize without it. Raising the request again grows it"
            );
        }
    }
}
