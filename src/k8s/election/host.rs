//! What the election takes from the machine that it runs on.

use super::{WallTime, lease::sanitize};
use k8s_openapi::jiff::Timestamp;
use std::{fs::File, io, os::unix::fs::MetadataExt, path::Path, sync::Arc};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone)]
pub struct Host {
    /// The `holderIdentity`. It has no suffix, because AWS's volume modifier compares it with its
    /// own.
    pub identity: String,
    /// The name of a lock that this process holds until it dies, or why it has none.
    ///
    /// Our Lease records carry that name. So a process that holds the lock and finds its name in
    /// the Lease knows that the writer is dead.
    pub lock: Result<String, String>,
    pub wall_clock: Arc<dyn Fn() -> WallTime + Send + Sync>,
}

impl Host {
    /// With no lock.
    pub fn current() -> Self {
        Self {
            identity: sanitize(&gethostname::gethostname().to_string_lossy()),
            lock: Err("it takes no lock".into()),
            wall_clock: Arc::new(|| WallTime(Timestamp::now().as_microsecond())),
        }
    }

    /// Locks the folder of the driver's socket, which a pod's restarted container shares.
    pub(crate) fn lock_beside(&mut self, socket: &Path) {
        let folder = socket
            .parent()
            .filter(|folder| folder != &Path::new(""))
            .unwrap_or(Path::new("."));
        self.lock =
            lock(folder).map_err(|error| format!("cannot lock {}: {error}", folder.display()));
    }
}

/// No other lock has this name while the folder is open: the boot id tells kernels apart, and an
/// open inode's number is not used again.
fn lock(path: &Path) -> io::Result<String> {
    let folder = File::open(path)?;
    let boot = std::fs::read_to_string(BOOT_ID)?;
    let metadata = folder.metadata()?;
    folder.try_lock().map_err(io::Error::other)?;
    // Only the death of the process may release it.
    std::mem::forget(folder);
    Ok(format!(
        "{}-{}-{}",
        boot.trim(),
        metadata.dev(),
        metadata.ino()
    ))
}
