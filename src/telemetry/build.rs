//! Which build this is.

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Set by the build script. It is `unknown` outside a git checkout.
pub const COMMIT: &str = env!("CSI_RESIZER_COMMIT");
