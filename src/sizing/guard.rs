//! The admission policies that keep a grown claim from being deleted. docs/guard.md explains them.

use super::Metadata;
use crate::model::Quantity;
use std::collections::BTreeMap;

/// On a claim that we have grown and that a manifest may describe. The policies act on no other.
pub(crate) const GROWN: &str = "csi-resizer/grown";

/// Which of the policies are in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    Absent,
    /// A tool's old manifest fails, and its delete is refused.
    Validating,
    /// The old manifest also applies.
    Full,
}

/// By namespace. One that could not be checked is missing.
pub(crate) type Guards = BTreeMap<String, Guard>;

/// The value of [`GROWN`] for a claim that is to request `to`, if that is more than its manifest's `from`.
pub(crate) fn mark(from: Quantity, to: Quantity) -> Option<String> {
    (to > from).then(|| format!("{from}-to-{to}"))
}

/// What the claim's manifest last said, if the claim has grown beyond that. A later request that is
/// not ours came from the manifest.
pub(crate) fn source_size(metadata: &Metadata, request: Quantity) -> Option<Quantity> {
    let (from, to) = metadata.label(GROWN)?.split_once("-to-")?;
    let (from, to): (Quantity, Quantity) = (from.parse().ok()?, to.parse().ok()?);
    (to.bytes() == request.bytes() && from < to).then_some(from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::gib;

    #[test]
    fn a_mark_tells_the_sources_size_until_someone_else_changes_the_request() {
        let source = |label: &str, request| {
            let labels = [(GROWN.into(), label.into())].into();
            let metadata = Metadata {
                labels,
                ..Metadata::default()
            };
            source_size(&metadata, gib(request))
        };
        let label = mark(gib(10), gib(15)).unwrap();
        assert_eq!(label, "10Gi-to-15Gi");
        assert_eq!(
            [source(&label, 15), source(&label, 20)],
            [Some(gib(10)), None]
        );
        assert_eq!(
            [source("true", 15), source("20Gi-to-15Gi", 15)],
            [None, None]
        );
        assert_eq!(mark(gib(10), gib(10)), None);
    }
}
