//! The CSI driver, over its unix socket.

mod calls;
mod connection;
mod handshake;
mod liveness;
mod status;

pub use connection::{Channel, Connection};
pub(crate) use handshake::{Driver, DriverInfo};

#[allow(unreachable_pub)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
}
