//! Runs the subcommands as a user would.

use super::program;
use serde_json::{Value, json};
use std::{path::PathBuf, process::Command};
use testbed::{objects::text, process, scene::Scene, wait};

/// Someone at a terminal, whose context has the scene's namespace.
pub struct User {
    pub kubeconfig: PathBuf,
}

pub struct Seen {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl User {
    /// May read everything, and write nothing.
    pub async fn reader(scene: &Scene) -> Self {
        Self::with(
            scene,
            None,
            json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}),
        )
        .await
    }

    pub async fn with(scene: &Scene, namespace: Option<&str>, rule: Value) -> Self {
        let (account, kubeconfig) = (
            scene.plane.stranger(),
            process::scratch("user").join("config"),
        );
        scene.grant(&account.user, namespace, vec![rule]).await;
        scene
            .plane
            .write_kubeconfig(&kubeconfig, &scene.plane.url(), &account.token, &scene.name);
        Self { kubeconfig }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(program());
        command
            .args(line.split(' '))
            .env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub async fn run(&self, line: &str) -> Seen {
        run(self.command(line)).await
    }

    pub async fn until_state(&self, claim: &str, state: &str) -> Value {
        wait::until(&format!("{claim} to be {state}"), async || {
            let seen = self.run(&format!("status {claim} -o json")).await;
            assert_eq!(seen.status, Some(0), "{}", seen.err);
            let report = serde_json::from_str::<Value>(&seen.out).unwrap()["items"][0].take();
            if report["state"] == state {
                Ok(report)
            } else {
                Err(seen.out)
            }
        })
        .await
    }
}

pub async fn run(command: Command) -> Seen {
    let output = process::output(command).await;
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Seen {
        status: output.status.code(),
        out,
        err,
    }
}

/// Runs a suggested command as the administrator.
pub async fn follow_advice(scene: &Scene, report: &Value) {
    let mut shell = Command::new("sh");
    let line = text(&report["command"])
        .replace("SIZE", "5Gi")
        .replacen("kubectl", "\"$0\"", 1);
    shell
        .args(["-c", &line])
        .arg(&scene.plane.binaries.kubectl)
        .env("KUBECONFIG", scene.plane.admin_kubeconfig());
    let seen = run(shell).await;
    assert_eq!(seen.status, Some(0), "{line}: {}", seen.err);
}

/// All that a report advises, as one text.
pub fn advice(report: &Value) -> String {
    ["explanation", "nextStep", "command"]
        .map(|field| text(&report[field]))
        .join(" ")
}
