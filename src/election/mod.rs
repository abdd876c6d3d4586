//! Leader election on a Lease that upstream replicas can share.

mod candidate;
mod elector;
mod host;
mod lease;
mod record;
// Everything that acts takes a Term, so its file is at the top. It is a child of this module, so
// that nothing else can make one.
#[path = "../term.rs"]
pub mod term;

pub use candidate::Timings;
pub use elector::{Elected, Election, LeaseSettings};
pub use host::Host;
pub use lease::{LeaseClient, LeaseName, stored};
pub use record::{LeaseRecord, Stored, WallTime};
