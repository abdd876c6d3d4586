//! The CSI driver, over its unix socket.

mod calls;
mod connection;
mod handshake;
mod verdict;

pub use calls::Secrets;
pub use handshake::{Driver, Profile};

mod proto {
    include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
}
