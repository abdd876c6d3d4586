//! Which build this is.

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Set by the build script. It is `unknown` outside a git checkout.
pub(crate) const COMMIT: &str = env!("CSI_RESIZER_COMMIT");
