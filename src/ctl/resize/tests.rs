use super::{
    Findings, Options, checks, finish,
    plan::{Edit, plan},
};
use crate::{
    cli::{self, Invocation},
    ctl::{
        Verb,
        cluster::selection::{Membership, Selected, Selection},
        gather::Facts,
    },
    k8s::election::LeaseHolder,
    model::{
        Claim, ObjectKey,
        fixtures::{DRIVER, gib, pair},
    },
};

pub(crate) fn options(line: &str) -> Result<Options, String> {
    let words = line.replace('\'', "");
    let words = words
        .split_whitespace()
        .skip_while(|word| *word != "resize");
    match cli::parse(words.map(Into::into).collect()).map_err(|it| it.to_string())? {
        Invocation::Command(command) => match command.verb {
            Verb::Resize(options) => Ok(options),
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    }
}

/// Claims of the set `db`, each by its template and its size in Gi.
fn selection(claims: &[(&str, i64)]) -> Selection {
    let selected = |(at, (template, size)): (usize, &(&str, i64))| Selected {
        claim: Claim {
            storage_class: Some("gp3".into()),
            ..pair(&format!("{template}-db-{at}"), *size).0
        },
        membership: Some(Membership {
            set: ObjectKey::new("ns", "db"),
            template: template.to_string(),
            is_scaled_down: false,
        }),
        ..Selected::default()
    };
    Selection {
        claims: claims.iter().enumerate().map(selected).collect(),
        ..Selection::default()
    }
}

fn outcomes(selection: &Selection, flags: &str) -> Vec<String> {
    let outcome = |edit: Edit| match edit.refusal.clone() {
        Some(why) => why,
        None if edit.is_larger => "larger".into(),
        None => edit.size().map_or("unchanged".into(), |size| size.typed()),
    };
    let edits = plan(
        selection,
        &options(&format!("resize sts/db {flags}")).unwrap(),
    );
    edits.into_iter().map(outcome).collect()
}

#[test]
fn a_larger_claim_is_left_unless_all_of_its_template_are_larger() {
    let claims = selection(&[("data", 100), ("data", 200), ("wal", 20)]);
    assert_eq!(
        outcomes(&claims, "--size data=150Gi --size wal=40Gi"),
        ["150Gi", "larger", "40Gi"]
    );
    assert_eq!(
        outcomes(&claims, "--size data=100Gi,wal=20Gi"),
        ["unchanged", "larger", "unchanged"]
    );
    assert!(outcomes(&claims, "--size data=150Gi,wal=4Gi")[2].contains("a disk cannot shrink"));
}

#[test]
fn going_back_after_a_typo_is_never_answered_with_by() {
    assert!(outcomes(&selection(&[("data", 100)]), "--size 20Gi")[0].ends_with("--by 20Gi?"));
    let mut grown = selection(&[("data", 1000)]);
    assert!(outcomes(&grown, "--size 100Gi")[0].ends_with("copy the data to a new PVC."));
    grown.claims[0].claim.resize.allocated = Some(gib(1000));
    assert!(outcomes(&grown, "--size 150Gi")[0].ends_with("copy the data to a new PVC."));
}

#[test]
fn a_fractional_size_is_kept_and_equals_its_rounded_form() {
    let mut claims = selection(&[("data", 1)]);
    assert_eq!(outcomes(&claims, "--size 1.2Gi"), ["1.2Gi"]);
    for request in ["1.2Gi", "1288490189"] {
        let claim = &mut claims.claims[0].claim;
        claim.request = request.parse().unwrap();
        claim.resize.capacity = gib(2);
        assert_eq!(outcomes(&claims, "--size 1.2Gi"), ["unchanged"]);
    }
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    for (line, cause) in [
        ("resize data --size data=2Gi", "needs only StatefulSets"),
        ("resize -l a=b --size data=2Gi", "needs only StatefulSets"),
        ("resize sts/db --size data=2Gi --size 3Gi", "TEMPLATE=SIZE"),
        (
            "resize sts/db --size data=2Gi --template wal",
            "different templates",
        ),
        ("resize -A --size 2Gi", "selector"),
        ("resize data --size 2Gi --batch 0", "--batch"),
    ] {
        assert!(options(line).is_err_and(|it| it.contains(cause)), "{line}");
    }
}

#[test]
fn the_finishing_commands_reach_the_same_sizes_however_far_the_run_came() {
    let lines = [
        "--size 150Gi --class fast --update-template --manifest-dir /saved --yes --wait",
        "--size data=150Gi,wal=150Gi --batch 2 --force",
        "--by 10% --class fast --update-template --manifest-dir /saved",
        "--by 5Gi",
    ];
    for (line, done) in lines
        .iter()
        .flat_map(|line| (0..3).map(move |done| (line, done)))
    {
        let first = options(&format!("resize sts/db {line}")).unwrap();
        let mut claims = selection(&[("data", 100), ("data", 100), ("wal", 20)]);
        let edits = plan(&claims, &first);
        for (selected, edit) in claims.claims.iter_mut().zip(&edits).take(done) {
            selected.claim = edit.edited();
        }
        let left: Vec<_> = edits[done..].iter().collect();
        let commands = finish::commands(&first, "ns", &edits, &left, first.update_template);
        for command in &commands {
            let again = options(command).unwrap();
            assert!(
                again.by.is_none()
                    && again.manifest_dir == first.manifest_dir
                    && again.batch == first.batch,
                "{command}"
            );
            let names_all = again.targets.set_names().next().is_some();
            for (at, edit) in plan(&claims, &again).iter().enumerate() {
                if names_all || command.contains(edit.claim.key.name()) {
                    claims.claims[at].claim = edit.edited();
                }
            }
        }
        let wishes = |claim: &Claim| (claim.request, claim.attributes_class.clone());
        let reached: Vec<_> = claims.claims.iter().map(|it| wishes(&it.claim)).collect();
        let meant: Vec<_> = edits.iter().map(|edit| wishes(&edit.edited())).collect();
        assert_eq!(reached, meant, "{commands:?}");
        assert_eq!(
            commands.iter().any(|it| it.contains("--update-template")),
            first.update_template
        );
    }
}

#[test]
fn no_lease_is_a_note_and_a_vacant_one_a_refusal_and_each_is_said_once() {
    let claims = selection(&[("data", 1), ("data", 1)]);
    let options = options("resize sts/db --size 3Gi").unwrap();
    let edits = plan(&claims, &options);
    let lease = ObjectKey::new(
        "kube-system",
        &crate::k8s::election::LeaseName::for_driver(DRIVER, None),
    );
    for (holder, refusals, notes) in [(None, 0, 1), (Some(""), 1, 0), (Some("pod"), 0, 0)] {
        let volumes = claims.claims.iter().map(|it| {
            (
                ObjectKey::new("", &it.claim.volume),
                Some(pair(&it.claim.volume, 1).1),
            )
        });
        let holder = holder.map(|name| {
            (
                lease.clone(),
                LeaseHolder {
                    name: name.into(),
                    ..LeaseHolder::default()
                },
            )
        });
        let facts = Facts {
            volumes: volumes.collect::<crate::sizing::read::Objects<_>>().into(),
            leases: holder
                .into_iter()
                .collect::<crate::sizing::read::Objects<_>>()
                .into(),
            ..Facts::default()
        };
        let mut findings = Findings::default();
        checks::check(
            &edits.iter().collect::<Vec<_>>(),
            &[None, None],
            &facts,
            &options,
            &mut findings,
        );
        assert_eq!(
            [findings.refusals.0.len(), findings.notes.0.len()],
            [refusals, notes]
        );
        let warnings: Vec<_> = findings.warnings.0.iter().map(|it| it.sentence()).collect();
        assert_eq!(
            warnings,
            [
                "data-db-0, data-db-1: 3Gi is more than twice its 1Gi. A disk cannot shrink, so this cannot be undone."
            ]
        );
    }
}
