//! What the three products share to work with Kubernetes.

pub mod client;
pub mod election;
pub mod events;
pub mod rbac;
pub mod service;
pub mod settings;
