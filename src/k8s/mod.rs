//! What the three products share to work with Kubernetes.

pub mod client;
pub mod election;
pub(crate) mod events;
pub mod rbac;
pub(crate) mod service;
pub(crate) mod settings;
