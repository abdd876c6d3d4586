//! The right to act. Every write to a claim, volume or event, and every driver call, takes a
//! [`Term`].
//!
//! Any code can check one:
//!
//! ```
//! fn may_act(term: &csi_resizer::k8s::election::Term) -> bool {
//!     term.check().is_ok()
//! }
//! ```
//!
//! Only the election can make one:
//!
//! ```compile_fail,E0603
//! let term = csi_resizer::k8s::election::term::TermIssuer::default().unlimited();
//! ```
//!
//! ```compile_fail,E0423
//! let term = csi_resizer::k8s::election::Term(tokio::sync::watch::channel(None).1);
//! ```

use crate::k8s::client::{Fence, TermEnded};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// One unbroken stretch of leadership. Once over, it stays over.
///
/// It holds its deadline, or none if no election is held. It ends early if its issuer lets go.
#[derive(Clone, Debug)]
pub struct Term(watch::Receiver<Option<Instant>>);

impl Term {
    /// The fence. It reads the clock itself, because after a pause the election may not have run.
    pub fn check(&self) -> Result<(), TermEnded> {
        let issued = self.0.has_changed().is_ok();
        let in_time = self
            .0
            .borrow()
            .is_none_or(|deadline| Instant::now() < deadline);
        if issued && in_time {
            Ok(())
        } else {
            Err(TermEnded)
        }
    }

    pub async fn ended(&self) {
        let mut deadlines = self.0.clone();
        while self.check().is_ok() {
            let deadline = *deadlines.borrow_and_update();
            match deadline {
                Some(deadline) => timeout_at(deadline, deadlines.changed()).await.is_ok(),
                None => deadlines.changed().await.is_ok(),
            };
        }
    }
}

impl Fence for Term {
    fn check(&self) -> Result<(), TermEnded> {
        Term::check(self)
    }
}

/// Begins, extends and ends Terms. Dropping it ends the current one.
#[derive(Debug, Default)]
pub(super) struct TermIssuer(Option<watch::Sender<Option<Instant>>>);

impl TermIssuer {
    /// Takes the time until which the Lease is ours, if it is. Returns the Term that begins now,
    /// if one does.
    pub(crate) fn follow(&mut self, deadline: Option<Instant>) -> Option<Term> {
        let deadline = deadline.filter(|deadline| Instant::now() < *deadline);
        let has_lapsed = |current: &watch::Sender<_>| Term(current.subscribe()).check().is_err();
        if deadline.is_none() || self.0.as_ref().is_some_and(has_lapsed) {
            self.0 = None;
        }
        match &self.0 {
            Some(current) => {
                current.send_if_modified(|old| std::mem::replace(old, deadline) != deadline);
                None
            }
            None => deadline.map(|deadline| self.begin(Some(deadline))),
        }
    }

    /// For a replica that runs without `--leader-election`.
    pub(crate) fn unlimited(&mut self) -> Term {
        self.begin(None)
    }

    fn begin(&mut self, deadline: Option<Instant>) -> Term {
        Term(self.0.insert(watch::Sender::new(deadline)).subscribe())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[tokio::test(start_paused = true)]
    async fn a_term_that_has_lapsed_is_not_revived_by_a_late_renewal() {
        let mut issuer = TermIssuer::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs_f64(seconds);
        let first = issuer.follow(Some(at(10.0))).unwrap();
        tokio::time::sleep_until(at(9.9)).await;
        assert_eq!(first.check(), Ok(()));
        tokio::time::sleep_until(at(10.0)).await;
        assert_eq!(first.check(), Err(TermEnded));
        let second = issuer.follow(Some(at(15.0))).unwrap();
        assert_eq!((first.check(), second.check()), (Err(TermEnded), Ok(())));
        drop(issuer);
        assert_eq!(second.check(), Err(TermEnded));
    }
}
