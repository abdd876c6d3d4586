//! One test binary, because each costs a link and a control plane.

// The tests of an add-on share helpers with the rest.
#![cfg_attr(
    not(all(feature = "autoscaler", feature = "ctl")),
    allow(dead_code, unused_imports)
)]

mod architecture;
mod e2e;
#[path = "../src/model/fixtures.rs"]
#[allow(dead_code)]
mod fixtures;
mod simulation;

use csi_resizer::model;
