//! What a ResourceQuota charges for a claim, by the rules of Kubernetes' evaluator.

use crate::model::{Claim, Quantity, Requirement};
use std::{collections::BTreeMap, fmt};

const STORAGE: &str = "requests.storage";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quota {
    pub name: String,
    /// Of `scopeSelector`, and one with `Exists` for each of `scopes`. All must match.
    pub scopes: Vec<Requirement>,
    pub hard: BTreeMap<String, Quantity>,
    pub used: BTreeMap<String, Quantity>,
}

/// A limit that some edits would pass.
#[derive(Debug, PartialEq)]
pub(crate) struct Excess<'a> {
    quota: &'a str,
    resource: &'a str,
    hard: Quantity,
    used: Quantity,
    needed: Quantity,
}

impl Quota {
    /// For all the edits together, each from one claim to another. The API server's dry run charges
    /// each one alone.
    pub(crate) fn excesses<'a>(&'a self, edits: &[(&Claim, Claim)]) -> Vec<Excess<'a>> {
        let excess = |(resource, hard, used): (&'a str, Quantity, Quantity)| {
            // What an edit frees is counted only later, by the quota controller.
            let added = edits.iter().map(|(old, new)| {
                let added = self.charge(resource, new).minus(self.charge(resource, old));
                added.max(Quantity::default())
            });
            let needed = added.fold(Quantity::from_bytes(0), Quantity::plus);
            let is_over = needed > Quantity::default() && used.plus(needed) > hard;
            is_over.then_some(Excess {
                quota: &self.name,
                resource,
                hard,
                used,
                needed,
            })
        };
        self.limits().filter_map(excess).collect()
    }

    /// How much the claim's request may rise, if this quota limits it.
    pub(crate) fn room_for(&self, claim: &Claim) -> Option<Quantity> {
        let limits = self.limits().filter(|(resource, ..)| {
            resource.ends_with(STORAGE) && self.charge(resource, claim) > Quantity::default()
        });
        limits.map(|(_, hard, used)| hard.minus(used)).min()
    }

    /// Each resource, with its limit and its use.
    fn limits(&self) -> impl Iterator<Item = (&str, Quantity, Quantity)> {
        let used = |resource| self.used.get(resource).copied();
        let hard = self.hard.iter();
        hard.filter_map(move |(resource, hard)| Some((resource.as_str(), *hard, used(resource)?)))
    }

    fn charge(&self, resource: &str, claim: &Claim) -> Quantity {
        let (class, counted) = match resource.split_once(".storageclass.storage.k8s.io/") {
            Some((class, counted)) => (Some(class), counted),
            None => (None, resource),
        };
        let applies = class.is_none_or(|class| claim.storage_class.as_deref() == Some(class))
            && self.scopes.iter().all(|scope| is_in(scope, claim));
        let storage = claim
            .request
            .max(claim.resize.allocated.unwrap_or_default());
        Quantity::from_bytes(match counted {
            _ if !applies => 0,
            STORAGE => storage.bytes().unwrap_or(i64::MAX),
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
            _ => 0,
        })
    }
}

fn is_in(scope: &Requirement, claim: &Claim) -> bool {
    let mut classes: Vec<_> = claim.named_classes().collect();
    classes.extend(claim.modify.current.as_deref());
    classes.retain(|class| !class.is_empty());
    let is_listed = |class: &&str| scope.values.iter().any(|value| value == class);
    match scope.operator.as_str() {
        _ if scope.key != "VolumeAttributesClass" => false,
        "In" => classes.iter().any(is_listed),
        "NotIn" => classes.is_empty() || !classes.iter().all(is_listed),
        "Exists" => !classes.is_empty(),
        _ => classes.is_empty(),
    }
}

impl fmt::Display for Excess<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            quota,
            resource,
            hard,
            used,
            needed,
        } = self;
        write!(
            f,
            "the ResourceQuota {quota} limits {resource} to {hard}, of which {used} is used, and this needs {needed} more"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{gib, pair};

    fn quota(scope: &str, resource: &str, hard: &str, used: &str) -> Quota {
        let words: Vec<_> = scope.split_whitespace().map(String::from).collect();
        let scope = (!words.is_empty()).then(|| Requirement {
            key: words[0].clone(),
            operator: words[1].clone(),
            values: words[2..].into(),
        });
        Quota {
            name: "q".into(),
            scopes: scope.into_iter().collect(),
            hard: [(resource.into(), hard.parse().unwrap())].into(),
            used: [(resource.into(), used.parse().unwrap())].into(),
        }
    }

    fn claim(size: i64, class: Option<&str>) -> Claim {
        Claim {
            storage_class: Some("gp3".into()),
            request: gib(size),
            attributes_class: class.map(String::from),
            ..pair("data", 1).0
        }
    }

    #[test]
    fn two_edits_are_charged_as_kubernetes_charges_them() {
        let by_class = "gp3.storageclass.storage.k8s.io/requests.storage";
        let count_by_class = "gp3.storageclass.storage.k8s.io/persistentvolumeclaims";
        let gold = "VolumeAttributesClass In gold";
        let cases = [
            ("", STORAGE, "5Gi", None, Some("4Gi")),
            ("", STORAGE, "6Gi", None, None),
            ("", by_class, "5Gi", None, Some("4Gi")),
            ("", &by_class.replace("gp3", "io2"), "2Gi", None, None),
            ("BestEffort Exists", STORAGE, "2Gi", None, None),
            ("VolumeAttributesClass Exists", STORAGE, "2Gi", None, None),
            (
                "VolumeAttributesClass Exists",
                STORAGE,
                "7Gi",
                Some("gold"),
                Some("6Gi"),
            ),
            (
                "VolumeAttributesClass DoesNotExist",
                STORAGE,
                "2Gi",
                Some("gold"),
                None,
            ),
            (
                "VolumeAttributesClass NotIn gold",
                STORAGE,
                "5Gi",
                Some("iron"),
                Some("4Gi"),
            ),
            (gold, STORAGE, "2Gi", Some("iron"), None),
            (
                gold,
                "persistentvolumeclaims",
                "2Gi",
                Some("gold"),
                Some("2"),
            ),
            (
                gold,
                "count/persistentvolumeclaims",
                "2Gi",
                Some("gold"),
                Some("2"),
            ),
            (gold, count_by_class, "2Gi", Some("gold"), Some("2")),
            ("", "persistentvolumeclaims", "1", Some("gold"), None),
        ];
        for (scope, resource, hard, class, needed) in cases {
            let old = claim(1, None);
            let edits = [(&old, claim(3, class)), (&old, claim(3, class))];
            let quota = quota(scope, resource, hard, "2Gi");
            let excess = quota.excesses(&edits).pop().map(|it| it.needed.to_string());
            assert_eq!(
                excess.as_deref(),
                needed,
                "{scope} {resource} {hard} {class:?}"
            );
        }
    }

    #[test]
    fn a_lowered_request_pays_for_no_other_and_an_allocation_is_paid_already() {
        let quota = quota("", STORAGE, "20Gi", "20Gi");
        let large = claim(9, None);
        let small = claim(1, None);
        assert_eq!(
            quota
                .excesses(&[(&large, claim(2, None)), (&small, claim(2, None))])
                .len(),
            1
        );
        let mut allocated = claim(2, None);
        allocated.resize.allocated = Some(gib(9));
        let raised = Claim {
            request: gib(5),
            ..allocated.clone()
        };
        assert_eq!(quota.excesses(&[(&allocated, raised)]), []);
    }

    #[test]
    fn only_a_limit_on_the_claims_storage_bounds_its_room() {
        let room = |scope, resource| quota(scope, resource, "9Gi", "2Gi").room_for(&claim(1, None));
        assert_eq!(room("", STORAGE), Some(gib(7)));
        assert_eq!(room("", "persistentvolumeclaims"), None);
        assert_eq!(room("VolumeAttributesClass Exists", STORAGE), None);
    }
}
