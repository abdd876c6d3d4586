//! Runs the subcommands as a user would.

use super::program;
use serde_json::{Value, json};
use std::{path::PathBuf, process::Command};
use testbed::{
    objects::text,
    process::{self, Process},
    relay::Relay,
    scene::Scene,
    wait,
};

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

    /// May read all in the scene's namespace, and so no stats and no StorageClass.
    pub async fn developer(scene: &Scene) -> Self {
        let rule = json!({"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["get", "list"]});
        Self::with(scene, Some(&scene.name), rule).await
    }

    /// May do anything.
    pub async fn admin(scene: &Scene) -> Self {
        Self::with(
            scene,
            None,
            json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}),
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
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", self.home());
        command
    }

    /// From now on this user reaches the API server through the relay, which can stand in for its
    /// proxy to kubelets.
    pub async fn through_relay(&self, scene: &Scene) -> Relay {
        let config: Value =
            serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        let token = text(&config["users"][0]["user"]["token"]);
        let relay = Relay::start(scene.plane.api_as(token)).await;
        scene
            .plane
            .write_kubeconfig(&self.kubeconfig, &relay.url, "", &scene.name);
        relay
    }

    pub fn home(&self) -> PathBuf {
        self.kubeconfig.with_file_name("home")
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(
            &mut self.command(line),
            &process::scratch("user").join("log"),
        )
        .unwrap()
    }

    /// Runs it on a terminal, and types `input`. All that the terminal got is in `out`.
    pub async fn run_on_terminal(&self, line: &str, input: &str) -> Seen {
        let mut script = Command::new("sh");
        let line = format!("{} {line}", program().display());
        script.args([
            "-c",
            r#"echo "$0" | script --quiet --return --command "$1" /dev/null"#,
            input,
            &line,
        ]);
        script
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", self.home())
            .env("TERM", "xterm");
        run(script).await
    }

    /// Runs a shell's command line as this user, with this build as `csi-resizer`.
    pub async fn run_in_shell(&self, scene: &Scene, line: &str) -> Seen {
        let folders = [program(), &scene.plane.binaries.kubectl]
            .map(|it| it.parent().unwrap().display().to_string());
        let mut shell = Command::new("sh");
        shell
            .args(["-c", line])
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", self.home());
        shell.env(
            "PATH",
            format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()),
        );
        run(shell).await
    }

    /// Runs the command that comes after `start` in `printed`, up to the end of its line.
    pub async fn run_printed(&self, scene: &Scene, printed: &str, start: &str) -> String {
        let rest = printed
            .split_once(start)
            .unwrap_or_else(|| panic!("no {start:?} in {printed}"))
            .1;
        self.shell(scene, rest.trim_start().lines().next().unwrap())
            .await
    }

    /// Runs a shell's command line that must succeed, and returns both streams together.
    pub async fn shell(&self, scene: &Scene, line: &str) -> String {
        let Seen { status, out, err } = self.run_in_shell(scene, line).await;
        assert_eq!(status, Some(0), "{line}: {out}{err}");
        out + &err
    }

    /// Returns its output, both streams together.
    pub async fn succeeds(&self, line: &str) -> String {
        let Seen { status, out, err } = self.run(line).await;
        assert_eq!(status, Some(0), "{line}: {out}{err}");
        out + &err
    }

    /// Returns its standard error.
    pub async fn is_refused(&self, line: &str, cause: &str) -> String {
        let Seen { status, out, err } = self.run(line).await;
        assert!(
            status == Some(1) && err.contains(cause),
            "{line}: {status:?} {out}{err}"
        );
        err
    }

    pub async fn run(&self, line: &str) -> Seen {
        run(self.command(line)).await
    }

    /// Installs the guard for the scene's namespace, as the manual says. Returns once it is in force.
    pub async fn install_guard(&self, scene: &Scene) {
        let own = format!("guard -n {}", scene.name);
        let line = recipe("docs/guard.md", "Without the chart").replace("guard", &own);
        let said = self.shell(scene, &line).await;
        self.until_guarded(scene, said.contains("keep-size")).await;
    }

    /// Tries each policy on objects of its own. `is_full` includes the mutating ones.
    pub async fn until_guarded(&self, scene: &Scene, is_full: bool) {
        let marked = json!({"metadata": {"labels": {"csi-resizer/grown": "1Gi-to-2Gi"}}});
        let pvc = scene.claim_with("canary", "2Gi", marked, json!({})).await;
        let set = scene.stateful_set("canary", 0, &["data"], "1Gi");
        scene.api.create(&set).await;
        let patch = |kind, path, size| {
            let path = format!("/spec{path}/resources/requests/storage");
            let patch = json!([{"op": "replace", "path": path, "value": size}]);
            format!("patch {kind} canary --type=json -p '{patch}'")
        };
        let tries = [
            ("delete pvc canary --dry-run=server".into(), "has grown"),
            (patch("pvc", "", "1Gi"), "keeps its"),
            (
                patch("sts", "/volumeClaimTemplates/0/spec", "2Gi"),
                "keeps its",
            ),
        ];
        let kubectl = format!("kubectl -n {}", scene.name);
        for (line, answer) in &tries[..if is_full { 3 } else { 1 }] {
            wait::until("the guard to be in force", async || {
                let said = self
                    .run_in_shell(scene, &format!("{kubectl} {line}"))
                    .await
                    .err;
                said.contains(answer).then_some(()).ok_or(said)
            })
            .await;
        }
        if is_full {
            let unlabel = json!({"metadata": {"labels": null}});
            wait::until("the guard to keep its label", async || {
                let reply = scene
                    .api
                    .request("PATCH", &pvc.path(), Some(&unlabel))
                    .await;
                reply.map_err(|it| it.message)
            })
            .await;
        }
        scene.api.delete(&pvc.volume_path()).await;
        let line = format!(
            "{kubectl} label pvc canary csi-resizer/grown- && {kubectl} delete pvc,sts canary"
        );
        self.shell(scene, &line).await;
    }

    /// `status` gives a kubelet only seconds, so one run may lack the stats.
    pub async fn until_said(&self, line: &str, words: &str) -> String {
        wait::until(&format!("{line} to say {words:?}"), async || {
            let said = self.succeeds(line).await;
            if said.contains(words) {
                Ok(said)
            } else {
                Err(said)
            }
        })
        .await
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
    let line = text(&report["command"]).replace("SIZE", "5Gi");
    let (name, rest) = line.split_once(' ').unwrap();
    let program = match name {
        "kubectl" => &scene.plane.binaries.kubectl,
        "csi-resizer" => program(),
        _ => panic!("{line}"),
    };
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("\"$0\" {rest}")])
        .arg(program)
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

/// The first block of code after `start` in a page of the manual.
pub fn recipe(page: &str, start: &str) -> String {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(page);
    let text = std::fs::read_to_string(path).unwrap();
    let (_, rest) = text.split_once(start).expect(start);
    let block = rest.split("```").nth(1).expect("a block of code");
    block.split_once('\n').unwrap().1.trim_end().into()
}
