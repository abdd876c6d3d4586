//! `resize`, `usage` and the autoscaler, on what another tool applies.

mod appliers;
mod gitops;
mod guard;
mod project;
mod recipes;
mod source_size;
