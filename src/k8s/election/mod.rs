//! Leader election on a Lease that upstream replicas can share.

mod candidate;
mod elector;
mod holder;
mod host;
mod lease;
mod record;
mod term;

pub use candidate::Timings;
pub use elector::{Elected, Election, LeaseSettings};
pub use holder::{Leadership, LeaseHolder};
pub use host::Host;
pub use lease::{LeaseClient, LeaseName};
pub use record::{LeaseRecord, Stored, WallTime};
pub use term::Term;
