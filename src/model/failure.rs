//! Why a driver call failed, and what that says about the disk.

use super::Quantity;
use std::fmt;

/// A gRPC status code, in the order of their numbers from 1. It prints as Go spells it, because operators match on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Code {
    pub const ALL: [Self; 16] = {
        use Code::*;
        [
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
        ]
    };

    /// The codes that make a size infeasible.
    pub const INFEASIBLE: [Self; 3] = [Self::InvalidArgument, Self::OutOfRange, Self::NotFound];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|code| code.to_string() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureClass {
    /// This target can never succeed.
    Infeasible,
    /// Final until the volume's pods stop.
    InUse,
    /// The driver is no longer working on it.
    Final,
    /// The driver may still be working on it, or may have finished.
    Uncertain,
    Unsent,
}

impl Failure {
    pub fn class_for_expand(&self) -> FailureClass {
        use Code::*;
        match self {
            Self::Unsent(_) => FailureClass::Unsent,
            Self::TooSmall { .. } => FailureClass::Final,
            Self::Rpc { code, .. } if Code::INFEASIBLE.contains(code) => FailureClass::Infeasible,
            Self::Rpc {
                code: Canceled | DeadlineExceeded | Unavailable | ResourceExhausted | Aborted,
                ..
            } => FailureClass::Uncertain,
            Self::Rpc {
                code: FailedPrecondition,
                ..
            } => FailureClass::InUse,
            Self::Rpc { .. } => FailureClass::Final,
        }
    }

    pub fn class_for_modify(&self) -> FailureClass {
        match self.class_for_expand() {
            _ if matches!(
                self,
                Self::Rpc {
                    code: Code::InvalidArgument,
                    ..
                }
            ) =>
            {
                FailureClass::Infeasible
            }
            FailureClass::Infeasible | FailureClass::InUse | FailureClass::Final => {
                FailureClass::Final
            }
            class @ (FailureClass::Uncertain | FailureClass::Unsent) => class,
        }
    }

    /// The `reason` of the condition that records it.
    pub fn reason(&self) -> String {
        match self {
            Self::Rpc { code, .. } => code.to_string(),
            Self::TooSmall { .. } => "CapacityTooSmall".into(),
            Self::Unsent(_) => "NotSent".into(),
        }
    }
}
