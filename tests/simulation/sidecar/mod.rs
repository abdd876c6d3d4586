//! The shipped sidecar, several times over, on tokio's paused clock and under random faults.
//!
//! Only what is beyond its two sockets is replaced: HTTP requests go to a model of the API server,
//! and gRPC calls to a model of the driver. One seed is one exact run. `SIMULATION_SEEDS=10000`
//! runs more, and `SIMULATION_SEED=7` prints every event of one.

mod api_server;
mod client_go;
mod driver;
mod replica;
mod storage;
mod world;

use super::{setting, wire};
use world::{Sabotage, World};

#[test]
fn the_invariants_hold_for_every_seed() {
    let seeds = setting("SIMULATION_SEED")
        .map_or(0..setting("SIMULATION_SEEDS").unwrap_or(200), |seed| {
            seed..seed + 1
        });
    let (mut calls, mut terms, count) = (0, 0, seeds.end - seeds.start);
    let (mut restores, mut outages, mut kept) = (0, 0, 0);
    let mut violations = Vec::new();
    for seed in seeds {
        let mut world = World::new(seed, None);
        world.trace = count == 1;
        violations.extend(
            world
                .run()
                .err()
                .map(|violation| format!("SIMULATION_SEED={seed}: {violation}")),
        );
        assert!(violations.len() < 5, "{violations:#?}");
        calls += world.calls;
        terms += world.terms;
        restores += world.restores;
        outages += world.outages;
        kept += world.storage.node_steps_kept;
    }
    assert!(violations.is_empty(), "{violations:#?}");
    println!(
        "{count} seeds, {terms} Terms, {calls} driver calls, {restores} restores, {outages} outages"
    );
    println!("{kept} node steps were kept that the last answer did not ask for");
    let is_eventful = restores > count / 10 && outages > count / 2 && kept > count / 50;
    assert!(
        count == 1 || (calls > 3 * count && terms > 2 * count && is_eventful),
        "the runs are too quiet to prove anything"
    );
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = || {
        let mut world = World::new(1, None);
        (
            world.run(),
            world.calls,
            world.terms,
            world.server.version,
            world.now,
        )
    };
    assert_eq!(run(), run());
}

#[test]
fn each_safeguard_is_missed_when_it_is_taken_away() {
    let cases = [
        (Sabotage::Fence, "without the Lease"),
        (Sabotage::Precondition, "capacity fell"),
        (
            Sabotage::UncertainTarget,
            "while a call for more may still be running",
        ),
        (Sabotage::InventedNodeStep, "a node step was invented"),
        (Sabotage::ForgottenNodeStep, "lost a node step"),
    ];
    for (sabotage, expected) in cases {
        let caught = |seed: &u64| {
            World::new(*seed, Some(sabotage))
                .run()
                .is_err_and(|it| it.contains(expected))
        };
        let seed = (0..2000)
            .find(caught)
            .unwrap_or_else(|| panic!("{sabotage:?} went unnoticed"));
        println!("{sabotage:?} is caught by seed {seed}");
    }
}
