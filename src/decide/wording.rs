//! The one place where the wording of a message is read.

use crate::model::Code;

pub const CANNOT_EXPAND: &str = "the driver cannot expand volumes";
pub const CANNOT_MODIFY: &str = "the driver cannot modify volumes";
/// How Go prints a gRPC status, up to its code.
const RPC_ERROR: &str = "rpc error: code = ";

/// What a Warning on a claim is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    /// The driver failed with this code.
    Driver(Code),
    /// The driver lacks the capability.
    Capability,
    Other,
}

impl Topic {
    pub fn of(warning: &str) -> Self {
        let code = warning
            .split_once(RPC_ERROR)
            .and_then(|(_, rest)| Code::parse(rest.split(' ').next()?));
        match code {
            Some(code) => Self::Driver(code),
            None if warning.ends_with(CANNOT_EXPAND) || warning.ends_with(CANNOT_MODIFY) => {
                Self::Capability
            }
            None => Self::Other,
        }
    }
}
