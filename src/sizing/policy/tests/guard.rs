//! The size in a StatefulSet's source, and the mark that the guard goes by.

use super::*;

/// Its stored template says 100Gi.
fn with_source(size: &str) -> Scene {
    let mut scene = Scene::unenrolled();
    scene.set.templates[0].request = gib(100);
    annotate(
        &mut scene.set.metadata,
        "template-size",
        &format!("data={size},wal=1Gi"),
    );
    scene
}

#[test]
fn a_claim_follows_a_larger_source_with_no_annotation_of_the_users() {
    assert_eq!(Scene::unenrolled().outcome(), "NotEnrolled");
    assert_eq!(with_source("100Gi").outcome(), "Enough");
    let mut scene = with_source("150Gi");
    assert_eq!(scene.outcome(), "150Gi");
    assert!(scene.message().contains("source of its StatefulSet"));
    scene.annotate("min-size", "200Gi");
    assert_eq!(scene.outcome(), "200Gi");
}

#[test]
fn after_a_rollback_a_new_claim_gets_what_another_has_reached_and_no_more() {
    let mut first = with_source("150Gi");
    first.write();
    let mut later = with_source("100Gi");
    let mut beside = |sibling: &ClaimSummary| {
        let key = ObjectKey::new("ns", "data-db-1");
        later.siblings.set(key, Some(sibling.clone().into()));
        later.outcome()
    };
    assert_eq!(beside(&first.claim), "Enough");
    first.finish();
    assert_eq!(beside(&first.claim), "150Gi");
    first.resize(400);
    assert_eq!(beside(&first.claim), "150Gi");
    first.annotate("template-size", "900Gi");
    assert_eq!(beside(&first.claim), "Enough");
}

#[test]
fn a_slip_in_the_source_is_told_on_the_set_and_stops_no_other_step() {
    for (size, cause) in [
        ("150Ti", "Did you mean 150Gi?"),
        ("600Gi", "above the csi-resizer/max-size"),
        ("lots", "not a quantity"),
    ] {
        let mut scene = with_source(size);
        let ceiling = if size == "600Gi" { "500Gi" } else { "500Ti" };
        scene.annotate("max-size", ceiling);
        scene.annotate("template-size", "100Gi");
        scene.measure(10.0);
        let Verdict::Invalid(invalid, _) = scene.decision().verdict else {
            panic!("{size}")
        };
        assert!(matches!(invalid.source, AnnotationSource::StatefulSet(..)));
        let said = scene.message();
        assert!(
            said.contains("not acted on") && said.contains(cause),
            "{said}"
        );
        scene.fill(95.0, 0.0);
        assert_eq!(scene.outcome(), "110Gi");
    }
    let mut meant = with_source("2Ti");
    annotate(&mut meant.set.metadata, "allowed-size", "2Ti");
    assert_eq!(meant.outcome(), "2Ti");
}

#[test]
fn a_step_marks_a_claim_unless_kubernetes_made_it() {
    let mark = |metadata: Value| {
        let mut scene = Scene::new();
        scene.claim = summary("data-db-0", 100, &metadata);
        scene.annotate("min-size", "150Gi");
        match scene.decision().write {
            Some(Write::Edit { mark, .. }) => mark,
            other => panic!("{other:?}"),
        }
    };
    let made =
        json!([{"manager": "kubectl-create", "fieldsV1": {"f:spec": {"f:accessModes": {}}}}]);
    assert_eq!(mark(Value::Null), None);
    assert_eq!(
        mark(json!({"managedFields": made})).unwrap(),
        "100Gi-to-150Gi"
    );
    let again = json!({"managedFields": made, "labels": {"csi-resizer/grown": "80Gi-to-100Gi"}});
    assert_eq!(mark(again).unwrap(), "80Gi-to-150Gi");
}
