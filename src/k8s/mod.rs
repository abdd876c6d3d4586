//! What the three products share to work with Kubernetes.

pub mod client;
pub mod election;
pub mod events;
pub mod guard;
pub mod kinds;
pub mod kubelet;
pub mod rbac;
pub mod service;
pub mod settings;
