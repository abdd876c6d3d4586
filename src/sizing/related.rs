//! The objects around a claim that the commands and the autoscaler read. Times are Unix seconds.

use super::{Metadata, policy::Need};
use crate::model::Uid;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    pub uid: Uid,
    pub provisioner: String,
    pub parameters: BTreeMap<String, String>,
    pub allows_expansion: bool,
    pub metadata: Metadata,
}

/// An event of the type Warning.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Warning {
    pub about: Uid,
    pub is_kubelets: bool,
    pub reason: String,
    pub message: String,
    /// As the autoscaler's annotations on the event say.
    pub need: Need,
    pub forecast_at_percent: Option<u8>,
    pub refuses_anyone: bool,
    pub count: u32,
    pub last: i64,
}

/// A node, as far as its kubelet is asked for stats.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Kubelet {
    /// As the host and port of a URL.
    pub address: Option<String>,
    pub is_ready: bool,
}
