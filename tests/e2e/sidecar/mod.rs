//! The sidecar.

mod answers;
mod configuration;
mod doctor;
mod drivers;
mod dry_run;
mod expansion;
mod fairness;
mod manifests;
mod modify;
mod node_deployment;
mod outages;
mod permissions;
mod quantities;
pub mod races;
mod reports;
mod stalls;
mod telemetry;
