//! Node selectors, as the scheduler reads them.

use csi_resizer::model::{Affinity, AffinityTerm, Node, Requirement};

fn node() -> Node {
    Node { name: "n1".into(), labels: [("rack".into(), "a".into()), ("disks".into(), "10".into())].into() }
}

/// `key operator value...`
fn rules(texts: &[&str]) -> Vec<Requirement> {
    let rule = |text: &&str| {
        let mut words = text.split(' ').map(String::from);
        Requirement { key: words.next().unwrap(), operator: words.next().unwrap(), values: words.collect() }
    };
    texts.iter().map(rule).collect()
}

fn term(labels: &[&str], fields: &[&str]) -> AffinityTerm {
    AffinityTerm { labels: rules(labels), fields: rules(fields) }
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
    for (rule, expected) in selecting.map(|it| (it, true)).into_iter().chain(refusing.map(|it| (it, false))) {
        assert_eq!(Affinity(vec![term(&[rule], &[])]).selects(&node()), expected, "{rule}");
    }
}

#[test]
fn any_term_selects_and_all_of_a_terms_requirements_must_hold() {
    let selects = |terms| Affinity(terms).selects(&node());
    assert!(selects(vec![term(&["rack In b"], &[]), term(&["rack In a"], &["metadata.name In n1"])]));
    assert!(!selects(vec![term(&["rack In a", "disks Gt 99"], &[])]));
    assert!(!selects(vec![term(&["rack In a"], &["metadata.name NotIn n1"])]));
    assert!(!selects(vec![term(&[], &[])]) && !selects(vec![]));
}
