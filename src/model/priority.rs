//! Who goes first when workers or API requests are scarce.

/// From the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Recording a driver's answer, which a crash would lose, and filling the cache.
    Urgent,
    /// Work on a request that has not failed yet.
    FirstAttempt,
    /// A Warning that its claim has not had before.
    FirstWarning,
    /// Retries, and all other events. They always leave room for a first attempt.
    Background,
}
