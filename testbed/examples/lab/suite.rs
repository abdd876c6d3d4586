//! The end-to-end tests on a chosen version of Kubernetes.

use anyhow::{Context, Result, ensure};
use testbed::binaries::{VERSION_VARIABLE, parse_minor};

/// Tests of what an API server before 1.32 does not have by default: the resize state, lowering a request, and classes.
const NEED_1_32: [&str; 9] = [
    "e2e::answers::",
    "e2e::modify::",
    "e2e::status::the_table",
    "e2e::status::an_infeasible_request",
    "e2e::status::wait_shows",
    "a_claim_that_has_an_allocation",
    "finds_a_class_api",
    "claims_are_counted_by_state",
    "an_old_kubelet_that_finishes",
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
    let minor = parse_minor(version).with_context(|| format!("{version:?} is not a version such as 1.33"))?;
    let mut test = super::cargo();
    test.env(VERSION_VARIABLE, version).args(["test", "--test=all", "--"]).args(filters);
    if minor < 32 {
        println!("Kubernetes {version} lacks what these test, so they are left out: {}", NEED_1_32.join(" "));
        test.args(NEED_1_32.map(|name| format!("--skip={name}")));
    }
    ensure!(test.status()?.success(), "the suite failed on Kubernetes {version}");
    Ok(())
}
