//! The faults. Those that last overlap with those that follow.

use super::LEASE;
use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use std::{collections::BTreeMap, time::Instant};
use testbed::{
    balancer::Balancer,
    manifests,
    objects::text,
    process::{Process, Signal},
    relay::{Fault, Relay},
    replica::Replica,
    scene::Scene,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    Pause,
    Partition,
    ApiServerRestart,
    Compaction,
    DriverRestart,
    TooManyRequests,
    ServerErrors,
    BalancerHang,
    BalancerReset,
    DriverHang,
}

/// With how often each strikes, in a hundred.
const KINDS: [(Kind, usize); 11] = [
    (Kind::Kill, 10),
    (Kind::Pause, 14),
    (Kind::Partition, 12),
    (Kind::ApiServerRestart, 2),
    (Kind::Compaction, 8),
    (Kind::DriverRestart, 14),
    (Kind::TooManyRequests, 13),
    (Kind::ServerErrors, 13),
    (Kind::BalancerHang, 2),
    (Kind::BalancerReset, 6),
    (Kind::DriverHang, 6),
];

pub struct Storm<'a> {
    scene: &'a Scene,
    /// The first is never killed, so that a leak has time to show.
    replicas: Vec<Replica>,
    balancer: Balancer,
    /// Its port and its process. The first is the control plane's own.
    second_server: (u16, Process),
    random: Rng,
    /// When each replica's lasting faults end.
    heal_at: [Option<Instant>; 3],
    pub tally: BTreeMap<Kind, usize>,
    pub api_restarts: Vec<Timestamp>,
}

impl<'a> Storm<'a> {
    pub fn new(
        scene: &'a Scene,
        replicas: Vec<Replica>,
        balancer: Balancer,
        second_server: (u16, Process),
        seed: u64,
    ) -> Self {
        Self {
            scene,
            replicas,
            balancer,
            second_server,
            random: Rng::with_seed(seed),
            heal_at: [None; 3],
            tally: BTreeMap::new(),
            api_restarts: Vec::new(),
        }
    }

    pub async fn strike(&mut self) -> Result<()> {
        for index in 0..3 {
            if self.heal_at[index]
                .take_if(|time| *time <= Instant::now())
                .is_some()
            {
                self.heal(index)?;
            }
        }
        let kind = self.choose();
        *self.tally.entry(kind).or_default() += 1;
        let leader = self
            .replicas
            .iter()
            .position(Replica::is_leading)
            .filter(|_| self.random.bool());
        // The first replica is never killed, and has no relay.
        let spares_the_first = matches!(
            kind,
            Kind::Kill | Kind::Partition | Kind::TooManyRequests | Kind::ServerErrors
        );
        let index = leader
            .unwrap_or(self.random.usize(..3))
            .max(usize::from(spares_the_first));
        let (replica, mut dice) = (&mut self.replicas[index], self.random.fork());
        match kind {
            Kind::Kill => replica.restart(),
            Kind::Pause => pause(replica),
            Kind::Partition => replica.relay().partition(),
            Kind::DriverRestart => {
                replica.pod.stop_driver();
                replica.pod.start_driver();
            }
            Kind::TooManyRequests => replica
                .relay()
                .set_rule(move |_| dice.bool().then_some(Fault::Busy(dice.u32(..2)))),
            Kind::ServerErrors => {
                replica.relay().set_rule(move |_| {
                    dice.choice([None, Some(Fault::Refuse(500)), Some(Fault::LoseReply(500))])
                        .flatten()
                });
            }
            Kind::DriverHang => replica.pod.plugin().set_hanging(true),
            Kind::BalancerHang => self.balancer.hang(),
            Kind::BalancerReset => self
                .balancer
                .switch_to(&[self.second_server.0, self.scene.plane.port]),
            Kind::ApiServerRestart if dice.bool() => {
                let (port, server) = &mut self.second_server;
                server.kill();
                self.api_restarts.push(Timestamp::now());
                *server = self.scene.plane.spawn_api_server(*port, &[]).await?;
            }
            Kind::ApiServerRestart => {
                self.scene.plane.stop_api_server();
                self.api_restarts.push(Timestamp::now());
                self.scene.plane.start_api_server(&[]).await?;
            }
            Kind::Compaction => {
                let marker = serde_json::json!({"metadata": {"labels": {"compacted": dice.u32(..).to_string()}}});
                let latest = self
                    .scene
                    .api
                    .patch("/api/v1/namespaces/soak", marker)
                    .await;
                self.scene
                    .plane
                    .compact(text(&latest["metadata"]["resourceVersion"]))
                    .await?;
            }
        }
        if matches!(
            kind,
            Kind::Pause
                | Kind::Partition
                | Kind::TooManyRequests
                | Kind::ServerErrors
                | Kind::DriverHang
                | Kind::BalancerHang
        ) {
            self.heal_at[index]
                .get_or_insert(Instant::now() + LEASE.mul_f64(self.random.f64() * 1.7));
        }
        Ok(())
    }

    pub fn calm(&mut self) -> Result<()> {
        (0..3).try_for_each(|index| self.heal(index))
    }

    /// Copies the logs out of the scratch folders, which go when the run ends.
    pub fn keep_logs(&self) -> Result<()> {
        let folder = manifests::repository().join(format!("target/soak-{}", std::process::id()));
        std::fs::create_dir_all(&folder)?;
        for port in [self.scene.plane.port, self.second_server.0] {
            let name = format!("audit-{port}.log");
            std::fs::copy(self.scene.plane.folder.join(&name), folder.join(name))?;
        }
        for replica in &self.replicas {
            std::fs::write(folder.join(format!("{}.log", replica.id())), replica.log())?;
        }
        println!(
            "The audit logs and the replicas' logs are in {}.",
            folder.display()
        );
        Ok(())
    }

    pub fn survivor_memory(&self) -> f64 {
        self.replicas[0].process.memory("VmRSS")
    }

    /// Each kind once before any repeats, so that a short run has them all.
    fn choose(&mut self) -> Kind {
        let weighted: Vec<_> = KINDS
            .iter()
            .flat_map(|(kind, weight)| std::iter::repeat_n(*kind, *weight))
            .collect();
        let unseen = KINDS
            .iter()
            .map(|(kind, _)| *kind)
            .find(|kind| !self.tally.contains_key(kind));
        unseen.unwrap_or(weighted[self.random.usize(..weighted.len())])
    }

    fn heal(&mut self, index: usize) -> Result<()> {
        let replica = &mut self.replicas[index];
        ensure!(
            replica.process.status().is_none(),
            "a replica ended by itself:\n{}",
            replica.process.log_tail(10)
        );
        replica.process.signal(Signal::CONT);
        replica.pod.relay.iter().for_each(Relay::heal);
        replica.pod.plugin().set_hanging(false);
        self.balancer.heal();
        Ok(())
    }
}

/// Stops it while it waits for input. Between the check of a Term and the send that follows, no
/// fence can help.
fn pause(replica: &Replica) {
    let running = || {
        std::fs::read_to_string(format!("/proc/{}/stat", replica.process.pid()))
            .is_ok_and(|stat| stat.contains(") R "))
    };
    while running() {
        std::thread::yield_now();
    }
    replica.process.signal(Signal::STOP);
}
