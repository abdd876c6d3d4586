//! One test binary, because each costs a link and a control plane.

mod e2e;
mod simulation;
mod unit;
