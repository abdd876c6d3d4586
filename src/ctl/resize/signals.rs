//! Ctrl-C and SIGTERM. They stop a run so that it can say what is left, and a first one never stops
//! it while a StatefulSet does not exist.

use crate::ctl::terminal;
use std::io;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    is_shielded: watch::Receiver<bool>,
}

/// Raised while a set is being replaced.
pub(crate) struct Shield(watch::Sender<bool>);

impl Shield {
    pub(crate) fn set(&self, is_raised: bool) {
        self.0.send_replace(is_raised);
    }
}

impl Signals {
    pub(crate) fn listen() -> io::Result<(Self, Shield)> {
        let (shield, is_shielded) = watch::channel(false);
        let signals = Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            is_shielded,
        };
        Ok((signals, Shield(shield)))
    }

    /// From now on a closed terminal stops nothing, as under `nohup`.
    pub(crate) fn ignore_hangups() -> io::Result<()> {
        signal(SignalKind::hangup()).map(|_| ())
    }

    /// Resolves when the run must stop, with the exit status that a shell gives for that signal.
    pub(crate) async fn stop(&mut self) -> u8 {
        let status = self.next().await;
        let mut is_shielded = self.is_shielded.clone();
        if *is_shielded.borrow() {
            terminal::note(
                "Finishing the replacement of the StatefulSet first. A second signal stops at once, and may leave it deleted.",
            );
            tokio::select! {
                _ = self.next() => {}
                _ = is_shielded.wait_for(|is_raised| !is_raised) => {}
            }
        }
        status
    }

    async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }
}
