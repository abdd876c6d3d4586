//! How far, and how soon, the quota and the provider let a claim grow, whoever asks.

use super::{GIB, MIB, Obstacle, provider::Limits};
use crate::sizing::{ProviderChange, VolumeStats};

/// Sizes are in bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    /// What a new size must exceed.
    pub size: u64,
    pub(super) request: u64,
    /// The tightest ResourceQuota's name, and the bytes that it has left.
    pub(super) quota: Option<(String, u64)>,
    pub(super) limits: Limits,
    /// The last day's, from the oldest on.
    pub(super) changes: Vec<ProviderChange>,
}

impl Room {
    /// One whole Gi would more than double a small claim.
    pub(crate) fn unit_of(size: u64) -> u64 {
        if size >= GIB { GIB } else { MIB }
    }

    pub(super) fn unit(&self) -> u64 {
        Self::unit_of(self.size)
    }

    pub(super) fn round_down(&self, bytes: u64) -> u64 {
        bytes / self.unit() * self.unit()
    }

    /// Whether the file system is too large to be this claim's alone.
    pub(crate) fn is_shared(&self, stats: &VolumeStats) -> bool {
        stats.is_shared(self.size) && stats.bytes.total > self.limits.smallest
    }

    /// As much of `wanted` as is allowed, in whole units.
    pub(crate) fn fit(&self, wanted: u64) -> Result<u64, Obstacle> {
        let mut to = self.round_down(wanted);
        if let Some(largest) = self.limits.largest {
            to = to.min(largest);
            if largest <= self.size {
                return Err(Obstacle::Largest(largest));
            }
        }
        let Some((name, left)) = &self.quota else {
            return Ok(to);
        };
        match self.round_down(self.request.saturating_add(*left)) {
            most if most > self.size => Ok(to.min(most)),
            _ => Err(Obstacle::Quota(name.clone(), *left)),
        }
    }

    /// Whether the quota or the provider allows less than this.
    pub(super) fn refuses_size(&self, size: u64) -> bool {
        let quota = self
            .quota
            .as_ref()
            .map(|(_, left)| self.request.saturating_add(*left));
        [quota, self.limits.largest]
            .into_iter()
            .flatten()
            .any(|most| size > most)
    }

    /// The limit that the claim has used up, if it has.
    pub fn spent(&self, now: i64) -> Option<Obstacle> {
        let until = self.limits.spent_until(&self.changes, now)?;
        Some(Obstacle::Spent(self.limits.frequency?, until))
    }

    /// Why the provider would refuse a change that leads to this size.
    pub(crate) fn provider_refuses(&self, size: u64, now: i64) -> Option<Obstacle> {
        let largest = self.limits.largest.filter(|it| size > self.size.max(*it));
        largest.map(Obstacle::Largest).or(self.spent(now))
    }

    /// The same, or why the quota would.
    pub(crate) fn refuses(&self, size: u64, now: i64) -> Option<Obstacle> {
        let quota = self
            .quota
            .clone()
            .filter(|(_, left)| size.saturating_sub(self.request) > *left);
        let quota = quota.map(|(name, left)| Obstacle::Quota(name, left));
        quota.or(self.provider_refuses(size, now))
    }

    /// A size to suggest to a person. Half as much again leaves a full volume a third free.
    pub(crate) fn suggestion(&self, stats: Option<VolumeStats>, now: i64) -> Result<u64, Obstacle> {
        let own = stats.filter(|it| !self.is_shared(it));
        let disk = self.size.max(own.map_or(0, |it| it.bytes.total));
        let wanted = disk.saturating_add(disk / 2);
        let to = self.fit(wanted.saturating_add(self.unit() - 1))?;
        self.spent(now).map_or(Ok(to), Err)
    }
}
