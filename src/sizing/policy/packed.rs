//! A claim's history in a fifth of its annotation's memory, since every claim may have one.

use crate::sizing::{FileSystem, History, LastStep, PastStep, ProviderChange};
use prost::Message;

/// The default is an empty history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedHistory(Box<[u8]>);

/// In the order in which [`PackedHistory::of`] writes them. Small numbers take few bytes.
#[derive(Message)]
struct Fields {
    #[prost(uint64, repeated, tag = "1")]
    numbers: Vec<u64>,
    #[prost(string, repeated, tag = "2")]
    words: Vec<String>,
}

/// Sizes are usually whole Mi.
const SIZE_SHIFT: u32 = 20;

impl PackedHistory {
    pub fn of(history: &History) -> Self {
        let size = |bytes: u64| bytes.rotate_right(SIZE_SHIFT);
        let optional = |it: Option<u64>| [it.is_some().into(), it.unwrap_or(0)];
        let Fields {
            mut numbers,
            mut words,
        } = Fields::default();
        numbers.push(history.changes.len() as u64);
        for it in &history.changes {
            numbers.extend([it.time as u64, size(it.bytes), it.class.is_some().into()]);
            words.extend(it.class.as_deref().map(String::from));
        }
        numbers.push(history.steps.len() as u64);
        for it in &history.steps {
            numbers.extend([it.time as u64, size(it.from_bytes), size(it.to_bytes)]);
            words.push(it.reason.clone());
        }
        numbers.push(history.last_step.is_some().into());
        if let Some(it) = history.last_step {
            numbers.extend([it.time as u64, size(it.from_bytes), size(it.to_bytes)]);
            numbers.extend([it.freed_bytes, it.freed_inodes, it.before.is_some()].map(u64::from));
            if let Some(it) = it.before {
                numbers.extend([it.capacity_bytes, it.used_bytes, it.inodes]);
                numbers.extend(
                    [it.available_bytes, it.inodes_free]
                        .into_iter()
                        .flat_map(optional),
                );
            }
        }
        Self(Fields { numbers, words }.encode_to_vec().into())
    }

    pub fn unpack(&self) -> History {
        let Fields { numbers, words } = Fields::decode(&*self.0).unwrap_or_default();
        let (mut numbers, mut words) = (numbers.into_iter(), words.into_iter());
        let mut next = || numbers.next().unwrap_or(0);
        let size = |number: u64| number.rotate_left(SIZE_SHIFT);
        let optional = |is_there: u64, number: u64| (is_there == 1).then_some(number);
        let mut history = History::default();
        for _ in 0..next() {
            history.changes.push(ProviderChange {
                time: next() as i64,
                bytes: size(next()),
                class: (next() == 1).then(|| words.next().unwrap_or_default().into()),
            });
        }
        for _ in 0..next() {
            history.steps.push(PastStep {
                time: next() as i64,
                from_bytes: size(next()),
                to_bytes: size(next()),
                reason: words.next().unwrap_or_default(),
            });
        }
        history.last_step = (next() == 1).then(|| LastStep {
            time: next() as i64,
            from_bytes: size(next()),
            to_bytes: size(next()),
            freed_bytes: next() == 1,
            freed_inodes: next() == 1,
            before: (next() == 1).then(|| FileSystem {
                capacity_bytes: next(),
                used_bytes: next(),
                inodes: next(),
                available_bytes: optional(next(), next()),
                inodes_free: optional(next(), next()),
            }),
        });
        history
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::seeded;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nothing_is_lost(
            changes in vec(any::<(i64, u64, Option<String>)>(), 0..3),
            steps in vec(any::<(i64, u64, u64, String)>(), 0..3),
            last in any::<Option<(i64, u64, u64, bool, bool)>>(),
            before in any::<Option<(u64, u64, u64, Option<u64>, Option<u64>)>>(),
        ) {
            let before = before.map(|(capacity_bytes, used_bytes, inodes, available_bytes, inodes_free)| {
                FileSystem { capacity_bytes, used_bytes, inodes, available_bytes, inodes_free }
            });
            let change = |(time, bytes, class): (_, _, Option<String>)| ProviderChange { time, bytes, class: class.map(Into::into) };
            let step = |(time, from_bytes, to_bytes, reason)| PastStep { time, from_bytes, to_bytes, reason };
            let history = History {
                changes: changes.into_iter().map(change).collect(),
                steps: steps.into_iter().map(step).collect(),
                last_step: last.map(|(time, from_bytes, to_bytes, freed_bytes, freed_inodes)| {
                    LastStep { time, from_bytes, to_bytes, before, freed_bytes, freed_inodes }
                }),
            };
            prop_assert_eq!(PackedHistory::of(&history).unpack(), history);
        }
    }
}
