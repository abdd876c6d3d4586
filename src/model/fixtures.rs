//! Values for tests to start from.

use crate::model::{
    Claim, ClaimRef, Disk, ObjectKey, Quantity, ResizeStatus, Uid, Version, Volume,
};
use proptest::test_runner::{Config, RngSeed};
use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

pub(crate) const DRIVER: &str = "csi.example.com";

pub(crate) fn gib(count: i64) -> Quantity {
    Quantity::from_bytes(count << 30)
}

/// A settled claim and its volume.
pub(crate) fn pair(name: &str, size: i64) -> (Claim, Volume) {
    let key = ObjectKey::new("ns", name);
    let uid = Uid::new(name);
    let volume = Volume {
        name: name.into(),
        uid: Uid::new(format!("{name}-volume")),
        version: Version(1),
        driver: DRIVER.into(),
        in_tree: false,
        capacity: gib(size),
        claim: Some(ClaimRef {
            key: key.clone(),
            uid: uid.clone(),
        }),
        disk: Ok(Disk::default()),
        pre_resize: false,
        class: None,
        modify_secret: None,
        affinity: None,
    };
    let resize = ResizeStatus {
        capacity: gib(size),
        ..ResizeStatus::default()
    };
    (
        Claim {
            key,
            uid,
            version: Version(1),
            bound: true,
            volume: name.into(),
            request: gib(size),
            resize,
            ..Claim::default()
        },
        volume,
    )
}

/// A time that is this long after an arbitrary start.
pub(crate) fn at(seconds: f64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs_f64(seconds)
}

/// Seeded and quick. `PROPERTY_SEED` and `PROPTEST_CASES` make a longer search.
pub(crate) fn seeded() -> Config {
    let seed =
        std::env::var("PROPERTY_SEED").map_or(1, |seed| seed.parse().expect("PROPERTY_SEED"));
    Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    }
}
