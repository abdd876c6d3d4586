//! The end-to-end tests on a chosen version of Kubernetes.

use anyhow::{Context, Result, ensure};
use testbed::binaries::{VERSION_VARIABLE, parse_minor};

/// Tests of what an API server before 1.32 does not have by default: the resize state, lowering a
/// request, and classes.
const NEED_1_32: &[&str] = &[
    "e2e::autoscaler::growth::changes_by_people",
    "e2e::autoscaler::refusals::a_step_that_the_provider",
    "e2e::sidecar::reports::",
    "e2e::ctl::fleet::a_batch",
    "e2e::ctl::fleet::waiting_is",
    "e2e::ctl::fleet::a_mistyped",
    "e2e::sidecar::dry_run::it_logs_each_step",
    "e2e::ctl::resize::one_failed_check",
    "e2e::ctl::resize::size_and_class",
    "e2e::ctl::resize::typos_are_refused",
    "e2e::ctl::targets::status_prints",
    "e2e::ctl::targets::wait_does_not_end",
    "e2e::ctl::causes::a_rate_limit",
    "e2e::ctl::explanations::a_larger_template",
    "e2e::sidecar::stalls::a_class_api",
    "e2e::ctl::causes::a_size_limit",
    "e2e::ctl::causes::a_timeout_wrapped",
    "e2e::ctl::causes::only_a_size_limit",
    "e2e::ctl::explanations::a_class_",
    "e2e::sidecar::fairness::waiting_pairs",
    "e2e::sidecar::answers::",
    "e2e::sidecar::modify::",
    "e2e::ctl::status::the_table",
    "e2e::ctl::status::an_infeasible_request",
    "e2e::ctl::status::wait_shows",
    "a_claim_that_has_an_allocation",
    "a_node_step_that_was_asked_for_once",
    "node_steps_that_kubelet_refused",
    "helm_takes_a_class_back",
    "finds_a_class_api",
    "claims_are_counted_by_state",
    "an_old_kubelet_that_finishes",
];

/// Before 1.34 a claim cannot go back to having no class, and MutatingAdmissionPolicy is not beta.
const NEED_1_34: &[&str] = &[
    "e2e::ctl::fleet::a_mistyped",
    "e2e::ctl::oddities::admission_",
    "e2e::ctl::replacement::a_revision_from",
    "e2e::compatibility::every_released_name",
    "e2e::sidecar::modify::going_back_to_none",
    "e2e::ctl::template::admission_",
    "a_class_on_an_in_tree_volume",
    "::with_both_kinds_",
];

#[derive(clap::Args)]
pub struct Args {
    /// Such as 1.33
    version: String,
    /// Run only the tests whose names contain one of these
    #[arg(default_value = "e2e::")]
    filters: Vec<String>,
}

pub fn run(Args { version, filters }: &Args) -> Result<()> {
    let minor = parse_minor(version)
        .with_context(|| format!("{version:?} is not a version such as 1.33"))?;
    let mut test = super::cargo();
    test.env(VERSION_VARIABLE, version)
        .args(["test", "--test=all", "--"])
        .args(filters);
    for (_, names) in [(32, NEED_1_32), (34, NEED_1_34)]
        .into_iter()
        .filter(|(needed, _)| minor < *needed)
    {
        println!(
            "Kubernetes {version} lacks what these test, so they are left out: {}",
            names.join(" ")
        );
        test.args(names.iter().map(|name| format!("--skip={name}")));
    }
    ensure!(
        test.status()?.success(),
        "the suite failed on Kubernetes {version}"
    );
    Ok(())
}
