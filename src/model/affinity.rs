//! Which nodes a volume's node affinity selects.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

/// Selects a node if any term does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affinity(pub Vec<SelectorTerm>);

/// Selects a node that meets every requirement. An empty term selects none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SelectorTerm {
    pub labels: Vec<Requirement>,
    pub fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Affinity {
    pub fn selects(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.selects(node))
    }
}

impl SelectorTerm {
    fn selects(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
            && self
                .labels
                .iter()
                .all(|rule| rule.admits(node.labels.get(&rule.key)))
            && self
                .fields
                .iter()
                .all(|rule| rule.key == "metadata.name" && rule.admits(Some(&node.name)))
    }
}

impl Requirement {
    fn admits(&self, value: Option<&String>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        let numbers = || match self.values.as_slice() {
            [bound] => Some((value?.parse::<i64>().ok()?, bound.parse::<i64>().ok()?)),
            _ => None,
        };
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Node {
        Node {
            name: "n1".into(),
            labels: [("rack".into(), "a".into()), ("disks".into(), "10".into())].into(),
        }
    }

    /// `key operator value...`
    fn rules(texts: &[&str]) -> Vec<Requirement> {
        let rule = |text: &&str| {
            let mut words = text.split(' ').map(String::from);
            Requirement {
                key: words.next().unwrap(),
                operator: words.next().unwrap(),
                values: words.collect(),
            }
        };
        texts.iter().map(rule).collect()
    }

    fn term(labels: &[&str], fields: &[&str]) -> SelectorTerm {
        SelectorTerm {
            labels: rules(labels),
            fields: rules(fields),
        }
    }

    #[test]
    fn every_operator() {
        let selecting = [
            "rack In b a",
            "rack NotIn b",
            "zone NotIn b",
            "rack Exists",
            "zone DoesNotExist",
            "disks Gt 9",
            "disks Lt 11",
        ];
        let refusing = [
            "rack In b",
            "zone In a",
            "rack NotIn a",
            "zone Exists",
            "rack DoesNotExist",
            "disks Gt 10",
            "disks Lt 10",
            "rack Gt 1",
            "zone Lt 1",
            "disks Gt 1 2",
            "rack Near a",
        ];
        for (rule, expected) in selecting
            .map(|it| (it, true))
            .into_iter()
            .chain(refusing.map(|it| (it, false)))
        {
            assert_eq!(
                Affinity(vec![term(&[rule], &[])]).selects(&node()),
                expected,
                "{rule}"
            );
        }
    }

    #[test]
    fn any_term_selects_and_all_of_a_terms_requirements_must_hold() {
        let selects = |terms| Affinity(terms).selects(&node());
        assert!(selects(vec![
            term(&["rack In b"], &[]),
            term(&["rack In a"], &["metadata.name In n1"])
        ]));
        assert!(!selects(vec![term(&["rack In a", "disks Gt 99"], &[])]));
        assert!(!selects(vec![term(
            &["rack In a"],
            &["metadata.name NotIn n1"]
        )]));
        assert!(!selects(vec![term(&[], &[])]) && !selects(vec![]));
    }
}
