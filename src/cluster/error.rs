//! How a request to the API server can fail.

use crate::model::text;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("the API server is unreachable: {0}")]
    Unreachable(String),
    #[error("the API server's reply makes no sense: {0}")]
    Malformed(String),
}

impl ApiError {
    pub fn status(code: u16, message: &str) -> Self {
        let message = if message.trim().is_empty() { format!("HTTP status {code}") } else { text::tidy(message) };
        Self::Status { code, message }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::Malformed(_) => None,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Status { code: 401 | 408 | 429 | 500.., .. })
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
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

impl From<kube_runtime::watcher::Error> for ApiError {
    fn from(error: kube_runtime::watcher::Error) -> Self {
        use kube_runtime::watcher::Error::*;
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => kube::Error::Api(status).into(),
            NoResourceVersion => Self::Malformed(error.to_string()),
        }
    }
}

impl From<prost::DecodeError> for ApiError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}
