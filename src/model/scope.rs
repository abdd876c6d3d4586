//! What a resizer is responsible for.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub driver: Arc<str>,
    /// With `--node-deployment`, the one node that it serves.
    pub node: Option<String>,
    /// Whether it applies VolumeAttributesClasses.
    pub classes: bool,
}
