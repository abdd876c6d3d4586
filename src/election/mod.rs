//! Leader election on a Lease that upstream replicas can share.

mod campaign;
mod candidate;
mod lease;
mod record;
mod term;

pub use campaign::Campaign;
pub use candidate::{Candidate, Move, Timings};
pub use lease::{LeaseName, Leases, stored};
pub use record::{Record, Stored, WallTime};
pub use term::{Deposed, Office, Term};
