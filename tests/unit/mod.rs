//! The pure parts, and the few small mechanisms that no control plane can show.

mod affinity;
mod cache;
mod candidate;
pub mod fixtures;
mod flags;
mod flow;
mod limits;
mod quantity;
mod state_table;

use proptest::test_runner::{Config, RngSeed};

/// Seeded and quick. `PROPERTY_SEED` and `PROPTEST_CASES` make a longer search.
pub fn seeded() -> Config {
    let seed = std::env::var("PROPERTY_SEED").map_or(1, |seed| seed.parse().expect("PROPERTY_SEED"));
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}
