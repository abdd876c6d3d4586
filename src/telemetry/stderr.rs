//! Standard error, written by a thread of its own, so that a full pipe cannot freeze the process.

use std::{
    io::Write,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
        mpsc::{SyncSender, sync_channel},
    },
    time::Duration,
};

/// Lines that may wait. Past this, new ones are dropped and counted.
const MAX_WAITING: usize = 4096;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

enum Message {
    Line(String),
    Flush(SyncSender<()>),
}

static WRITER: OnceLock<SyncSender<Message>> = OnceLock::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn write(line: String) {
    if WRITER
        .get_or_init(spawn_writer)
        .try_send(Message::Line(line))
        .is_err()
    {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

pub(crate) fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

/// Gives the waiting lines a moment to be written, before the process exits.
pub fn flush() {
    let (done, flushed) = sync_channel(1);
    if WRITER
        .get()
        .is_some_and(|writer| writer.try_send(Message::Flush(done)).is_ok())
    {
        flushed.recv_timeout(FLUSH_LIMIT).ok();
    }
}

fn spawn_writer() -> SyncSender<Message> {
    let (sender, messages) = sync_channel(MAX_WAITING);
    let write_all = move || {
        for message in messages {
            // A closed pipe is no reason to stop resizing.
            match message {
                Message::Line(line) => drop(std::io::stderr().write_all(line.as_bytes())),
                Message::Flush(done) => done.send(()).unwrap_or_default(),
            }
        }
    };
    // Without the thread, every line counts as dropped.
    std::thread::Builder::new()
        .name("logs".into())
        .spawn(write_all)
        .ok();
    sender
}
