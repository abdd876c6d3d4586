//! Why the driver's socket cannot be opened, and what mends that.

use std::{io, os::unix::fs::MetadataExt, path::Path};

/// The socket, or the folder above it that we may not enter.
struct Barrier<'a> {
    path: &'a Path,
    is_folder: bool,
    owner: u32,
    group: u32,
    mode: u32,
}

pub(crate) fn explain(socket: &Path, error: &io::Error) -> String {
    let barrier = |path| {
        let metadata = std::fs::metadata(path).ok()?;
        Some(Barrier {
            path,
            is_folder: metadata.is_dir(),
            owner: metadata.uid(),
            group: metadata.gid(),
            mode: metadata.mode() & 0o777,
        })
    };
    match socket.ancestors().find_map(barrier) {
        Some(barrier) if error.kind() == io::ErrorKind::PermissionDenied => {
            let uid = rustix::process::geteuid().as_raw();
            format!("{error}. {}", barrier.describe(uid))
        }
        _ => error.to_string(),
    }
}

impl Barrier<'_> {
    fn describe(&self, uid: u32) -> String {
        let Self {
            owner, group, mode, ..
        } = *self;
        let path = self.path.display();
        // Connecting takes the right to write to the socket, and to search each folder.
        let (what, right, letter) = match self.is_folder {
            true => (format!("The folder {path}"), 0o1, 'x'),
            false => ("The socket".into(), 0o2, 'w'),
        };
        let admits = |shift: u32| mode >> shift & right != 0;
        let remedy = if admits(if uid == owner { 6 } else { 0 }) {
            "That mode admits us, so a security module such as SELinux refuses. Give the resizer's \
             container the same seLinuxOptions as the driver's, or make it privileged if that is"
                .into()
        } else if uid != owner && admits(6) {
            format!("Set runAsUser: {owner} in the securityContext of the resizer's container")
        } else {
            let whom = if uid == owner { 'u' } else { 'o' };
            format!("That mode does not admit even its owner. Run: chmod {whom}+{letter} {path}")
        };
        format!(
            "{what} belongs to UID {owner} and GID {group}, with mode {mode:04o}, and we run as UID {uid}. {remedy}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_follows_from_the_owner_and_the_mode() {
        for (is_folder, mode, uid, remedy) in [
            (false, 0o755, 1000, "Set runAsUser: 7 "),
            (true, 0o700, 0, "Set runAsUser: 7 "),
            (false, 0o777, 1000, "SELinux"),
            (false, 0o700, 7, "SELinux"),
            (false, 0o555, 7, "chmod u+w /csi"),
            (true, 0o600, 1000, "chmod o+x /csi"),
        ] {
            let barrier = Barrier {
                path: Path::new("/csi"),
                is_folder,
                owner: 7,
                group: 8,
                mode,
            };
            let said = barrier.describe(uid);
            let facts = format!("UID 7 and GID 8, with mode 0{mode:o}, and we run as UID {uid}.");
            assert!(said.contains(&facts) && said.contains(remedy), "{said}");
        }
    }
}
