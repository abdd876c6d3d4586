//! How a request to the API server can fail.

use crate::model::{Pace, text};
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
        meaning: Meaning,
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

/// What a refusal says beyond its code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// The API server itself says that the object of the request does not exist. A gateway can
    /// answer 404 for one that does.
    Gone,
    NamespaceTerminating,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("this replica no longer leads")]
pub struct TermEnded;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// `None` for an object that does not exist.
pub(crate) fn found<T>(reply: Result<T, impl Into<ApiError>>) -> Result<Option<T>, ApiError> {
    match reply.map_err(Into::into) {
        Err(error) if error.is_gone() => Ok(None),
        reply => reply.map(Some),
    }
}

impl ApiError {
    pub fn status(code: u16, message: &str) -> Self {
        Self::detailed(code, message, 0, Meaning::Other)
    }

    pub(super) fn detailed(
        code: u16,
        message: &str,
        retry_after_seconds: u64,
        meaning: Meaning,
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
            meaning,
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    fn means(&self, wanted: Meaning) -> bool {
        matches!(self, Self::Status { meaning, .. } if *meaning == wanted)
    }

    /// Whether a permission is missing.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403) && !self.is_namespace_terminating()
    }

    pub(crate) fn is_namespace_terminating(&self) -> bool {
        self.means(Meaning::NamespaceTerminating)
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.means(Meaning::Gone)
    }

    /// Whether nothing serves the path: the cluster lacks that API, or a gateway has lost its route.
    pub(crate) fn is_unserved(&self) -> bool {
        self.code() == Some(404) && !self.is_gone()
    }

    pub(crate) fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same request may well succeed in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::TermEnded(_) => true,
            Self::Status { code, .. } => {
                matches!(code, 401 | 408 | 429 | 500..) || self.is_unserved()
            }
            Self::Malformed(_) | Self::NotKept => false,
        }
    }

    /// What the wait before the next try must allow for.
    pub(crate) fn pace(&self) -> Pace {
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
            // Only a watch's error event comes this way. The transport reads every other refusal.
            kube::Error::Api(status) => Self::status(status.code, &status.message),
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
