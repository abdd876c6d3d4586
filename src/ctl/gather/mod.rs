//! The one gatherer of the facts that the commands go by. It reads each collection once, whoever
//! needs it, and judges nothing.

mod claims;
mod facts;
mod measured;
mod prometheus;
mod stats;

pub(crate) use claims::{Needs, WhichClaims};
pub(crate) use facts::{Facts, Unread};
pub(crate) use prometheus::Prometheus;
pub(crate) use stats::Source;

use super::{
    cluster::{
        Cluster,
        follow::{Follower, Mode},
    },
    explain::warnings::is_about_resizing,
};
use crate::{
    model::{ObjectKey, Version},
    sizing::{Warning, read::kinds::Selector},
};
use std::collections::HashMap;

pub(crate) struct Gatherer<'a> {
    pub facts: Facts,
    /// How many nodes the last measurement asked.
    pub nodes: usize,
    cluster: &'a Cluster,
    /// `None` is all of them.
    namespace: Option<&'a str>,
    mode: Mode,
    follower: Follower<Facts>,
    /// The claims, if they cannot change.
    named: Option<Vec<ObjectKey>>,
    /// `None` is every claim that has a summary.
    to_measure: Option<Vec<ObjectKey>>,
    /// The version of each claim when its volume was read by name.
    volume_read_at: HashMap<ObjectKey, Version>,
}

impl<'a> Gatherer<'a> {
    /// It has read nothing yet.
    pub(crate) fn new(cluster: &'a Cluster, namespace: Option<&'a str>, mode: Mode) -> Self {
        Self {
            facts: Facts::default(),
            nodes: 0,
            cluster,
            namespace,
            mode,
            follower: Follower::new(&cluster.client, namespace, mode),
            named: None,
            to_measure: None,
            volume_read_at: HashMap::new(),
        }
    }

    pub(crate) fn read_warnings(&mut self) {
        let bears_on_claims = |it: &Warning| is_about_resizing(it) || measured::is_autoscalers(it);
        let all = Selector::within(self.namespace);
        (self.follower).start_some(&mut self.facts, |it| &mut it.warnings, all, bears_on_claims);
    }
}
