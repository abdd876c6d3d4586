//! The client of the API server.

mod client;
pub mod config;
mod connector;
mod error;
pub mod path;
mod proxy;
mod retry;
mod throttle;
mod token;
mod transport;
pub mod watch;
pub mod wire;

pub use client::{Client, Request, timestamp};
pub use error::ApiError;
pub use retry::Retry;
pub use throttle::{Permit, Rate};
pub use transport::Connect;
