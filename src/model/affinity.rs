//! Which nodes a volume's node affinity selects.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

/// Selects a node if any term does.
#[derive(Clone, Debug, PartialEq)]
pub struct Affinity(pub Vec<Term>);

/// Selects a node that meets every requirement. An empty term selects none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Term {
    pub labels: Vec<Requirement>,
    pub fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq)]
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

impl Term {
    fn selects(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
            && self.labels.iter().all(|rule| rule.admits(node.labels.get(&rule.key)))
            && self.fields.iter().all(|rule| rule.key == "metadata.name" && rule.admits(Some(&node.name)))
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
