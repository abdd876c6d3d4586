//! What to do next about a claim. No I/O and no clock: time is an argument.
//!
//! [`expand`] and [`modify`] each map a [`View`] and a [`Memory`] to one [`Step`].
//! [`ClaimState`] joins the two steps into a [`Plan`], and learns from how that turned out.

mod claim_state;
pub(crate) mod expand;
#[cfg(test)]
mod fixtures;
mod memory;
pub(crate) mod modify;
mod operation_state;
mod preview;
mod stage;
mod step;
pub(crate) mod target;
mod view;

pub(crate) use claim_state::{ApiStep, ClaimState, Plan, PlannedRequest, RequestError, Steps};
pub(crate) use memory::Memory;
pub use memory::{Answer, Grown};
pub(crate) use operation_state::Demand;
pub(crate) use preview::preview;
pub(crate) use stage::{Assessment, Stage, after_failure, node_cause};
pub use step::Call;
pub(crate) use step::{Blocker, Step, Wait};
pub use view::Expansion;
pub(crate) use view::{Placement, Rules, View};
