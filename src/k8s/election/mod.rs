//! Leader election on a Lease that upstream replicas can share.

mod candidate;
mod elector;
mod holder;
mod host;
mod lease;
mod record;
mod term;

pub(crate) use candidate::Timings;
pub use elector::Elected;
pub(crate) use elector::{Election, LeaseSettings};
pub(crate) use holder::{Leadership, LeaseHolder};
pub use host::Host;
pub(crate) use lease::{LeaseClient, LeaseName};
pub use record::WallTime;
pub(crate) use record::{LeaseRecord, Stored};
pub use term::Term;
