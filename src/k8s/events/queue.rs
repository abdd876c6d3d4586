//! The events that wait to be sent, and the counts of those that were.

use crate::model::{Fingerprint, InvolvedObject, Notice, Priority};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::collections::{HashMap, VecDeque};

/// Events that may wait for the rate limit. As many sent ones are remembered, or up to twice that.
pub(crate) const MAX_QUEUED_EVENTS: usize = 10_000;

#[derive(Clone)]
pub(crate) struct Event {
    pub subject: InvolvedObject,
    pub notice: Notice,
    /// It is unique, and completes the event's name. So a repeated request makes no second event.
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u32,
    /// The API server has it, so only its count is to be raised.
    pub is_stored: bool,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// A repeat of one of these only raises its count.
    waiting: HashMap<Fingerprint, Box<Event>>,
    first_warnings: VecDeque<Fingerprint>,
    others: VecDeque<Fingerprint>,
    /// The first time and the count of sent events. When this fills, it replaces `sent_earlier`.
    sent: HashMap<Fingerprint, (Timestamp, u32)>,
    sent_earlier: HashMap<Fingerprint, (Timestamp, u32)>,
    newest: Timestamp,
    /// It has been full since it was last empty.
    pub has_overflowed: bool,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Returns false if an event was lost: this one, or a less important one to make room for it.
    pub(crate) fn push(&mut self, subject: InvolvedObject, notice: Notice, now: Timestamp) -> bool {
        let key = Fingerprint::of((&subject, &notice));
        self.newest = now.max(
            self.newest
                .checked_add(SignedDuration::from_nanos(1))
                .unwrap_or(now),
        );
        if let Some(event) = self.waiting.get_mut(&key) {
            event.count = event.count.saturating_add(1);
            event.last = now;
            return true;
        }
        let sent = self.sent.get(&key).or(self.sent_earlier.get(&key)).copied();
        let is_first_warning = sent.is_none() && notice.reason.is_warning();
        let is_full = self.len() >= MAX_QUEUED_EVENTS;
        if is_full && (sent.is_some() || !self.make_room(is_first_warning)) {
            return false;
        }
        let (first, count) = sent.unwrap_or((self.newest, 0));
        let event = Event {
            subject,
            notice,
            first,
            last: now,
            count: count.saturating_add(1),
            is_stored: sent.is_some(),
        };
        self.waiting.insert(key, Box::new(event));
        if is_first_warning {
            &mut self.first_warnings
        } else {
            &mut self.others
        }
        .push_back(key);
        !is_full
    }

    /// The next event to send at this priority.
    pub(crate) fn front(&self, priority: Priority) -> Option<Event> {
        let order = if priority == Priority::FirstWarning {
            &self.first_warnings
        } else {
            &self.others
        };
        self.waiting
            .get(order.front()?)
            .map(|event| (**event).clone())
    }

    /// Takes out the event that [`Self::front`] gave as `sent`.
    pub(crate) fn pop(&mut self, priority: Priority, sent: &Event, was_stored: bool) {
        let order = if priority == Priority::FirstWarning {
            &mut self.first_warnings
        } else {
            &mut self.others
        };
        let Some((key, mut event)) = order
            .pop_front()
            .and_then(|key| self.waiting.remove_entry(&key))
        else {
            return;
        };
        if was_stored && event.count > sent.count {
            // It was repeated while it was being sent.
            event.is_stored = true;
            self.waiting.insert(key, event);
            self.others.push_back(key);
        } else if was_stored {
            if self.sent.len() >= MAX_QUEUED_EVENTS {
                self.sent_earlier = std::mem::take(&mut self.sent);
            }
            self.sent.insert(key, (event.first, event.count));
        }
        self.has_overflowed &= self.len() > 0;
    }

    /// Drops a repeat or, for a first Warning, any other event. The front one may be in flight.
    fn make_room(&mut self, for_first_warning: bool) -> bool {
        let repeat = self
            .others
            .iter()
            .rposition(|key| self.waiting.get(key).is_some_and(|event| event.is_stored));
        let last = self
            .others
            .len()
            .checked_sub(1)
            .filter(|_| for_first_warning);
        let victim = repeat
            .filter(|position| *position > 0)
            .or(last.filter(|position| *position > 0));
        victim
            .and_then(|position| self.others.remove(position))
            .and_then(|key| self.waiting.remove(&key))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Reason, fixtures::pair};

    fn push(queue: &mut Queue, reason: Reason, claim: usize) -> bool {
        let subject = InvolvedObject::claim(&pair(&claim.to_string(), 1).0, "resizer".into());
        queue.push(subject, reason.because("text"), Timestamp::UNIX_EPOCH)
    }

    /// The claim and the count of each event at this priority.
    fn drain(queue: &mut Queue, priority: Priority) -> Vec<(String, u32)> {
        let next = || {
            queue
                .front(priority)
                .inspect(|event| queue.pop(priority, event, true))
        };
        std::iter::from_fn(next)
            .map(|event| (event.subject.key.name().into(), event.count))
            .collect()
    }

    #[test]
    fn only_a_first_warning_is_urgent_and_repeats_that_wait_are_one_event() {
        let mut queue = Queue::default();
        push(&mut queue, Reason::Resizing, 1);
        push(&mut queue, Reason::VolumeResizeFailed, 2);
        assert_eq!(drain(&mut queue, Priority::FirstWarning), [("2".into(), 1)]);
        assert!((0..5).all(|_| push(&mut queue, Reason::VolumeResizeFailed, 2)));
        assert_eq!(drain(&mut queue, Priority::FirstWarning), []);
        assert_eq!(
            drain(&mut queue, Priority::Background),
            [("1".into(), 1), ("2".into(), 6)]
        );
    }

    #[test]
    fn in_a_full_queue_a_repeat_gives_way_to_a_first_warning() {
        let mut queue = Queue::default();
        push(&mut queue, Reason::VolumeResizeFailed, 0);
        drain(&mut queue, Priority::FirstWarning);
        push(&mut queue, Reason::Resizing, 1);
        push(&mut queue, Reason::VolumeResizeFailed, 0);
        assert!((2..MAX_QUEUED_EVENTS).all(|claim| push(&mut queue, Reason::Resizing, claim)));
        assert!(!push(&mut queue, Reason::VolumeResizeFailed, 1));
        assert_eq!(drain(&mut queue, Priority::FirstWarning), [("1".into(), 1)]);
        assert!(
            drain(&mut queue, Priority::Background)
                .iter()
                .all(|(_, count)| *count == 1)
        );
    }
}
