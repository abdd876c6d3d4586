//! Whoever may edit a claim, its set or its class can put anything in our annotations.

use super::*;
use crate::model::fixtures::seeded;
use proptest::prelude::*;

const NAMES: &str = "max-size|min-size|min-free|min-step|same-size|handed-over|changes-per-day|busy-per-tib|history|\
    allowed-size|template-size|template-size-by|kept-at|nudged-at|saved-statefulset|when-deleted|update-strategy|\
    holder-lock|[a-z-]{1,12}";

fn value() -> impl Strategy<Value = String> {
    let number = || {
        prop_oneof![
            Just(u64::MAX),
            Just(i64::MAX as u64),
            0..3_u64,
            any::<u64>()
        ]
    };
    let history = (number(), number(), 0..1_i64 << 41).prop_map(|(a, b, time)| {
        let before = json!({"capacityBytes": a, "usedBytes": b, "inodes": a, "availableBytes": a});
        let step = json!({"time": time, "fromBytes": a, "toBytes": b, "before": before, "reason": "CrashLoop"});
        let changes = [json!({"time": time, "bytes": a})];
        json!({"version": 1, "uid": "UID", "changes": changes, "lastStep": step, "steps": [step]}).to_string()
    });
    let piece = "(data=|wal=|-|\\+)?[0-9]{0,24}(\\.[0-9]{0,3})?(Ki|Gi|Ei|e99|m|%|h|,)?|\\PC{0,12}|true|off|NaN%";
    let oversized =
        (piece, 9000..30_000_usize).prop_map(|(it, bytes)| it.repeat(bytes / it.len().max(1)));
    prop_oneof![6 => piece, 2 => history, 1 => oversized]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_value_makes_the_policy_panic_keep_much_or_grow_an_empty_volume(
        annotations in prop::collection::vec((NAMES, value(), 0..3), 1..5),
        is_full in any::<bool>(),
    ) {
        let mut scene = Scene::new();
        let mut own = json!({});
        for (name, value, place) in &annotations {
            let value = value.replace("UID", scene.claim.uid.as_str());
            match place {
                0 => own["annotations"][format!("csi-resizer/{name}")] = value.into(),
                1 => annotate(&mut scene.set.metadata, name, &value),
                _ => annotate(&mut scene.class.metadata, name, &value),
            }
        }
        scene.claim = summary("data-db-0", 100, &own);
        prop_assert!(scene.claim.annotations.iter().all(|(_, it)| it.len() <= 8 << 10));
        scene.restart();
        scene.measure(if is_full { 100.0 } else { 0.0 });
        let verdict = scene.decision().verdict;
        prop_assert!(verdict.message(scene.now).unwrap_or_default().len() < 4096);
        if let Verdict::Grow(step) = verdict {
            // Only a valid size or margin, which is what its writer asked for, can need one.
            let is_asked = matches!(step.trigger, Trigger::MinSize | Trigger::TemplateSize)
                || matches!(step.trigger, Trigger::Margin(it) if it.share_of(100 * GIB) > 1.0);
            prop_assert!((is_full || is_asked) && step.to <= 1000 * GIB, "{:?}", step);
        }
    }
}

#[test]
fn of_thousands_of_annotations_only_a_mistyped_one_is_kept() {
    let names = (0..5000).flat_map(|it| [format!("max-size{it}"), format!("other-{it}")]);
    let all: Value = names.map(|it| (format!("csi-resizer/{it}"), "1")).collect();
    let claim = summary("data-db-0", 1, &json!({"annotations": all}));
    assert_eq!(claim.annotations.len(), 1);
}
