//! The real EBS driver in two replicas, under its chart's arguments and roles. EC2 is simulated.
//!
//! Each scenario runs under both resizers and prints what docs/ebs.md compares.

use super::{
    chart::{arguments, grant_roles, render},
    cloud::{self, Program},
    path_from,
};
use futures::future::join_all;
use serde_json::json;
use std::process::Command;
use testbed::{
    ec2::{Ec2, MODIFICATIONS_A_DAY, Shape},
    in_tree,
    objects::*,
    process::Process,
    pvc::Pvc,
    replica::Replica,
    scene::Scene,
    wait,
};

const DRIVER: &str = "ebs.csi.aws.com";

struct Cluster {
    program: Program,
    scene: Scene,
    ec2: Ec2,
    replicas: Vec<Replica>,
    _drivers: Vec<Process>,
}

impl Cluster {
    /// `driver_flags` come after the chart's.
    async fn start(program: Program, driver_flags: &[&str]) -> Self {
        let (scene, ec2) = (cloud::scene(DRIVER).await, Ec2::start().await);
        let mut chart = render(None).await;
        let (mut replicas, mut drivers) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            let mut pod = program.run_in(scene.pod_as(grant_roles(&scene, &chart).await));
            pod.stop_driver();
            let mut driver = Command::new(path_from("EBS_DRIVER", "the EBS driver's executable"));
            driver
                .args(arguments(&mut chart, "ebs-plugin", &pod.socket()))
                .args(driver_flags)
                .env_clear()
                .envs([
                    ("AWS_REGION", "us-east-1"),
                    ("AWS_ACCESS_KEY_ID", "none"),
                    ("AWS_SECRET_ACCESS_KEY", "none"),
                    ("AWS_EC2_METADATA_DISABLED", "true"),
                    ("AWS_EC2_ENDPOINT", &ec2.url),
                ]);
            drivers.push(Process::spawn(&mut driver, &pod.folder.join("driver.log")).unwrap());
            let flags = arguments(&mut chart, "csi-resizer", &pod.socket());
            replicas.push(pod.args(flags).start());
        }
        Self {
            program,
            scene,
            ec2,
            replicas,
            _drivers: drivers,
        }
    }

    async fn claim(&self, name: &str) -> Pvc {
        let pvc = self.scene.claim(name, "100Gi").await;
        self.ec2.create(&pvc.handle, 100);
        pvc
    }

    fn modifications(&self, pvc: &Pvc) -> Vec<u32> {
        let volume = self.ec2.volume(&pvc.handle);
        volume.modifications.iter().map(|it| it.gib).collect()
    }

    /// Waits for the handover to kubelet, which must follow one EC2 modification.
    async fn until_grown(&self, pvc: &Pvc, gib: u32) {
        pvc.until_node_step().await;
        assert_eq!(volume_capacity(&pvc.get_volume().await), format!("{gib}Gi"));
        assert_eq!(self.modifications(pvc), [gib]);
    }

    async fn until_refused(&self, pvc: &Pvc, times: u32) {
        let refused = || self.ec2.volume(&pvc.handle).refusals >= times;
        wait::until_true("EC2's refusals", refused).await;
    }

    /// Prints a figure, and holds ours to the value that it must have.
    fn report(&self, what: &str, seen: impl ToString, ours: impl ToString) {
        println!("{:?}: {what}: {}", self.program, seen.to_string());
        if self.program == Program::Ours {
            assert_eq!(seen.to_string(), ours.to_string(), "{what}");
        }
    }

    async fn a_plain_expansion(&self) {
        let pvc = self.claim("plain").await;
        pvc.request("150Gi").await;
        self.until_grown(&pvc, 150).await;
        self.report("Warnings, 100Gi to 150Gi", pvc.warnings().await.len(), 0);
    }

    async fn size_and_class_in_one_edit(&self) {
        let class = cloud::class(&self.scene, "fast", json!({"iops": "6000"})).await;
        let change = async |number| {
            let pvc = self.claim(&format!("pair{number}")).await;
            pvc.request_both("150Gi", &class).await;
            pvc.until_class(&class).await;
            let lost_condition = !awaits_node(&pvc.until_state("NodeResizePending").await);
            let warned = !pvc.warnings().await.is_empty();
            let volume = self.ec2.volume(&pvc.handle);
            assert_eq!(
                volume.shape,
                Shape {
                    gib: 150,
                    iops: 6000
                }
            );
            (volume.modifications.len(), warned, lost_condition)
        };
        let changes = join_all((0..30).map(change)).await;
        let modifications: usize = changes.iter().map(|it| it.0).sum();
        self.report("EC2 modifications for 30 pairs", modifications, 30);
        let warned = changes.iter().filter(|it| it.1).count();
        self.report("pairs with a Warning", warned, 0);
        let lost = changes.iter().filter(|it| it.2).count();
        self.report("pairs without FileSystemResizePending", lost, 0);
    }

    async fn a_migrated_volume(&self) {
        let disk = json!({"volumeID": "aws://us-east-1a/vol-migrated"});
        let volume = json!({"spec": {"csi": null, "awsElasticBlockStore": disk}});
        let claim = in_tree::handed_to(DRIVER);
        let pvc = self
            .scene
            .claim_with("migrated", "100Gi", claim, volume)
            .await;
        self.ec2.create(&pvc.handle, 100);
        pvc.request("150Gi").await;
        self.until_grown(&pvc, 150).await;
        self.report("Warnings, in-tree", pvc.warnings().await.len(), 0);
    }

    async fn an_impossible_size(&self) {
        let pvc = self.claim("huge").await;
        pvc.request("100Ti").await;
        pvc.until_condition("ControllerResizeError").await;
        let status = cloud::status(&self.scene, &pvc).await;
        assert_eq!(status["cause"], "SizeLimit", "{status}");
        assert!(
            text(&status["command"]).contains("csi-resizer resize"),
            "{status}"
        );
        let waited = cloud::run(&self.scene, &pvc, &["wait", "--timeout=1h"]).await;
        assert_eq!(waited.status.code(), Some(1));
        pvc.request("200Gi").await;
        self.until_grown(&pvc, 200).await;
    }

    async fn the_modification_limit(&self) {
        let pvc = self.claim("often").await;
        self.ec2.volume(&pvc.handle).modifications_today = MODIFICATIONS_A_DAY;
        pvc.request("150Gi").await;
        self.until_refused(&pvc, 4).await;
        let status = cloud::status(&self.scene, &pvc).await;
        assert_eq!(status["cause"], "RateLimit", "{status}");
        self.ec2.volume(&pvc.handle).modifications_today = 0;
        self.until_grown(&pvc, 150).await;
        let refusals = self.ec2.volume(&pvc.handle).refusals;
        let events = pvc.warnings().await.len();
        self.report(
            &format!("Warning events for {refusals} refusals"),
            events,
            1,
        );
        let writes = self.replicas.iter().flat_map(Replica::storage_writes);
        let writes = writes.filter(|it| it.name == pvc.name).count();
        self.report("writes to that claim", writes, 3);
    }

    /// The user lowers the request while EC2 is still growing the disk.
    async fn a_slow_modification(&self, failure: &str) {
        let pvc = self.claim("slow").await;
        self.ec2.volume(&pvc.handle).is_slow = true;
        pvc.request("300Gi").await;
        pvc.until_warning(failure).await;
        pvc.request("200Gi").await;
        let attempts = async || {
            let events = pvc.events().await.into_iter();
            let started = events.filter(|event| event.reason == "Resizing");
            started.map(|event| event.count).sum::<u64>()
        };
        let before = attempts().await;
        let again = async || {
            (attempts().await > before)
                .then_some(())
                .ok_or("none".into())
        };
        wait::until("another attempt", again).await;
        let allocation = allocated(&pvc.get().await).to_owned();
        self.report(
            &format!("allocation after {failure:?}"),
            allocation,
            "300Gi",
        );
        self.ec2.volume(&pvc.handle).is_slow = false;
        self.until_grown(&pvc, 300).await;
    }

    async fn the_leader_killed_in_a_call(&mut self) {
        let pvc = self.claim("orphan").await;
        self.ec2.volume(&pvc.handle).is_slow = true;
        pvc.request("150Gi").await;
        wait::until_true("the call", || !self.modifications(&pvc).is_empty()).await;
        let leads = |replica: &&mut Replica| !replica.storage_writes().is_empty();
        let leaders: Vec<_> = self.replicas.iter_mut().filter(leads).collect();
        let Ok([leader]) = <[_; 1]>::try_from(leaders) else {
            panic!("both replicas wrote")
        };
        leader.process.kill();
        self.ec2.volume(&pvc.handle).is_slow = false;
        self.until_grown(&pvc, 150).await;
        self.report("Warnings, leader killed", pvc.warnings().await.len(), 0);
    }
}

async fn as_the_chart_runs_it(program: Program) {
    let mut cluster = Cluster::start(program, &[]).await;
    cluster.a_plain_expansion().await;
    tokio::join!(
        cluster.size_and_class_in_one_edit(),
        cluster.a_migrated_volume(),
        cluster.an_impossible_size(),
        cluster.the_modification_limit(),
        // With batching the driver polls past its own 15 s, so the chart's --timeout ends the call.
        cluster.a_slow_modification("DeadlineExceeded"),
    );
    cluster.the_leader_killed_in_a_call().await;
}

/// The driver gives up after its own 15 s, and answers Internal.
async fn without_batching(program: Program) {
    let cluster = Cluster::start(program, &["--batching=false"]).await;
    cluster.a_slow_modification("code = Internal").await;
}

#[tokio::test]
async fn ours_as_the_chart_runs_it() {
    as_the_chart_runs_it(Program::Ours).await;
}

#[tokio::test]
async fn upstream_as_the_chart_runs_it() {
    as_the_chart_runs_it(Program::Upstream).await;
}

#[tokio::test]
async fn ours_without_batching() {
    without_batching(Program::Ours).await;
}

#[tokio::test]
async fn upstream_without_batching() {
    without_batching(Program::Upstream).await;
}
