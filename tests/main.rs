//! One test binary, because each costs a link and a control plane.

mod architecture;
mod e2e;
#[path = "../src/model/fixtures.rs"]
#[allow(dead_code)]
mod fixtures;
mod simulation;

use csi_resizer::model;
