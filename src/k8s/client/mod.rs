//! The client of the API server.

mod by_name;
pub mod config;
mod connector;
mod error;
pub mod index;
mod kubeconfig;
pub mod path;
mod plugin;
mod proxy;
mod raw;
mod requests;
mod retry;
mod throttle;
pub mod tls;
mod token;
mod transport;
pub mod watch;
pub mod wire;

pub use by_name::{ByName, Objects};
pub use error::{ApiError, ConfigError, TermEnded, found};
pub use raw::Raw;
pub use requests::{Client, Fence, Request, timestamp};
pub use retry::Retry;
pub use throttle::{Permit, Rate};
pub use transport::Connect;
