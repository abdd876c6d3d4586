//! Model values to start from.

use csi_resizer::model::{Claim, ClaimKey, ClaimRef, Disk, Quantity, ResizeStatus, Uid, Version, Volume};

pub const DRIVER: &str = "csi.example.com";

pub fn gib(count: i64) -> Quantity {
    Quantity::from_bytes(count << 30)
}

/// A settled claim and its volume.
pub fn pair(name: &str, size: i64) -> (Claim, Volume) {
    let (key, uid) = (ClaimKey::new("ns", name), Uid::new(name));
    let volume = Volume {
        name: name.into(),
        uid: Uid::new(format!("{name}-volume")),
        version: Version(0),
        driver: DRIVER.into(),
        in_tree: false,
        capacity: gib(size),
        claim: Some(ClaimRef { key: key.clone(), uid: uid.clone() }),
        disk: Ok(Disk::default()),
        pre_resize: false,
        class: None,
        modify_secret: None,
        affinity: None,
    };
    let resize = ResizeStatus { capacity: gib(size), ..ResizeStatus::default() };
    (Claim { key, uid, bound: true, volume: name.into(), request: gib(size), resize, ..Claim::default() }, volume)
}
