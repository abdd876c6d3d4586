//! Go's flag syntax.

use super::{Flags, Invocation, sidecar_flags};
use crate::{
    cli,
    model::{fixtures::seeded, go},
    sidecar::settings::Settings,
};
use proptest::prelude::*;
use std::time::Duration;

fn settings(words: &[&str]) -> Settings {
    match cli::parse(words.iter().map(Into::into).collect()) {
        Ok(Invocation::Sidecar(settings)) => *settings,
        other => panic!("{words:?}: {other:?}"),
    }
}

#[test]
fn a_boolean_stands_bare_or_takes_any_of_gos_spellings() {
    for (suffix, expected) in [
        ("", true),
        ("=1", true),
        ("=t", true),
        ("=TRUE", true),
        ("=0", false),
        ("=F", false),
        ("=False", false),
    ] {
        assert_eq!(
            settings(&[&format!("-leader-election{suffix}")])
                .service
                .timings
                .is_some(),
            expected,
            "{suffix}"
        );
    }
}

#[test]
fn flags_end_at_the_first_other_word_as_in_go() {
    let (flags, ignored) = sidecar_flags(
        ["--leader-election", "false", "--workers=3"]
            .map(Into::into)
            .into(),
    )
    .unwrap();
    assert_eq!((flags.service.leader_election, flags.workers), (true, 10));
    assert_eq!(ignored, ["false", "--workers=3"]);
    assert_eq!(settings(&["--v=1", "--", "--v=2"]).service.verbosity, 1);
}

#[test]
fn other_stray_words_and_values_that_name_a_subcommand_keep_gos_meaning() {
    for line in [
        "--kubeconfig=K true",
        "--kubeconfig status",
        "-leader-election-namespace wait",
        "--dry-run csi-resizer",
        "--leader-election true --leader-election-namespace resizer",
    ] {
        let words: Vec<_> = line.split(' ').collect();
        let is_stray = words
            .iter()
            .any(|word| ["true", "csi-resizer"].contains(word));
        assert_eq!(
            settings(&words).service.warnings.len(),
            usize::from(is_stray),
            "{line}"
        );
    }
}

#[cfg(feature = "ctl")]
#[test]
fn a_subcommands_flags_may_come_before_it() {
    let parsed = |line: &str| {
        format!(
            "{:?}",
            cli::parse(line.split(' ').map(Into::into).collect()).unwrap()
        )
    };
    for (before, after) in [
        ("-n demo status", "status -n demo"),
        ("-n status wait data", "wait data -n status"),
        ("-ndemo -o json -w status", "status -n demo -o json -w"),
        (
            "--kubeconfig K --as=me -A status",
            "status -A --as me --kubeconfig=K",
        ),
        (
            "--dry-run -l a=b resize --by 5%",
            "resize --by 5% -l a=b --dry-run=server",
        ),
        (
            "--context c wait sts a b",
            "wait statefulset/a sts/b --context c",
        ),
        ("--kubeconfig=K version", "--version"),
    ] {
        assert_eq!(parsed(before), parsed(after));
    }
}

#[test]
fn a_value_may_start_with_a_dash_or_be_empty() {
    assert_eq!(settings(&["-kube-api-qps", "-1"]).service.rate, None);
    let blank = settings(&[
        "--kubeconfig=",
        "--master",
        "",
        "--http-endpoint=",
        "--metrics-address=:9",
        "--feature-gates=",
    ]);
    assert_eq!(
        (
            blank.service.kubeconfig,
            blank.service.master,
            blank.service.endpoint.map(|it| it.port)
        ),
        (None, None, Some(9))
    );
}

#[test]
fn an_explicit_timeout_overrides_both_of_the_others() {
    let timeouts = |words| {
        (
            settings(words).expand_timeout.as_secs(),
            settings(words).modify_timeout.as_secs(),
        )
    };
    assert_eq!(timeouts(&[]), (10, 10));
    assert_eq!(timeouts(&["--resize-timeout=1m"]), (60, 10));
    assert_eq!(
        timeouts(&[
            "--timeout=10s",
            "--resize-timeout=1m",
            "--modify-timeout=2m"
        ]),
        (10, 10)
    );
}

#[test]
fn repeated_gates_add_up_and_the_last_word_wins() {
    let first = "--feature-gates=AnnotateFsResize=false, VolumeAttributesClass=false";
    let rules = settings(&[first, "-feature-gates", "VolumeAttributesClass=true"]).gates;
    assert_eq!(
        (rules.annotate, rules.classes, rules.recover),
        (false, true, true)
    );
}

#[test]
fn flags_that_mean_nothing_here_are_accepted() {
    let inert = [
        "--automaxprocs",
        "-logtostderr",
        "--vmodule",
        "a=1",
        "--log-flush-frequency=5s",
        "--log-json-split-stream=false",
    ];
    assert_eq!(
        settings(
            &[
                &inert[..],
                &[
                    "--log-text-info-buffer-size",
                    "1Mi",
                    "-stderrthreshold=INFO",
                    "-v=3"
                ]
            ]
            .concat()
        )
        .service
        .verbosity,
        3
    );
}

#[test]
fn durations_and_counts_read_as_in_go() {
    let millis = [
        ("0", 0),
        ("1h30m", 5_400_000),
        ("1.5s", 1500),
        (".5m", 30_000),
        ("+2000\u{b5}s", 2),
        ("1s1s", 2000),
        ("-0s", 0),
    ];
    for (text, expected) in millis {
        assert_eq!(
            go::duration(text),
            Ok(Duration::from_millis(expected)),
            "{text}"
        );
    }
    for text in [
        "", "10", "s", "1d", "1.2.3s", "-1s", "1 s", "2562048h", ".s", "1s2",
    ] {
        assert!(go::duration(text).is_err(), "{text:?}");
    }
    assert_eq!(
        ["0", "+7", "010", "0x1F", "0b11", "1_000"].map(go::count),
        [0, 7, 8, 31, 3, 1000].map(Ok)
    );
    for text in [
        "",
        "-1",
        "08",
        "0x",
        "1__0",
        "_1",
        "++1",
        "1.0",
        "4294967296",
    ] {
        assert!(go::count(text).is_err(), "{text:?}");
    }
}

/// `UPDATE_DOCS=1` rewrites the page.
#[cfg(all(feature = "autoscaler", feature = "ctl"))]
#[test]
fn the_flag_reference_is_what_help_prints() {
    let help = |words: &[&str]| {
        cli::parse(words.iter().map(Into::into).collect())
            .unwrap_err()
            .to_string()
    };
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut parts: Vec<_> = page.split("```").map(String::from).collect();
    let blocks: Vec<_> = parts
        .iter_mut()
        .filter(|part| part.starts_with("text\n"))
        .collect();
    assert_eq!(blocks.len(), 7);
    let mut shown = std::collections::HashSet::new();
    for (block, words) in blocks.into_iter().zip([
        &["-h"][..],
        &["status", "--help"],
        &["wait", "--help"],
        &["resize", "--help"],
        &["usage", "--help"],
        &["guard", "--help"],
        &["autoscaler", "--help"],
    ]) {
        let help = help(words);
        let lines: Vec<_> = help.lines().map(str::trim_end).collect();
        let mut groups: Vec<_> = lines
            .split(|line| line.is_empty())
            .map(|it| it.join("\n"))
            .collect();
        groups.retain(|group| shown.insert(group.clone()));
        *block = format!("text\n{}\n", groups.join("\n\n"));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, parts.join("```")).unwrap();
    }
    assert!(
        page == parts.join("```"),
        "docs/flags.md is out of step; run this test with UPDATE_DOCS=1"
    );
}

fn known_flag() -> impl Strategy<Value = String> {
    prop::sample::select(
        Flags::go_command()
            .get_arguments()
            .filter_map(|it| it.get_long().map(String::from))
            .collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_means_the_same_and_the_last_repeat_wins(spellings in prop::collection::vec(("--?", any::<bool>(), 1..999_u32), 1..4)) {
        let spell = |(dashes, joined, value): &(String, bool, u32)| format!("{dashes}workers{}{value}", if *joined { '=' } else { ' ' });
        let line = spellings.iter().map(spell).collect::<Vec<_>>().join(" ");
        prop_assert_eq!(settings(&line.split(' ').collect::<Vec<_>>()).workers, spellings.last().unwrap().2);
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(hours in 0..9999_u64, seconds in 0..9999_u64, nanos in 0..1_000_000_000_u32) {
        let parsed = go::duration(&format!("{hours}h{seconds}.{nanos:09}s"));
        prop_assert_eq!(parsed, Ok(Duration::new(hours * 3600 + seconds, nanos)));
    }

    #[test]
    fn any_value_is_accepted_or_refused_by_the_flags_name(flag in known_flag(), value in "[-+0-9._:=,/a-z\u{b5}]{0,30}|\\PC{0,8}") {
        match cli::parse(vec!["--leader-election".into(), format!("-{flag}={value}").into()]) {
            Ok(Invocation::Sidecar(settings)) => prop_assert_eq!(settings.service.check(), Ok(())),
            Ok(_) => prop_assert_eq!(flag, "version"),
            Err(error) => prop_assert!(error.exit_code() == 2 && error.to_string().contains(&flag), "{}", error),
        }
    }
}
