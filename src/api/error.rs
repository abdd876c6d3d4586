//! How a request to the API server can fail.

use crate::{decide::Pace, model::text, term::TermEnded};
use std::time::Duration;

/// A `Retry-After` above this is cut to it, so that a stray value cannot stop work for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Status {
        code: u16,
        message: String,
        retry_after: Duration,
        /// The `reason` of each of its `details.causes`.
        causes: Vec<String>,
    },
    #[error("the API server is unreachable: {0}")]
    Unreachable(String),
    #[error("the API server's reply makes no sense: {0}")]
    Malformed(String),
    #[error(
        "the API server accepted the write but did not keep it; an admission webhook may be undoing it"
    )]
    NotKept,
    #[error(transparent)]
    TermEnded(#[from] TermEnded),
}

impl ApiError {
    pub fn status(code: u16, message: &str) -> Self {
        Self::detailed(code, message, 0, Vec::new())
    }

    pub(super) fn detailed(
        code: u16,
        message: &str,
        retry_after_seconds: u64,
        causes: Vec<String>,
    ) -> Self {
        let message = if message.trim().is_empty() {
            format!("HTTP status {code}")
        } else {
            text::tidy(message.trim())
        };
        let retry_after = Duration::from_secs(retry_after_seconds).min(LONGEST_RETRY_AFTER);
        Self::Status {
            code,
            message,
            retry_after,
            causes,
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether a permission is missing.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403) && !self.is_namespace_terminating()
    }

    pub fn is_namespace_terminating(&self) -> bool {
        matches!(self, Self::Status { causes, .. } if causes.iter().any(|cause| cause == "NamespaceTerminating"))
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::TermEnded(_)
                | Self::Status {
                    code: 401 | 408 | 429 | 500..,
                    ..
                }
        )
    }

    /// What the wait before the next try must allow for.
    pub fn pace(&self) -> Pace {
        let at_least = match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => Duration::ZERO,
        };
        Pace {
            at_least,
            jitter: fastrand::f64(),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let seconds = status
                    .details
                    .as_ref()
                    .map_or(0, |details| details.retry_after_seconds);
                Self::detailed(status.code, &status.message, seconds.into(), Vec::new())
            }
            kube::Error::SerdeError(error) => Self::Malformed(text::causes(&error)),
            kube::Error::Service(error) => match error.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => Self::Unreachable(text::causes(other.as_ref())),
            },
            other => Self::Unreachable(text::causes(&other)),
        }
    }
}

impl From<prost::DecodeError> for ApiError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}
