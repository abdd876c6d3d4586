//! Why an attempt failed, and what that says about the disk. It is worked out here alone, for the
//! controller, the metrics and the commands.

use super::wording;
use crate::model::{Code, Failure, Operation};

/// Its name is in `status -o json` and in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Cause {
    SizeLimit,
    /// The provider limits how often a volume, or the account, may be changed.
    RateLimit,
    /// A quota or a pool is used up.
    Quota,
    InUse,
    Snapshots,
    NotFound,
    /// The driver's own, at the provider.
    Credentials,
    InvalidParameter,
    /// An earlier change to the volume has not finished.
    Busy,
    Timeout,
    Unsupported,
    /// The volume's Secret cannot be read.
    Secret,
    ApiServer,
    /// `VolumeAttributesClass=false`.
    FeatureGate,
    /// The volume is mounted read-only.
    ReadOnly,
    /// Azure limits the size of a disk whose host caching is on.
    CachingMode,
    /// The disk has the size already, and the driver calls that an error.
    AlreadyLarger,
    Unknown,
}

impl Cause {
    /// The likeliest. Real drivers wrap a provider's refusal in any code, so the wording comes first, then the
    /// innermost code that the message quotes, and then the call's own `code`.
    pub fn of(code: Option<Code>, message: &str) -> Self {
        wording::cause(message).unwrap_or(match wording::codes(message).last().or(code) {
            Some(Code::OutOfRange) => Self::SizeLimit,
            Some(Code::InvalidArgument) => Self::InvalidParameter,
            Some(Code::NotFound) => Self::NotFound,
            Some(Code::PermissionDenied | Code::Unauthenticated) => Self::Credentials,
            Some(Code::Aborted) => Self::Busy,
            Some(Code::DeadlineExceeded | Code::Canceled) => Self::Timeout,
            Some(Code::Unimplemented) => Self::Unsupported,
            _ => Self::Unknown,
        })
    }

    /// What may be told as a fact. A gRPC code is no proof, since drivers use each for many things.
    pub(crate) fn if_certain(self, message: &str) -> Self {
        match wording::cause(message) {
            None if self != Self::Timeout => Self::Unknown,
            _ => self,
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether only a change of the request can help. `is_refused` says that a code, at any depth,
    /// calls the request itself wrong.
    pub(crate) fn is_permanent(self, is_refused: bool) -> bool {
        match self {
            Self::SizeLimit | Self::CachingMode | Self::AlreadyLarger => true,
            Self::RateLimit | Self::Busy | Self::Timeout | Self::InUse | Self::Credentials => false,
            _ => is_refused,
        }
    }
}

/// What the controller does about a failure. It follows upstream, which goes by the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// This target can never succeed.
    Infeasible,
    /// Final until the volume's pods stop.
    InUse,
    /// The driver is no longer working on it.
    Final,
    /// This call did nothing, because the disk is still being changed. An earlier call may be
    /// the reason.
    Busy,
    /// The driver may still be working on it, or may have finished.
    Uncertain,
    Unsent,
}

/// Whether this code makes the operation's target infeasible.
pub(crate) fn is_refusal(operation: Operation, code: Code) -> bool {
    match operation {
        Operation::Expand => matches!(
            code,
            Code::InvalidArgument | Code::OutOfRange | Code::NotFound
        ),
        Operation::Modify => code == Code::InvalidArgument,
    }
}

impl Failure {
    /// As far as it is certain.
    pub fn cause(&self) -> Cause {
        match self {
            Self::Rpc { code, message } => Cause::of(Some(*code), message).if_certain(message),
            Self::Unsent(message) => Cause::of(None, message).if_certain(message),
            Self::TooSmall { .. } => Cause::Unknown,
        }
    }

    pub fn kind(&self, operation: Operation) -> FailureKind {
        use Code::*;
        let (code, message) = match self {
            Self::Rpc { code, message } => (*code, message),
            Self::Unsent(_) => return FailureKind::Unsent,
            Self::TooSmall { .. } => return FailureKind::Final,
        };
        match code {
            Canceled | DeadlineExceeded | Unavailable | ResourceExhausted | Aborted => {
                FailureKind::Uncertain
            }
            _ if wording::is_timeout(message) => FailureKind::Uncertain,
            _ if wording::is_busy(message) => FailureKind::Busy,
            _ if is_refusal(operation, code) => FailureKind::Infeasible,
            FailedPrecondition
                if operation == Operation::Expand
                    && matches!(
                        Cause::of(Some(code), message),
                        Cause::InUse | Cause::Unknown
                    ) =>
            {
                FailureKind::InUse
            }
            _ => FailureKind::Final,
        }
    }

    /// Whether the two differ only in such things as a request id.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (
                Self::Rpc { code, message },
                Self::Rpc {
                    code: earlier_code,
                    message: earlier_message,
                },
            ) => {
                code == earlier_code
                    && wording::gist(message) == wording::gist(earlier_message)
                    && self.cause() == earlier.cause()
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text;

    fn failure(code: &str, message: &str) -> Failure {
        Failure::Rpc {
            code: code.parse().ok().unwrap(),
            message: text::tidy(message),
        }
    }

    #[test]
    fn each_sample_of_a_real_drivers_format_has_its_cause_and_class() {
        let samples = include_str!("../../tests/data/driver-errors.txt")
            .lines()
            .filter(|line| !line.starts_with('#'));
        for line in samples {
            let [cause, kind, code, message] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let failure = failure(code, message);
            assert_eq!(failure.cause().name(), cause, "{line}");
            assert_eq!(
                format!("{:?}", failure.kind(Operation::Expand)),
                kind,
                "{line}"
            );
        }
    }

    #[test]
    fn a_new_request_id_or_order_is_a_repeat_and_new_words_or_a_new_code_are_not() {
        let first = failure(
            "Internal",
            "RequestID: 0b9c1f52-abcd-4d0a, [a=b, c=d] no luck",
        );
        assert!(
            failure(
                "Internal",
                "RequestID: f4a49e65-d0e7-dead, [c=d, a=b] no luck"
            )
            .repeats(&first)
        );
        assert!(
            !failure(
                "Internal",
                "RequestID: 0b9c1f52-abcd-4d0a, [a=b, c=d] no room"
            )
            .repeats(&first)
        );
        assert!(
            !failure(
                "DataLoss",
                "RequestID: 0b9c1f52-abcd-4d0a, [a=b, c=d] no luck"
            )
            .repeats(&first)
        );
    }
}
