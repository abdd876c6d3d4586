//! Why a driver call failed.

use super::Quantity;

/// A gRPC status code, in the order of their numbers from 1. It prints as Go spells it, because
/// operators match on that.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray,
)]
pub enum Code {
    Canceled,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("rpc error: code = {code} desc = {message}")]
    Rpc { code: Code, message: String },
    #[error(
        "driver error: it reported success with a capacity of {answer}, less than the {target} asked for"
    )]
    TooSmall { target: Quantity, answer: Quantity },
    /// The call could not be made, so it says nothing about the disk.
    #[error("{0}")]
    Unsent(String),
}

impl Failure {
    /// The `reason` of the condition that records it.
    pub fn reason(&self) -> String {
        match self {
            Self::Rpc { code, .. } => code.to_string(),
            Self::TooSmall { .. } => "CapacityTooSmall".into(),
            Self::Unsent(_) => "NotSent".into(),
        }
    }
}
