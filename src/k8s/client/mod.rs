//! The client of the API server.

pub(crate) mod config;
mod connector;
mod error;
pub(crate) mod index;
mod kubeconfig;
pub(crate) mod path;
mod plugin;
mod proxy;
mod raw;
mod requests;
mod retry;
mod throttle;
pub(crate) mod tls;
mod token;
mod transport;
pub(crate) mod watch;
pub(crate) mod wire;

pub(crate) use error::{ApiError, ConfigError, TermEnded, found};
pub(crate) use raw::Raw;
pub use requests::Client;
pub(crate) use requests::{Fence, Request, timestamp};
pub(crate) use retry::Retry;
pub(crate) use throttle::{Permit, Rate};
pub use transport::Connect;
