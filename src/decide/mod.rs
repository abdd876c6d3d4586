//! What to do next about a claim. No I/O and no clock: time is an argument.
//!
//! [`expand`] and [`modify`] each map a [`View`] and a [`Memory`] to one [`Step`].
//! [`Progress`] joins the two into tasks, and learns from their outcomes.

mod backoff;
pub mod expand;
mod lane;
mod memory;
pub mod modify;
mod progress;
mod stage;
mod step;
pub mod target;
mod view;
mod workers;

pub use backoff::Backoff;
pub use memory::{Answer, Goal, Grown, Memory};
pub use progress::{Outcome, Plan, Progress, Task};
pub use stage::{Stage, Standing};
pub use step::{Blocker, Call, Operation, Step, Wait};
pub use view::{Expansion, Placement, Rules, Usage, View};
pub use workers::{Demand, Workers};
