//! Where a claim's size differs from what its source says, or its StatefulSet's. It reads nothing.

use crate::{
    ctl::{
        explain::Item,
        gather::Facts,
        resize::{Remark, Remarks},
    },
    model::{ObjectKey, Quantity},
    sizing::{
        Member,
        policy::{ClaimSummary, Verdict},
        units,
    },
};
use std::collections::BTreeMap;

/// A source that asks for another size than the claim requests.
pub(crate) struct Source<'a> {
    pub bytes: u64,
    /// `None` is the claim's own manifest.
    member: Option<Member<'a>>,
}

impl<'a> Source<'a> {
    pub(crate) fn of(facts: &'a Facts, key: &ObjectKey, claim: &ClaimSummary) -> Option<Self> {
        if let Some(bytes) = claim.source_size {
            return Some(Self {
                bytes: bytes.get(),
                member: None,
            });
        }
        let member = facts.snapshot().member(key, claim)?;
        let size = *member
            .set
            .source_sizes()?
            .ok()?
            .get(&member.template.name)?;
        let bytes = size.bytes()?.try_into().ok()?;
        (bytes != claim.request).then_some(Self {
            bytes,
            member: Some(member),
        })
    }
}

/// One for each claim that has a manifest, and one for the claims of a set that stand alike.
/// If any are `named`, only for those.
pub(crate) fn remarks(
    facts: &Facts,
    named: &[ObjectKey],
    name: impl Fn(&ObjectKey) -> String,
) -> Remarks {
    let mut by_text = BTreeMap::<_, Vec<_>>::new();
    let mut own = Vec::new();
    for (key, claim) in facts.summaries.objects.all() {
        let Some(Source { bytes, member }) = Source::of(facts, key, claim) else {
            continue;
        };
        if !named.is_empty() && !named.contains(key) {
            continue;
        }
        let (request, source) = (units::size(claim.request), units::size(bytes));
        let Some(member) = member else {
            let text =
                format!("it has grown to {request}, and its manifest may still say {source}.");
            own.push(Remark::about(&name(key), text));
            continue;
        };
        let set = member.set.name();
        let mut text =
            format!("it requests {request}, and the source of StatefulSet {set} says {source}.");
        let mut command = None;
        if bytes > claim.size() {
            let (why, by_hand) = why_smaller(facts, key, claim);
            text = format!("{text} {why}");
            command = by_hand.then(|| grow_by_hand(member, bytes));
        }
        by_text.entry((text, command)).or_default().push(name(key));
    }
    let of_sets = (by_text.into_iter()).map(|((text, command), claims)| Remark {
        claims,
        text,
        command,
    });
    Remarks(of_sets.chain(own).collect())
}

/// The words, and whether they lead to a command that grows it by hand.
fn why_smaller(facts: &Facts, key: &ObjectKey, claim: &ClaimSummary) -> (String, bool) {
    let verdict = Item::of(facts, key, claim).and_then(|it| it.verdict);
    let obstacle =
        (verdict.as_deref()).filter(|it| matches!(it, Verdict::Invalid(..) | Verdict::Blocked(_)));
    match (
        obstacle.and_then(|it| it.message(facts.now)),
        facts.why_no_autoscaler(key.namespace()),
    ) {
        (Some(message), _) => (message, false),
        (None, Some(absence)) => (format!("{absence} To grow it by hand:"), true),
        (None, None) if verdict.is_some() => ("The autoscaler grows it.".into(), false),
        (None, None) => (
            "If the autoscaler cannot grow it, the PVC's events say why.".into(),
            false,
        ),
    }
}

fn grow_by_hand(Member { set, template, .. }: Member, bytes: u64) -> String {
    let size = Quantity::from_bytes(bytes.try_into().unwrap_or(i64::MAX));
    let (name, namespace) = (set.name(), set.key.namespace());
    format!(
        "csi-resizer resize sts/{name} -n {namespace} --size {}={size}",
        template.name
    )
}
