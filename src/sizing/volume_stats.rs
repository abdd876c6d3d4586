//! Kubelet's volume stats for one file system.

use arcstr::ArcStr;
use std::fmt;

/// In seconds. Kubelet measures every one to two minutes.
const OLD_AFTER: i64 = 300;
/// File systems reserve a few percent. Where more than this is missing, a driver left a value out.
const LEAST_ACCOUNTED_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VolumeStats {
    /// When kubelet measured it, in Unix seconds.
    pub time: i64,
    pub bytes: Amounts,
    /// `None` where the file system does not count them.
    pub inodes: Option<Amounts>,
}

/// Of bytes or of inodes. What is neither used nor available is reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub total: u64,
    pub used: u64,
    pub available: u64,
}

/// Why a claim has no sample.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum StatsError {
    NotMounted,
    BlockVolume,
    NoStatistics,
    Inconsistent,
    /// The newest stats say nothing of the present size.
    BeforeResize,
    /// Prometheus has series of its name that may be another cluster's.
    Ambiguous,
    /// What went wrong.
    NodeFailed(ArcStr),
    Forbidden(Needed),
}

/// A permission without which there are no stats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Needed {
    Pods,
    NodeProxy,
    NodeStats,
}

impl VolumeStats {
    /// Bytes and inodes each come as the total, the used and the available.
    pub fn new(
        time: Option<i64>,
        bytes: [Option<u64>; 3],
        inodes: [Option<u64>; 3],
    ) -> Result<Self, StatsError> {
        let amounts = |counts: [Option<u64>; 3]| match counts {
            [Some(total), Some(used), Some(available)] => Amounts {
                total,
                used,
                available,
            }
            .check(),
            _ => Err(StatsError::NoStatistics),
        };
        Ok(Self {
            bytes: amounts(bytes)?,
            inodes: amounts(inodes).ok(),
            time: time.ok_or(StatsError::Inconsistent)?,
        })
    }

    /// Of a file system of this size with nothing free.
    pub fn full(bytes: u64) -> Self {
        let bytes = Amounts {
            total: bytes,
            used: bytes,
            available: 0,
        };
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// The same file system, once it has no bytes free.
    pub fn filled(mut self) -> Self {
        (self.bytes.used, self.bytes.available) = (self.bytes.usable(), 0);
        self
    }

    pub(crate) fn is_fresh(&self, now: i64) -> bool {
        now.saturating_sub(self.time) <= OLD_AFTER
    }

    /// Whether the file system is much smaller than its claim. Its own structures take a little.
    pub(crate) fn falls_short_of(&self, claim_bytes: u64) -> bool {
        claim_bytes.saturating_sub(self.bytes.total) > (claim_bytes / 5).max(32 << 20)
    }

    /// NFS and hostpath drivers report the whole file system that holds the volume.
    pub(crate) fn is_shared(&self, claim_bytes: u64) -> bool {
        self.bytes.total / 2 > claim_bytes
    }
}

impl Amounts {
    /// Kubelet turns a value that the driver omits into 0, so a volume can look full or empty.
    pub fn check(self) -> Result<Self, StatsError> {
        let accounted = self.used as f64 + self.available as f64;
        let total = self.total as f64;
        if accounted == 0.0 {
            Err(StatsError::NoStatistics)
        } else if accounted < total * LEAST_ACCOUNTED_SHARE || accounted > total * 1.01 {
            Err(StatsError::Inconsistent)
        } else {
            Ok(self)
        }
    }

    /// All that a workload can fill.
    pub fn usable(self) -> u64 {
        self.used.saturating_add(self.available)
    }

    /// As `df` shows it: of what is usable, rounded up.
    pub fn percent(self) -> u8 {
        let percent = (u128::from(self.used) * 100).div_ceil(self.usable().max(1).into());
        u8::try_from(percent).unwrap_or(100)
    }
}

impl StatsError {
    /// Whether the request failed, so that kubelet may well have stats.
    pub(crate) fn is_of_asking(&self) -> bool {
        matches!(
            self,
            Self::NodeFailed(_) | Self::Forbidden(_) | Self::Ambiguous
        )
    }

    /// For the user of a command.
    pub(crate) fn with_way_out(&self) -> String {
        match self {
            Self::Forbidden(Needed::NodeProxy) => {
                format!("{self}. With --prometheus URL you do not need it")
            }
            _ => self.to_string(),
        }
    }

    /// Its name in JSON.
    pub fn as_str(&self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for StatsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotMounted => f.write_str("not mounted"),
            Self::BlockVolume => f.write_str("a block volume, with no file system to measure"),
            Self::NoStatistics => f.write_str("kubelet reports none for it"),
            Self::Inconsistent => f.write_str("kubelet's volume stats do not add up"),
            Self::BeforeResize => f.write_str("not measured since its resize"),
            Self::Ambiguous => f.write_str("Prometheus seems to hold several clusters, and no label shows which series is this one's"),
            Self::NodeFailed(what) => f.write_str(what),
            Self::Forbidden(Needed::Pods) => f.write_str("no permission to list pods"),
            Self::Forbidden(Needed::NodeProxy) => f.write_str("no permission to get nodes/proxy"),
            Self::Forbidden(Needed::NodeStats) => f.write_str("no permission to get nodes/stats"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amounts(total: u64, used: u64, available: u64) -> Amounts {
        Amounts {
            total,
            used,
            available,
        }
    }

    #[test]
    fn the_percentage_is_dfs() {
        assert_eq!(amounts(100, 92, 3).percent(), 97);
        assert_eq!(amounts(100, 95, 0).percent(), 100);
        assert_eq!(amounts(1000, 1, 949).percent(), 1);
        assert_eq!(amounts(100, 0, 95).percent(), 0);
        assert_eq!(amounts(u64::MAX, u64::MAX, u64::MAX).percent(), 100);
    }

    #[test]
    fn an_omitted_value_is_not_taken_for_zero() {
        assert_eq!(amounts(100, 0, 0).check(), Err(StatsError::NoStatistics));
        for (total, used, available) in [(100, 30, 0), (100, 0, 30), (0, 30, 65), (100, 90, 90)] {
            let checked = amounts(total, used, available).check();
            assert_eq!(checked, Err(StatsError::Inconsistent));
        }
        assert!(amounts(100, 95, 0).check().is_ok());
    }
}
