//! Reads kubelet's `/stats/summary`, and keeps only the claims' stats.

use crate::{
    model::ObjectKey,
    sizing::{StatsError, VolumeStats},
};
use k8s_openapi::jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use std::{collections::HashMap, fmt};

/// What one node says of the claims that it was asked about.
#[derive(Debug, Default)]
pub(crate) struct Summary(HashMap<ObjectKey, Result<VolumeStats, StatsError>>);

// Lists stay text, and are read an item at a time. So a reply takes no more memory than its own
// bytes, and one odd value spoils only its own volume.

#[derive(Deserialize)]
struct Node<'a> {
    #[serde(borrow)]
    pods: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Pod<'a> {
    #[serde(borrow)]
    volume: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume<'a> {
    #[serde(borrow)]
    pvc_ref: Option<ClaimRef<'a>>,
    time: Option<&'a str>,
    capacity_bytes: Option<u64>,
    used_bytes: Option<u64>,
    available_bytes: Option<u64>,
    inodes: Option<&'a RawValue>,
    inodes_used: Option<&'a RawValue>,
    inodes_free: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ClaimRef<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl Summary {
    /// Pass only claims that the API server shows on one of this node's pods. A node could say
    /// anything of the others.
    pub(crate) fn parse<'a>(
        json: &[u8],
        claims: impl Iterator<Item = &'a ObjectKey>,
    ) -> Result<Self, serde_json::Error> {
        let unknown = claims.map(|it| (it.clone(), Err(StatsError::NoStatistics)));
        let mut claims: HashMap<_, _> = unknown.collect();
        let node: Node = serde_json::from_slice(json)?;
        each(node.pods, |pod: Pod| {
            let take = |volume: Volume| {
                let key = (volume.pvc_ref.as_ref()).map(|it| ObjectKey::new(it.namespace, it.name));
                let Some(known) = key.and_then(|it| claims.get_mut(&it)) else {
                    return;
                };
                // Each pod that mounts a claim reports it.
                let reading = volume.stats();
                if !is_newer(known, &reading) {
                    *known = reading;
                }
            };
            each(pod.volume, take).ok();
        })?;
        Ok(Self(claims))
    }

    pub(crate) fn of(&self, claim: &ObjectKey) -> Result<VolumeStats, StatsError> {
        self.0
            .get(claim)
            .cloned()
            .unwrap_or(Err(StatsError::NoStatistics))
    }
}

/// Passes on each item of a list that is a `T`.
fn each<'a, T: Deserialize<'a>>(
    list: Option<&'a RawValue>,
    mut take: impl FnMut(T),
) -> Result<(), serde_json::Error> {
    struct Items<F>(F);

    impl<'a, F: FnMut(&'a RawValue)> Visitor<'a> for Items<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element()? {
                self.0(item);
            }
            Ok(())
        }
    }
    let read = |item: &'a RawValue| {
        serde_json::from_str(item.get())
            .into_iter()
            .for_each(&mut take)
    };
    list.map_or(Ok(()), |list| list.deserialize_seq(Items(read)))
}

/// Any sample is newer than none.
pub(crate) fn is_newer(
    reading: &Result<VolumeStats, StatsError>,
    than: &Result<VolumeStats, StatsError>,
) -> bool {
    let time = |reading: &Result<VolumeStats, StatsError>| reading.as_ref().ok().map(|it| it.time);
    time(reading) > time(than)
}

impl Volume<'_> {
    fn stats(&self) -> Result<VolumeStats, StatsError> {
        let inodes =
            [self.inodes, self.inodes_used, self.inodes_free].map(|it| it?.get().parse().ok());
        let time = self.time.and_then(|it| it.parse::<Timestamp>().ok());
        let bytes = [self.capacity_bytes, self.used_bytes, self.available_bytes];
        VolumeStats::new(time.map(Timestamp::as_second), bytes, inodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn volume(name: &str, second: u8, used: Value) -> Value {
        json!({
            "time": format!("1970-01-01T00:00:{second:02}Z"), "name": "data",
            "capacityBytes": 100, "usedBytes": used, "availableBytes": 45,
            "inodes": 0, "inodesUsed": 0, "inodesFree": 0,
            "pvcRef": {"namespace": "ns", "name": name},
        })
    }

    #[test]
    fn the_newest_stats_of_each_claim_are_kept_and_an_odd_value_spoils_only_its_own() {
        let summary = json!({"node": {}, "pods": [
            {"volume": [volume("a", 9, 50.into()), volume("odd", 9, (-1).into()), volume("unasked", 9, 50.into()), {"name": "token"}]},
            {"volume": [volume("a", 5, 49.into()), volume("omitted", 9, 0.into()), 7]},
            {"volume": null},
            {},
        ]});
        let asked = ["a", "odd", "omitted", "absent"].map(|name| ObjectKey::new("ns", name));
        let summary = Summary::parse(summary.to_string().as_bytes(), asked.iter()).unwrap();
        let of = |name| summary.of(&ObjectKey::new("ns", name));
        let sample = of("a").unwrap();
        assert_eq!(
            (sample.time, sample.bytes.used, sample.inodes),
            (9, 50, None)
        );
        assert_eq!(of("odd"), Err(StatsError::NoStatistics));
        assert_eq!(of("omitted"), Err(StatsError::Inconsistent));
        assert_eq!(of("unasked"), Err(StatsError::NoStatistics));
        assert_eq!(of("absent"), Err(StatsError::NoStatistics));
        assert!(Summary::parse(b"<html>", asked.iter()).is_err());
    }
}
