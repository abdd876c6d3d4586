//! The autoscaler.

pub mod crash_loop;
mod faults;
pub mod growth;
mod kubelets;
mod promptness;
mod refusals;
