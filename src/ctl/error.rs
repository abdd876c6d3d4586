//! How a command can fail.

use crate::k8s::client::{ApiError, ConfigError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    /// Of the terminal.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Why the command cannot go on, in the user's words.
    #[error("{0}")]
    Stopped(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Api(error.into())
    }
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Stopped(why)
    }
}

impl From<&str> for Error {
    fn from(why: &str) -> Self {
        Self::Stopped(why.into())
    }
}
