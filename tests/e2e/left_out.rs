//! A build that lacks a feature.

use super::{program, user::run};
use std::process::Command;

#[tokio::test]
async fn a_subcommand_that_was_left_out_is_an_error_and_starts_no_sidecar() {
    for (line, is_built, cause) in [
        (
            "autoscaler --dry-run",
            cfg!(feature = "autoscaler"),
            "without the feature autoscaler",
        ),
        (
            "status -A",
            cfg!(feature = "ctl"),
            "without the feature ctl",
        ),
        (
            "--kubeconfig=none resize data",
            cfg!(feature = "ctl"),
            "without the feature ctl",
        ),
        ("stauts", cfg!(feature = "ctl"), "unknown subcommand"),
    ] {
        if !is_built {
            let mut command = Command::new(program());
            command.args(line.split(' '));
            let seen = run(command).await;
            assert!(
                seen.status == Some(2) && seen.err.contains(cause),
                "{line}: {}",
                seen.err
            );
        }
    }
}
