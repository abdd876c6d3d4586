//! The subcommands that a person runs.

mod causes;
mod explanations;
mod fleet;
mod fullness;
mod oddities;
mod on_call;
mod replacement;
pub mod resize;
mod saved_copy;
mod status;
mod targets;
mod template;
mod usage;
mod warnings;
