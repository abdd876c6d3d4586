//! How fast one mounted file system fills. Rates are in bytes a second.
//!
//! A disk cannot shrink, so a rate needs evidence. One jump between two samples is none.

use super::{HOUR, MINUTE};
use std::num::NonZeroU32;

/// Kubelet measures every one to two minutes. Samples that are closer say little.
const SHORTEST_INTERVAL: i64 = 50;
/// After a longer gap, what came before says nothing of the present.
const LONGEST_INTERVAL: i64 = 15 * MINUTE;
/// The present rate must have held for this long, and for two intervals.
const PRESENT_NEEDS: i64 = 3 * MINUTE;
const TREND_WINDOW: i64 = 6 * HOUR;
/// The trend needs this much history, and ends this long after the last write.
const TREND_NEEDS: i64 = 30 * MINUTE;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rate {
    /// The time and the used bytes of the last sample that counted.
    last: Option<(NonZeroU32, u64)>,
    /// Of the last intervals, from the newest on.
    rates: [f32; 4],
    lengths: [u16; 4],
    /// An average that forgets exponentially, and how much of it is filled.
    sum: f32,
    weight: f32,
    idle_seconds: u16,
}

impl Rate {
    pub(crate) fn add(&mut self, time: i64, used: u64) {
        match self
            .last
            .map(|(then, before)| (time - i64::from(then.get()), before))
        {
            Some((..SHORTEST_INTERVAL, _)) => return,
            Some((seconds @ ..=LONGEST_INTERVAL, before)) => {
                let rate = ((used as f64 - before as f64) / seconds as f64) as f32;
                self.rates.rotate_right(1);
                self.lengths.rotate_right(1);
                (self.rates[0], self.lengths[0]) = (rate, seconds as u16);
                self.sum += weight(seconds) * (rate - self.sum);
                self.weight += weight(seconds) * (1.0 - self.weight);
                self.idle_seconds = match used > before {
                    true => 0,
                    false => self.idle_seconds.saturating_add(seconds as u16),
                };
            }
            _ => *self = Self::default(),
        }
        self.last = u32::try_from(time)
            .ok()
            .and_then(NonZeroU32::new)
            .map(|it| (it, used));
    }

    /// The lowest of the last few intervals, so it ends as soon as the writing does.
    pub(crate) fn present(&self) -> Option<f64> {
        let mut lowest = f32::INFINITY;
        let mut covered = 0;
        let intervals = self.rates.into_iter().zip(self.lengths);
        for (count, (rate, seconds)) in (1..).zip(intervals.take_while(|it| it.1 > 0)) {
            lowest = lowest.min(rate);
            covered += i64::from(seconds);
            if count >= 2 && covered >= PRESENT_NEEDS {
                return Some(lowest.into());
            }
        }
        None
    }

    /// Of the last interval alone.
    pub(crate) fn latest(&self) -> Option<f64> {
        (self.lengths[0] > 0).then(|| self.rates[0].into())
    }

    /// What two of the last three intervals reached. A volume that was full for a part of one shows
    /// too little there, so this may size a step. It starts none.
    pub(crate) fn twice_seen(&self) -> Option<f64> {
        let mut last = [self.rates[0], self.rates[1], self.rates[2]];
        last.sort_by(f32::total_cmp);
        (self.lengths[1] > 0).then(|| last[1].into())
    }

    /// Over the last hours, for a workload that writes in fits and starts.
    pub(crate) fn trend(&self) -> Option<f64> {
        if self.weight < weight(TREND_NEEDS) {
            return None;
        }
        let has_stopped = i64::from(self.idle_seconds) >= TREND_NEEDS;
        Some(if has_stopped {
            0.0
        } else {
            (self.sum / self.weight).into()
        })
    }
}

fn weight(seconds: i64) -> f32 {
    1.0 - (-seconds as f32 / TREND_WINDOW as f32).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds_apart: i64, used: &[u64]) -> Rate {
        let mut rate = Rate::default();
        for (at, used) in (1..).zip(used) {
            rate.add(at * seconds_apart, used * seconds_apart as u64);
        }
        rate
    }

    #[test]
    fn the_present_rate_is_the_lowest_of_three_minutes() {
        assert_eq!(after(600, &[10, 25]).present(), None);
        assert_eq!(after(60, &[10, 25, 40]).present(), None);
        assert_eq!(after(120, &[10, 25, 30]).present(), Some(5.0));
        assert_eq!(after(60, &[0, 1, 10, 25, 40]).present(), Some(9.0));
        assert_eq!(after(60, &[0, 9, 18, 27, 27]).present(), Some(0.0));
        assert_eq!(after(1, &[1, 2, 3, 4, 5, 6]).present(), None);
        assert_eq!(after(3600, &[1, 2, 3, 4]).present(), None);
    }

    #[test]
    fn the_trend_needs_half_an_hour_and_ends_half_an_hour_after_the_writing() {
        let stairs = |minutes: u64| {
            (0..=minutes)
                .map(|it| it.min(40) / 10 * 10)
                .collect::<Vec<_>>()
        };
        assert_eq!(after(60, &stairs(29)).trend(), None);
        assert!((after(60, &stairs(40)).trend().unwrap() - 1.0).abs() < 0.05);
        assert!(after(60, &stairs(69)).trend() > Some(0.5));
        assert_eq!(after(60, &stairs(70)).trend(), Some(0.0));
    }
}
