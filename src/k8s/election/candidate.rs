//! One replica's part in the election, as a state machine with no I/O and no clock.
//!
//! The elector performs one [`LeaseStep`] at a time, and reports how it ended before it passes on
//! any watch event.

use super::{LeaseRecord, Stored, WallTime};
use crate::model::{Backoff, Pace, Version};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// How soon a failed request is repeated, unless the retry period is shorter still.
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// After an outage, how long a standby leaves an expired Lease to its holder. That replica alone
/// remembers the answers which it could not record.
const HOLDERS_HEAD_START: Duration = Duration::from_secs(2);
/// Each write follows a read, so only an API server that takes reads and loses writes fills this.
const MAX_UNCONFIRMED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timings {
    pub lease: Duration,
    pub renew_deadline: Duration,
    pub retry: Duration,
}

impl Timings {
    /// A leader leaves time for a second try, on new connections, before its deadline. A server that
    /// has proved slow, with this `latency`, gets longer, since new connections would not help.
    pub(super) fn request_timeout(self, is_leading: bool, latency: Duration) -> Duration {
        let budget = match is_leading {
            true => self.renew_deadline.saturating_sub(self.retry) / 2,
            false => self.renew_deadline,
        };
        let usual = budget.clamp(Duration::from_secs(1), Duration::from_secs(10));
        usual.max((latency * 2).min(self.renew_deadline))
    }
}

impl Timings {
    /// A Lease holds whole seconds, and rounding down would let others in early.
    fn written_lease(self) -> Duration {
        Duration::from_secs(self.lease.as_secs() + u64::from(self.lease.subsec_nanos() > 0))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LeaseStep {
    Read,
    /// Updates the Lease on condition of its version, or creates it.
    Write(LeaseRecord, Option<Version>),
    SleepUntil(Instant),
}

#[derive(Debug)]
struct Observation {
    lease: Option<Stored>,
    /// When another's hold on it ends, counted on our clock from when we saw it change.
    expires: Instant,
    read_at: Instant,
}

#[derive(Clone, Debug)]
struct Sent {
    record: LeaseRecord,
    at: Instant,
    /// When we first sent a record that client-go, which compares whole seconds, cannot tell from
    /// this one.
    noticeable_at: Instant,
}

#[derive(Debug)]
pub(crate) struct Candidate {
    identity: String,
    lock: Option<String>,
    timings: Timings,
    /// Shifts our `acquireTime` by under a second, so that replicas with one host name write
    /// different records.
    nonce: u32,
    seen: Option<Observation>,
    must_read: bool,
    not_before: Option<Instant>,
    watching: bool,
    /// Records that may yet turn out to have landed.
    sent: VecDeque<Sent>,
    /// The record of ours that the Lease was last seen to hold.
    held: Option<Sent>,
    /// A release may still land on `held`, so it gives no right until a newer record replaces it.
    releasing: bool,
    /// The Lease has been seen in other hands than our lock's, or released. Any record of a
    /// predecessor's is then an old one that was put back.
    has_seen_another: bool,
}

impl Candidate {
    pub(crate) fn new(
        identity: String,
        lock: Option<String>,
        timings: Timings,
        nonce: u32,
    ) -> Self {
        Self {
            identity,
            lock,
            timings,
            nonce: nonce % 1_000_000,
            seen: None,
            must_read: true,
            not_before: None,
            watching: false,
            sent: VecDeque::new(),
            held: None,
            releasing: false,
            has_seen_another: false,
        }
    }

    /// When the right to act ends, if the Lease is ours. That may be in the past.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let Timings {
            lease,
            renew_deadline,
            ..
        } = self.timings;
        let held = self.held.as_ref().filter(|_| !self.releasing)?;
        Some((held.at + renew_deadline).min(held.noticeable_at + (lease + renew_deadline) / 2))
    }

    pub(crate) fn is_holder(&self) -> bool {
        self.held.is_some()
    }

    /// Whether the Lease bears our name, and we must wait for it all the same.
    pub(crate) fn waits_for_namesake(&self, wall: WallTime) -> bool {
        self.held.is_none() && self.holder() == Some(&self.identity) && !self.may_resume(wall)
    }

    pub(crate) fn version(&self) -> Option<Version> {
        self.stored().map(|stored| stored.version)
    }

    /// The holder last seen, if there is one.
    pub(crate) fn holder(&self) -> Option<&str> {
        Some(self.stored()?.record.holder.as_str()).filter(|holder| !holder.is_empty())
    }

    pub(crate) fn next(&mut self, now: Instant, wall: WallTime) -> LeaseStep {
        if let Some(later) = self.not_before.filter(|later| now < *later) {
            return LeaseStep::SleepUntil(later);
        }
        let Some(seen) = self.seen.as_ref().filter(|_| !self.must_read) else {
            return LeaseStep::Read;
        };
        let due = match (&self.held, &seen.lease) {
            (Some(_), Some(_)) if self.releasing => now,
            (Some(held), Some(_)) => held.at + self.timings.retry,
            // It was deleted while we held it, so we create it again. Our standbys wait for that.
            (Some(_), None) if self.deadline() > Some(now) => now,
            (None, Some(_)) if self.may_resume(wall) => now,
            _ => seen.expires,
        };
        let poll = seen.read_at + self.timings.retry;
        if now >= due {
            self.acquire(now, wall)
        } else if self.watching || self.held.is_some() {
            LeaseStep::SleepUntil(due)
        } else if now >= poll {
            LeaseStep::Read
        } else {
            LeaseStep::SleepUntil(due.min(poll))
        }
    }

    /// The next request towards giving the Lease up, or `None` once it is not ours. Work must have
    /// stopped.
    pub(crate) fn resign(&mut self, wall: WallTime) -> Option<LeaseStep> {
        if self.must_read {
            return (self.held.is_some() || !self.sent.is_empty()).then_some(LeaseStep::Read);
        }
        let held = self.held.as_ref()?;
        let duration = Some(Duration::from_secs(1));
        let record = LeaseRecord {
            holder: String::new(),
            duration,
            acquired: wall,
            renewed: wall,
            lock: None,
            ..held.record
        };
        let version = self.stored()?.version;
        self.must_read = true;
        self.releasing = true;
        Some(LeaseStep::Write(record, Some(version)))
    }

    /// The API server's reply to a read or a write: the Lease as it is now, or that there is none.
    pub(crate) fn saw(&mut self, lease: Option<Stored>, now: Instant) {
        self.must_read = false;
        let had_failed = self.not_before.take().is_some();
        let unchanged = self
            .seen
            .as_ref()
            .filter(|seen| record(&seen.lease) == record(&lease));
        let expires = match unchanged {
            Some(seen) if had_failed && self.holder().is_some() => {
                seen.expires.max(now + HOLDERS_HEAD_START)
            }
            Some(seen) => seen.expires,
            None => now + self.remaining(lease.as_ref()),
        };
        let is_over = |held: &Sent| held.at + self.timings.renew_deadline <= now;
        match record(&lease) {
            Some(record) => self.recognise(record),
            None if self.held.as_ref().is_some_and(is_over) => self.held = None,
            None => {}
        }
        self.seen = Some(Observation {
            lease,
            expires,
            read_at: now,
        });
    }

    /// A watch event. It may be older than the last reply, so a deletion is only a reason to read.
    pub(crate) fn watched(&mut self, lease: Option<Stored>, now: Instant) {
        match (lease, self.version()) {
            (Some(lease), Some(known)) if lease.version <= known => {}
            (Some(lease), Some(_)) => {
                let not_before = self.not_before;
                self.saw(Some(lease), now);
                self.not_before = not_before;
            }
            (None, None) => {}
            (Some(_), None) | (None, Some(_)) => self.must_read = true,
        }
    }

    /// Whether a watch reports changes. Without one, a standby polls.
    pub(crate) fn set_watching(&mut self, watching: bool) {
        self.watching = watching;
    }

    /// The API server may come back from a backup, in which another replica holds the Lease.
    pub(crate) fn watch_ended(&mut self) {
        self.must_read |= self.held.is_some();
    }

    /// Someone else wrote first.
    pub(crate) fn conflicted(&mut self) {
        self.must_read = true;
    }

    /// A request failed or timed out. A write may have landed, or may still.
    ///
    /// It keeps to the server's `Retry-After`, except that a leader leaves itself one last try
    /// before its deadline.
    pub(crate) fn failed(&mut self, now: Instant, pace: Pace) {
        self.must_read = true;
        let soon = self.timings.retry.min(RETRY_AFTER_FAILURE);
        let asked = now
            + Backoff {
                start: soon,
                max: soon,
            }
            .wait(0, pace);
        let last_try = self
            .deadline()
            .and_then(|deadline| deadline.checked_sub(soon * 2));
        self.not_before = Some(
            last_try
                .filter(|last| now + soon < *last)
                .map_or(asked, |last| last.min(asked)),
        );
    }

    fn stored(&self) -> Option<&Stored> {
        self.seen.as_ref()?.lease.as_ref()
    }

    /// How long a Lease that has just changed to this stays closed to us.
    fn remaining(&self, lease: Option<&Stored>) -> Duration {
        let own = self.timings.written_lease();
        match (lease, &self.seen) {
            // The server was restored, so the last holder may not know yet that it has lost.
            (Some(stored), _) if Some(stored.version) < self.version() => {
                stored.record.duration.unwrap_or(own).max(own)
            }
            (Some(stored), _) if stored.record.holder.is_empty() => Duration::ZERO,
            (Some(stored), _) => stored.record.duration.unwrap_or(own),
            // We may have missed renewals, or a new holder, before the deletion.
            (None, Some(_)) => self
                .stored()
                .and_then(|last| last.record.duration)
                .unwrap_or(own)
                .max(own),
            (None, None) => Duration::ZERO,
        }
    }

    /// Whether we hold the lock that the record's writer held, so that the writer is dead.
    fn has_outlived(&self, record: &LeaseRecord) -> bool {
        self.lock.is_some() && record.lock == self.lock && record.holder == self.identity
    }

    /// Whether the Lease is a dead predecessor's, who can have had no successor. A restore can bring
    /// an old record back, so it must be too young for anyone to have waited it out.
    fn may_resume(&self, wall: WallTime) -> bool {
        let Some(Stored { record, .. }) = self.stored() else {
            return false;
        };
        let age = u64::try_from(wall.0.saturating_sub(record.renewed.0)).map(Duration::from_micros);
        let limit = self
            .timings
            .renew_deadline
            .min(record.duration.unwrap_or_default());
        self.has_outlived(record) && !self.has_seen_another && age.is_ok_and(|age| age < limit)
    }

    /// The Lease is ours only if this process sent its record. A host name proves nothing.
    fn recognise(&mut self, record: &LeaseRecord) {
        if let Some(position) = self
            .sent
            .iter()
            .position(|sent| record.is_write_of(&sent.record))
        {
            self.held = self.sent.drain(..=position).next_back();
            self.releasing = false;
        }
        self.held = self
            .held
            .take()
            .filter(|held| record.is_write_of(&held.record));
        self.has_seen_another |= !self.has_outlived(record);
    }

    fn acquire(&mut self, now: Instant, wall: WallTime) -> LeaseStep {
        // The renewal time keeps pace with the monotonic clock, even if the wall clock stands still
        // or steps back.
        let paced =
            |last: &Sent| last.record.renewed.0 + ((now - last.at).as_micros() as i64).max(1);
        let renewed = self
            .sent
            .back()
            .or(self.held.as_ref())
            .map_or(wall, |last| wall.max(WallTime(paced(last))));
        let record = match &self.held {
            Some(held) => LeaseRecord {
                renewed,
                ..held.record.clone()
            },
            None => LeaseRecord {
                holder: self.identity.clone(),
                lock: self.lock.clone(),
                duration: Some(self.timings.written_lease()),
                acquired: WallTime(wall.0 - i64::from(self.nonce)),
                renewed,
                transitions: self
                    .stored()
                    .map_or(0, |stored| stored.record.transitions.saturating_add(1)),
            },
        };
        let same_second = self
            .held
            .as_ref()
            .filter(|held| held.record.renewed.second() == renewed.second());
        let noticeable_at = same_second.map_or(now, |held| held.noticeable_at);
        if self.sent.len() == MAX_UNCONFIRMED {
            self.sent.pop_front();
        }
        self.sent.push_back(Sent {
            record: record.clone(),
            at: now,
            noticeable_at,
        });
        self.must_read = true;
        LeaseStep::Write(record, self.version())
    }
}

fn record(lease: &Option<Stored>) -> Option<&LeaseRecord> {
    lease.as_ref().map(|stored| &stored.record)
}

#[cfg(test)]
mod tests;
