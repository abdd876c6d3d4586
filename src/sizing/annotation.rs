//! The annotations that the autoscaler and the commands read and write.

/// On a claim, a size that the policy in `deploy/policy` allows although it is over tenfold.
pub(crate) const ALLOWED_SIZE: &str = "csi-resizer/allowed-size";
/// On a pod. Any change to a pod makes kubelet look at its pending resizes at once.
pub(crate) const NUDGE: &str = "csi-resizer/nudged-at";
/// Only in a dry run, which a policy that is in force refuses.
pub(crate) const PROBE: &str = "csi-resizer/probe";
pub(crate) const PREFIX: &str = "csi-resizer/";
pub const MAX_SIZE: &str = "csi-resizer/max-size";
pub(crate) const MIN_SIZE: &str = "csi-resizer/min-size";
/// On a StatefulSet, the sizes that its source gives its claim templates, as the guard records
/// them. On one of its claims, the size that it was grown to for that.
pub(crate) const TEMPLATE_SIZE: &str = "csi-resizer/template-size";
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub(crate) const MIN_FREE: &str = "csi-resizer/min-free";
pub(crate) const MIN_STEP: &str = "csi-resizer/min-step";
pub(crate) const SAME_SIZE: &str = "csi-resizer/same-size";
pub const HANDED_OVER: &str = "csi-resizer/handed-over";
pub(crate) const CHANGES_PER_DAY: &str = "csi-resizer/changes-per-day";
pub(crate) const BUSY_PER_TIB: &str = "csi-resizer/busy-per-tib";
pub(crate) const HISTORY: &str = "csi-resizer/history";
/// On one claim of a StatefulSet that is being replaced, the new set.
pub(crate) const SAVED_SET: &str = "csi-resizer/saved-statefulset";
/// On the autoscaler's Warning, how much the claim needs the step that it cannot have.
pub(crate) const NEED: &str = "csi-resizer/need";
/// On the autoscaler's Warning if it rests on a rate, which one look at the stats cannot show: the
/// percentage that was used then.
pub(crate) const FORECAST: &str = "csi-resizer/forecast";
/// On the autoscaler's Warning, if a person's larger request would be refused too.
pub(crate) const REFUSES_ANYONE: &str = "csi-resizer/refuses-anyone";
