//! Which of the series that have a claim's name is that claim's own. It reads nothing.
//!
//! One Prometheus often holds several clusters, and any label may be what tells them apart.

use crate::{
    model::Fingerprint,
    sizing::{
        StatsError, VolumeStats,
        policy::{ClaimSummary, predates},
    },
};

/// Two scrapes of one volume differ by what was written between them.
const SAME_WITHIN: f64 = 0.02;
/// In seconds. Kubelet measures a volume at least this often.
const MEASURED_WITHIN: i64 = 120;

/// What one set of labels says of a claim.
#[derive(Clone, Debug, Default)]
pub(crate) struct Series {
    /// Of its labels.
    pub id: Fingerprint,
    /// Of those that do not name the node.
    pub scrape: Fingerprint,
    pub node: Node,
    /// Prometheus still gets it.
    pub is_current: bool,
    pub bytes: [Option<u64>; 3],
    pub inodes: [Option<u64>; 3],
    pub time: Option<i64>,
    pub rate: Option<f64>,
}

/// What its labels say of its node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Node {
    #[default]
    Unknown,
    /// A pod of our cluster mounts the claim there.
    Ours,
    /// None does.
    Other,
}

impl Series {
    /// Its time is the scrape's, and kubelet may have measured earlier. Just after a resize of the
    /// claim that matters, and it then gets the earliest time that it can have.
    pub(crate) fn stats(&self, claim: &ClaimSummary) -> Result<VolumeStats, StatsError> {
        let scraped = VolumeStats::new(self.time, self.bytes, self.inodes)?;
        let earliest = VolumeStats {
            time: scraped.time.saturating_sub(MEASURED_WITHIN),
            ..scraped
        };
        let resized = claim.last_resized();
        let may_predate = resized.is_some_and(|it| predates(&earliest, it, claim.capacity));
        Ok(if may_predate { earliest } else { scraped })
    }

    /// Whether the two cannot be of one volume. An old one may be from before its pod moved.
    fn contradicts(&self, other: &Self) -> bool {
        let ([total, used, _], [other_total, other_used, _]) = (self.bytes, other.bytes);
        let gap = used.unwrap_or(0).abs_diff(other_used.unwrap_or(0));
        let agrees = total == other_total && gap as f64 <= total.unwrap_or(0) as f64 * SAME_WITHIN;
        !agrees && (self.scrape != other.scrape || (self.is_current && other.is_current))
    }
}

/// Whether one name's series show that there are several clusters.
pub(crate) fn shows_clusters(all: &[Series]) -> bool {
    let mut current = all.iter().filter(|it| it.is_current);
    (current.next()).is_some_and(|first| current.any(|it| it.contradicts(first)))
}

/// For a claim that was `created` then. `None` if none can be its own.
pub(crate) fn own(
    all: &[Series],
    created: i64,
    has_clusters: bool,
) -> Result<Option<&Series>, StatsError> {
    let can_be_own =
        |it: &&Series| it.time >= Some(created) && !(it.is_current && it.node == Node::Other);
    let mut candidates: Vec<_> = all.iter().filter(can_be_own).collect();
    let is_placed = candidates.iter().any(|it| it.node == Node::Ours);
    candidates.retain(|it| !is_placed || it.node == Node::Ours);
    let Some(newest) = candidates.iter().copied().max_by_key(|it| it.time) else {
        return Ok(None);
    };
    let is_ambiguous =
        (has_clusters && !is_placed) || candidates.iter().any(|it| it.contradicts(newest));
    if is_ambiguous {
        Err(StatsError::Ambiguous)
    } else {
        Ok(Some(newest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(scrape: &str, node: Node, time: i64, used: u64) -> Series {
        Series {
            scrape: Fingerprint::of(scrape),
            node,
            is_current: time >= 100,
            bytes: [Some(100), Some(used), Some(100 - used)],
            time: Some(time),
            ..Series::default()
        }
    }

    #[test]
    fn a_series_counts_only_if_it_can_be_the_claims_own() {
        use Node::*;
        let ambiguous = Err(StatsError::Ambiguous);
        for (all, has_clusters, used) in [
            (vec![("a", Unknown, 100, 50)], false, Ok(Some(50))),
            (vec![("a", Unknown, 100, 50)], true, ambiguous.clone()),
            (
                vec![("a", Ours, 100, 50), ("b", Unknown, 101, 90)],
                true,
                Ok(Some(50)),
            ),
            (
                vec![("a", Ours, 100, 50), ("b", Ours, 101, 90)],
                true,
                ambiguous.clone(),
            ),
            (
                vec![("a", Unknown, 100, 50), ("a", Unknown, 101, 90)],
                false,
                ambiguous.clone(),
            ),
            // Two replicas of Prometheus.
            (
                vec![("a", Unknown, 100, 50), ("b", Unknown, 101, 51)],
                false,
                Ok(Some(51)),
            ),
            // Its pod has moved, and then gone.
            (
                vec![("a", Other, 20, 50), ("a", Other, 30, 90)],
                false,
                Ok(Some(90)),
            ),
            (
                vec![("a", Other, 20, 50), ("b", Other, 30, 90)],
                false,
                ambiguous.clone(),
            ),
            (vec![("a", Other, 100, 50)], false, Ok(None)),
            // An earlier claim of the same name.
            (vec![("a", Ours, 9, 50)], false, Ok(None)),
        ] {
            let all: Vec<_> = all
                .iter()
                .map(|it| series(it.0, it.1, it.2, it.3))
                .collect();
            let found = own(&all, 10, has_clusters).map(|it| it.and_then(|it| it.bytes[1]));
            assert_eq!(found, used, "{all:?}");
        }
    }
}
