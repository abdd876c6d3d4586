//! Leader election on a Lease that upstream replicas can share.

mod candidate;
mod elector;
mod host;
mod lease;
mod record;
// term.rs is in src/, because every write and driver call takes a Term. It is compiled as a child of
// this module, so that only the election can make one.
#[path = "../term.rs"]
pub mod term;

pub use candidate::Timings;
pub use elector::{Elected, Election, LeaseSettings};
pub use host::Host;
pub use lease::{LeaseClient, LeaseName, stored};
pub use record::{LeaseRecord, Stored, WallTime};
