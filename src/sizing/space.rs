//! How a program says that a disk is full.

/// The C library's words for a full disk, and those of common databases.
const NO_SPACE: &[&str] = &[
    "no space left on device",
    "enospc",
    "disk quota exceeded",
    "disk is full",
    "disk full",
];

/// The kernel gives a full disk's error for these limits too.
const OTHER_LIMITS: &[&str] = &[
    "inotify",
    "watchers",
    "keyring",
    "session key",
    "semaphore",
    "semget",
    "shmget",
    "shared memory",
];

/// The last line of a program's output that says that a disk was full.
pub(crate) fn line_about_space(output: &str) -> Option<&str> {
    output.lines().rfind(|line| {
        let lower = line.to_lowercase();
        let words = paths(&lower).fold(lower.clone(), |rest, path| rest.replace(path, ""));
        let says = |parts: &[&str]| parts.iter().any(|part| words.contains(part));
        says(NO_SPACE) && !says(OTHER_LIMITS)
    })
}

/// The words that are absolute paths.
pub(crate) fn paths(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’()[],:=".contains(c));
    words.filter(|it| it.starts_with('/') && it.len() > 1)
}
