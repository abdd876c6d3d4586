use super::*;

fn ceiling(scene: &Scene) -> Option<String> {
    scene.decision().ceiling.map(|it| it.to_string())
}

#[test]
fn the_nearest_annotation_wins_and_off_opts_out() {
    let mut scene = Scene::unenrolled();
    scene.measure(99.0);
    assert_eq!(scene.outcome(), "NotEnrolled");
    annotate(&mut scene.class.metadata, "max-size", "3Ti");
    annotate(&mut scene.set.metadata, "max-size", "wal=200Gi");
    assert_eq!(ceiling(&scene).unwrap(), "3Ti");
    annotate(&mut scene.set.metadata, "max-size", "data=2Ti, wal=200Gi");
    assert_eq!(ceiling(&scene).unwrap(), "2Ti");
    scene.annotate("max-size", " 1Ti\n");
    assert_eq!(ceiling(&scene).unwrap(), "1Ti");
    for off in ["off", "Off", "false"] {
        scene.annotate("max-size", off);
        assert_eq!(scene.outcome(), "NotEnrolled");
    }
}

#[test]
fn a_bad_value_grows_nothing_and_names_its_cause() {
    for (name, value, cause) in [
        ("max-size", "500", "500Gi"),
        ("max-size", "1TB", "1Ti"),
        ("max-size", "", "\"\""),
        ("max-size", "+10Gi", "a whole size"),
        ("max-size", "data=1Ti", "belong on a StatefulSet"),
        ("min-size", "-1Gi", "-1Gi"),
        ("min-free", "10", "Did you mean 10% or 10Gi?"),
        ("min-free", "100%", "50 at most"),
        ("min-free", "80%", "did you mean 20%?"),
        ("min-free", "20Ti", "can never be free"),
        ("changes-per-day", "0", "above zero"),
        ("busy-per-tib", "6", "\"6\""),
        ("handed-over", "yes", "expected true"),
        ("maxsize", "1Ti", "Did you mean csi-resizer/max-size?"),
        ("history", "{", "Remove it"),
    ] {
        let mut scene = Scene::using(99.0);
        scene.annotate(name, value);
        assert_eq!(scene.outcome(), "InvalidAnnotation", "{name}: {value}");
        let message = scene.message();
        assert!(
            message.contains(name) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn the_object_that_bears_a_bad_value_is_blamed() {
    let source = |scene: &Scene| match scene.decision().verdict {
        Verdict::Invalid(invalid, _) => invalid.source,
        other => panic!("{other:?}"),
    };
    let mut scene = Scene::using(99.0);
    annotate(&mut scene.set.metadata, "max-size", "data=1Ti,logs=1Ti");
    assert!(matches!(source(&scene), AnnotationSource::StatefulSet(..)));
    assert!(
        scene
            .message()
            .contains("no template logs; it has data, wal")
    );
    annotate(&mut scene.class.metadata, "min-size", "150Gi");
    assert!(matches!(source(&scene), AnnotationSource::StorageClass(..)));
}

#[test]
fn min_size_needs_no_sample_and_is_all_or_nothing() {
    let mut scene = Scene::unenrolled();
    scene.claim.is_block = true;
    annotate(&mut scene.set.metadata, "min-size", "data=350.5Gi,wal=2Gi");
    scene.leave_in_quota(250);
    assert_eq!(scene.outcome(), "Quota");
    scene.leave_in_quota(251);
    assert_eq!(scene.outcome(), "358912Mi");
    scene.step();
    assert_eq!(scene.outcome(), "Enough");
    annotate(&mut scene.set.metadata, "min-size", "50Gi");
    assert_eq!(scene.outcome(), "Enough");
}

#[test]
fn a_min_size_that_was_taken_back_is_not_asked_for_again() {
    let mut scene = Scene::unenrolled();
    scene.annotate("min-size", "150Gi");
    scene.write();
    scene.claim.request = 120 * GIB;
    scene.finish();
    assert_eq!(scene.outcome(), "DidNotHelp");
}

#[test]
fn a_tenfold_min_size_is_a_typo_unless_it_is_confirmed_or_a_sibling_is_that_large() {
    let mut scene = Scene::unenrolled();
    annotate(&mut scene.set.metadata, "min-size", "150Ti");
    assert!(scene.message().contains("Did you mean 150Gi?"));
    annotate(&mut scene.set.metadata, "allowed-size", "150Ti");
    assert_eq!(scene.outcome(), "150Ti");

    annotate(&mut scene.set.metadata, "min-size", "2Ti");
    assert_eq!(scene.outcome(), "InvalidAnnotation");
    let sibling = Box::new(summary("data-db-1", 2048, &Value::Null));
    (scene.siblings).set(ObjectKey::new("ns", "data-db-1"), Some(sibling));
    scene.write();
    // The admission policy against typos would refuse the step without it.
    assert!(
        scene
            .claim
            .annotations
            .contains(&("csi-resizer/allowed-size".into(), "2Ti".into()))
    );
}

#[test]
fn a_managed_claim_is_told_at_enrolment_and_left_until_it_is_handed_over() {
    let made = json!([{"manager": "backups", "fieldsV1": {"f:spec": {"f:accessModes": {}}}}]);
    let mut scene = Scene::using(1.0);
    scene.claim = summary("data-db-0", 100, &json!({"managedFields": made}));
    assert!(
        scene
            .message()
            .contains("the field manager backups wrote its spec")
    );
    scene.fill(95.0, 0.0);
    assert_eq!(
        (scene.outcome(), scene.decision().write),
        ("Managed".into(), None)
    );

    annotate(&mut scene.class.metadata, "handed-over", "true");
    assert!(scene.message().contains("must name field managers"));
    annotate(&mut scene.class.metadata, "handed-over", "velero");
    assert_eq!(scene.outcome(), "Managed");
    annotate(&mut scene.class.metadata, "handed-over", "velero, backups");
    assert_eq!(scene.outcome(), "110Gi");
    annotate(&mut scene.set.metadata, "handed-over", "false");
    assert_eq!(scene.outcome(), "Managed");
    scene.annotate("handed-over", "true");
    assert_eq!(scene.outcome(), "Managed");
    scene.guard = Some(Guard::Validating);
    assert_eq!(scene.outcome(), "110Gi");
}

#[test]
fn while_its_set_is_being_replaced_a_claim_waits_though_it_is_handed_over() {
    let mut scene = Scene::using(95.0);
    scene.set = StatefulSet::default();
    assert!(scene.message().contains("its StatefulSet does not exist"));
    scene.annotate("handed-over", "true");
    for (holder, outcome) in [("wal-other-0", "110Gi"), ("wal-db-0", "Managed")] {
        let saved = json!({"annotations": {"csi-resizer/saved-statefulset": "anything"}});
        let claim = summary(holder, 1, &saved);
        (scene.siblings).set(ObjectKey::new("ns", holder), Some(claim.into()));
        assert_eq!(scene.outcome(), outcome);
    }
}

#[test]
fn a_claim_that_cannot_be_expanded_or_is_going_is_left() {
    let mut scene = Scene::using(95.0);
    scene.class.allows_expansion = false;
    assert_eq!(scene.outcome(), "NotExpandable");
    scene.claim.is_live = false;
    assert_eq!(scene.outcome(), "NotEnrolled");
}

#[test]
fn an_annotation_on_the_claim_template_reaches_a_claim_that_is_older() {
    let mut scene = Scene::unenrolled();
    scene.measure(95.0);
    let template = &mut scene.set.templates[0].annotations;
    template.insert("csi-resizer/max-size".into(), "105Gi".into());
    assert_eq!(scene.outcome(), "105Gi");
}

#[test]
fn a_min_size_that_is_too_large_does_not_stop_a_volume_from_growing_as_it_fills() {
    let mut scene = Scene::using(5.0);
    scene.annotate("min-size", "20Ti");
    assert!(
        scene
            .message()
            .starts_with("csi-resizer/min-size is not acted on")
    );
    assert!(scene.message().contains("above the csi-resizer/max-size"));
    assert_eq!(scene.outcome(), "InvalidAnnotation");
    scene.measure(91.0);
    assert_eq!(scene.outcome(), "110Gi");
}
