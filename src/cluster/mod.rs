//! Everything that talks to the API server.

mod cache;
pub mod classes;
mod client;
pub mod config;
mod connector;
mod error;
mod events;
mod mirror;
mod patch;
mod permissions;
pub mod pods;
mod retries;
mod table;
mod throttle;
mod token;
mod transport;
mod trust;
pub mod watch;
pub mod wire;
mod writer;

pub use cache::{Cache, SharedCache, Wake};
pub use client::Client;
pub use error::ApiError;
pub use events::{Events, MAX_QUEUED_EVENTS, Subject};
pub use mirror::{Mirror, Scope};
pub use permissions::{Need, Permission};
pub use retries::Retries;
pub use throttle::Rate;
pub use transport::WATCH_SECONDS;
pub use writer::{WriteError, Writer};
