//! For the tests of the plan.

use super::{Expansion, Rules};
use crate::model::Backoff;

impl Rules {
    pub(crate) const FOR_TESTS: Self = Self {
        expansion: Expansion::Controller,
        driver_modifies: true,
        recover: true,
        annotate: true,
        classes: true,
        wait_for_pods: true,
        retry: Backoff {
            start: std::time::Duration::from_secs(1),
            max: std::time::Duration::from_secs(300),
        },
    };
}
