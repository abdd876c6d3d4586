//! The right to act. Every write to a claim, volume or event, and every driver call, takes a [`Term`].

use std::time::Instant;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("this replica no longer leads")]
pub struct Deposed;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Validity {
    Until(Instant),
    /// No election is held.
    Unlimited,
    Over,
}

/// One unbroken stretch of leadership. Once over, it stays over.
#[derive(Clone, Debug)]
pub struct Term(watch::Receiver<Validity>);

impl Term {
    /// The fence. It reads the deadline itself, because after a pause the election may not have run yet.
    pub fn check(&self, now: Instant) -> Result<(), Deposed> {
        match *self.0.borrow() {
            Validity::Until(deadline) if now < deadline => Ok(()),
            Validity::Unlimited => Ok(()),
            Validity::Until(_) | Validity::Over => Err(Deposed),
        }
    }

    pub async fn ended(&self) {
        let mut validity = self.0.clone();
        while self.check(Instant::now()).is_ok() {
            let current = *validity.borrow_and_update();
            match current {
                Validity::Until(deadline) => drop(tokio::time::timeout_at(deadline.into(), validity.changed()).await),
                Validity::Unlimited => drop(validity.changed().await),
                Validity::Over => return,
            }
        }
    }
}

/// Hands out Terms. Dropping it ends the current one.
#[derive(Debug, Default)]
pub struct Office(Option<watch::Sender<Validity>>);

impl Office {
    /// Follows a candidate's deadline. Returns the Term that begins now, if one does.
    pub fn follow(&mut self, candidate: &super::Candidate, now: Instant) -> Option<Term> {
        let deadline = candidate.deadline().filter(|deadline| now < *deadline);
        match (&self.0, deadline) {
            (Some(current), Some(deadline)) if Term(current.subscribe()).check(now).is_ok() => {
                current.send_if_modified(|old| std::mem::replace(old, Validity::Until(deadline)) != *old);
                None
            }
            _ => {
                self.vacate();
                deadline.map(|deadline| self.begin(Validity::Until(deadline)))
            }
        }
    }

    /// For a replica that runs without `--leader-election`.
    pub fn unopposed(&mut self) -> Term {
        self.vacate();
        self.begin(Validity::Unlimited)
    }

    pub fn vacate(&mut self) {
        if let Some(current) = self.0.take() {
            current.send_replace(Validity::Over);
        }
    }

    fn begin(&mut self, validity: Validity) -> Term {
        Term(self.0.insert(watch::Sender::new(validity)).subscribe())
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        self.vacate();
    }
}
