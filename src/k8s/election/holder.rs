//! Whether someone holds a Lease, for a person who looks on.
//!
//! This does compare the holder's clock with ours, unlike the election. It only words a report.

use crate::model::{
    ObjectKey,
    text::{self, age},
};
use k8s_openapi::api::coordination;

/// What a Lease says of its holder.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LeaseHolder {
    /// Empty once it is released.
    pub name: String,
    pub renewed: i64,
    pub duration_seconds: i64,
}

impl From<coordination::v1::Lease> for LeaseHolder {
    fn from(lease: coordination::v1::Lease) -> Self {
        let spec = lease.spec.unwrap_or_default();
        Self {
            name: spec.holder_identity.unwrap_or_default(),
            renewed: spec.renew_time.map_or(0, |it| it.0.as_second()),
            duration_seconds: spec.lease_duration_seconds.unwrap_or(0).into(),
        }
    }
}

const CLOCK_SLACK_SECONDS: i64 = 5;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Leadership {
    /// Says by whom, and how lately.
    Held(String),
    /// Says why not.
    Vacant(String),
    /// No resizer has ever led. One that runs without `--leader-election` leaves no Lease.
    NoLease,
    Unknown,
}

impl Leadership {
    pub(crate) fn of(lease: &ObjectKey, holder: &LeaseHolder, now: i64) -> Self {
        let silent = now.saturating_sub(holder.renewed);
        let name = text::tidy(&holder.name);
        let ago = age(silent);
        if name.is_empty() {
            Self::Vacant(format!("the Lease {lease} was released {ago} ago"))
        } else if silent > holder.duration_seconds + CLOCK_SLACK_SECONDS {
            Self::Vacant(format!(
                "the Lease {lease} has expired: {name} last renewed it {ago} ago"
            ))
        } else {
            Self::Held(format!(
                "the Lease {lease} is held by {name}, renewed {ago} ago"
            ))
        }
    }
}
