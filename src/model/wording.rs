//! The one place where the wording of a message is read.

use super::Cause::{self, *};
use crate::model::Code;

pub(crate) const CANNOT_EXPAND: &str = "the driver cannot expand volumes";
pub(crate) const CANNOT_MODIFY: &str = "the driver cannot modify volumes";
pub(crate) const GATE_IS_OFF: &str =
    "the resizer runs with the feature gate VolumeAttributesClass=false";
pub(crate) const OFFLINE_ONLY: &str =
    "only supports offline expansion and volume is currently in-use";
pub(crate) const NO_SECRET: &str = "error getting secret";
pub(crate) const UNPINNED: &str =
    "has no node affinity, so a resizer that runs with --node-deployment leaves it alone";
pub(crate) const STILL_TRYING: &str = "; still trying";
pub(crate) const EMPTY_SECRET: &[&str] =
    &["provided secret is empty", "secrets cannot be nil or empty"];
/// How Go prints a gRPC status, up to its code.
const RPC_ERROR: &str = "rpc error: code = ";

const TIMEOUTS: &[&str] = &[
    "deadline exceeded",
    "context cancel",
    "request canceled",
    "timed out",
    "i/o timeout",
    "timeout on waiting",
    "time out for task",
];

/// Cinder says this in the words that it has for a busy disk.
const FAILED_DISK: &str = "when status is error";

const BUSY: &[&str] = &[
    "in optimizing state",
    "incorrectmodificationstate",
    "is still being",
    "by a previous request",
    "ongoing mutation",
    "operation with the given volume id",
    "cannot be resized, when status is",
    "for controller volume expansion",
    "state to expand",
    "invalid controller count",
    "expansion not completed yet",
    "unable to queue the operation",
];

/// Parts of messages, in lower case. The first row that matches wins. They are from drivers'
/// sources and from users' public reports. tests/data/driver-errors.txt has samples of both.
const TABLE: &[(Cause, &[&str])] = &[
    // Ours, and kubelet's.
    (ApiServer, &[STILL_TRYING]),
    (Secret, &[NO_SECRET]),
    (FeatureGate, &["feature gate volumeattributesclass=false"]),
    (InUse, &[OFFLINE_ONLY]),
    (Unsupported, &[CANNOT_EXPAND, CANNOT_MODIFY, UNPINNED]),
    (ReadOnly, &["requested read-only file system"]),
    // Drivers'.
    (CachingMode, &["only disk cachingtype"]),
    (
        AlreadyLarger,
        &[
            "must be greater than current size",
            "small (invalid_input)",
            "size downgrade is not allowed",
            "can only be resized up",
            "shrink is not supported",
        ],
    ),
    (
        RateLimit,
        &[
            "volumemodificationrateexceeded",
            "requestlimitexceeded",
            "rate limit",
            "rate_limit_exceeded",
            "operation_rate_exceeded",
            "toomanyrequests",
            "too many requests",
        ],
    ),
    // Despite its name, the first is a quota of the whole region.
    (
        Quota,
        &[
            "volumemodificationsizelimitexceeded",
            "maxiopslimitexceeded",
            "volumelimitexceeded",
            "quota_exceeded",
            "quota exceeded",
            "quota '",
            "resource_pool_exhausted",
            "overprovisioning limit",
            "exceeds allowed",
            "storage quota webhook",
            "no space left",
            "more bytes to disk",
            "sufficient physical space",
            "not enough space",
            "enough free space",
            "totalsharesprovisionedcapacityexceeds",
            "snapshot capacity limit exceeded",
        ],
    ),
    (
        SizeLimit,
        &[
            "is too large",
            "too big",
            "size exceeds the limit",
            "size exceeds maximum",
            "exceeds maximum allowed",
            "field 'sizegb'",
            "disksizegb' is out of range",
            "\"newsize\" is not valid",
            "larger than maximum allowed limit",
            "does not support volume size",
        ],
    ),
    (
        Snapshots,
        &[
            "existing snapshots",
            "has snapshots",
            "disks without snapshots",
            "on partial chains",
        ],
    ),
    (
        InUse,
        &[
            "while it is attached to",
            "only supported on unattached disk",
            "change in disk property of vm",
            "volume is attached to",
            "when attached to a vm",
            "online resize is not available",
            "resource_in_use_by",
            "state attached for expansion",
            "currently published on a node",
        ],
    ),
    (
        Credentials,
        &[
            "unauthorizedoperation",
            "authfailure",
            "authorizationfailed",
            "refresh cached credentials",
            "' permission for",
            "policy doesn't allow",
            "but got 401",
            "but got 403",
            "serverfaultcode: nopermission",
            "' in secrets",
        ],
    ),
    (Credentials, EMPTY_SECRET),
    (Unknown, &[FAILED_DISK]),
    (Busy, BUSY),
    (Timeout, TIMEOUTS),
    (
        NotFound,
        &[
            "invalidvolume.notfound",
            ", notfound",
            "resourcenotfound",
            "resource_not_found",
            "resource was not found",
            "error 404",
            "volume not found",
            "not found. cannot expand",
            "no such disk",
            "failed to find volume by",
        ],
    ),
    (
        InvalidParameter,
        &[
            "invalidparameter",
            "invalid parameter",
            "invalid mutable parameter",
            "invalid vac parameter",
            "is not supported sku",
            "unknownvolumetype",
            "provisioned iops cannot be",
        ],
    ),
    (
        Unsupported,
        &[
            "is not supported",
            "node-local volumes",
            "snapshot-backed",
            "cannot update regional disk",
        ],
    ),
];

pub(crate) fn cause(message: &str) -> Option<Cause> {
    let message = message.to_lowercase();
    TABLE
        .iter()
        .find(|(_, parts)| parts.iter().any(|part| message.contains(part)))
        .map(|(cause, _)| *cause)
}

/// The gRPC codes that a message quotes, from the outermost in.
pub(crate) fn codes(message: &str) -> impl Iterator<Item = Code> {
    message
        .split(RPC_ERROR)
        .skip(1)
        .filter_map(|rest| rest.split(' ').next()?.parse().ok())
}

/// Whether a message says that something timed out or was cancelled, whatever else it says.
pub(crate) fn is_timeout(message: &str) -> bool {
    let lower = message.to_lowercase();
    TIMEOUTS.iter().any(|part| lower.contains(part))
        || codes(message).any(|code| matches!(code, Code::DeadlineExceeded | Code::Canceled))
}

/// Whether a message says that the disk is still being changed, whatever else it says.
pub(crate) fn is_busy(message: &str) -> bool {
    let lower = message.to_lowercase();
    BUSY.iter().any(|part| lower.contains(part)) && !lower.contains(FAILED_DISK)
}

/// The words of a message, less those with a digit in them, in no order. Two messages with the same
/// gist differ only in such things as request ids, ports and times.
pub(crate) fn gist(message: &str) -> Vec<&str> {
    let mut words: Vec<_> = message
        .split(|c: char| !c.is_alphanumeric() && c != '-')
        .collect();
    words.retain(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()));
    words.sort_unstable();
    words
}
