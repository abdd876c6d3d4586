//! The file that holds a StatefulSet's manifest while the set itself is deleted.

use crate::commands::{Cluster, Error, stateful_set::StatefulSet, terminal};
use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

const UNFINISHED: &str = ".unfinished.json";

/// Its name says that a run is unfinished. A finished run leaves it under another name.
pub struct SavedManifest {
    folder: PathBuf,
    stem: String,
}

impl SavedManifest {
    pub fn new(folder: Option<&Path>, cluster: &Cluster, set: &str) -> Result<Self, Error> {
        let usual = || Some(std::env::home_dir()?.join(".kube/csi-resizer"));
        let folder = folder.map(Path::to_owned).or_else(usual);
        let server = cluster.client.server().to_string();
        let server = server
            .split("://")
            .last()
            .unwrap_or_default()
            .trim_end_matches('/');
        Ok(Self {
            folder: (folder.ok_or("there is no home folder; pass --manifest-dir")?)
                .join(server.replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
            stem: format!("{}_{set}", cluster.namespace),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(format!("{}{UNFINISHED}", self.stem))
    }

    /// `None` if no run is unfinished.
    pub fn read(&self) -> Result<Option<StatefulSet>, Error> {
        let text = match fs::read_to_string(self.path()) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            text => text.map_err(|error| self.failed(&error))?,
        };
        let set = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        Ok(Some(StatefulSet(set.map_err(|error| self.failed(&error))?)))
    }

    /// Since it was written, as kubectl shows an age.
    pub fn age(&self) -> String {
        let written = fs::metadata(self.path()).and_then(|it| it.modified());
        let age = written
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default();
        terminal::age(age.as_secs().try_into().unwrap_or(i64::MAX))
    }

    /// Fails if the file could not be written.
    pub fn check(&self) -> Result<(), Error> {
        self.draft().map(drop).map_err(|error| self.failed(&error))
    }

    /// All or nothing. Only its owner may read it, since a pod's environment can hold secrets.
    pub fn write(&self, StatefulSet(manifest): &StatefulSet) -> Result<(), Error> {
        let write = || {
            let mut draft = self.draft()?;
            writeln!(draft, "{}", serde_json::to_string_pretty(manifest)?)?;
            draft.persist(self.path())?.sync_all()?;
            fs::File::open(&self.folder)?.sync_all()
        };
        write().map_err(|error| self.failed(&error))
    }

    /// Returns where it is kept.
    pub fn finish(&self) -> Result<PathBuf, Error> {
        let kept = self.folder.join(format!("{}.json", self.stem));
        fs::rename(self.path(), &kept).map_err(|error| self.failed(&error))?;
        Ok(kept)
    }

    fn draft(&self) -> std::io::Result<tempfile::NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        tempfile::NamedTempFile::new_in(&self.folder)
    }

    fn failed(&self, cause: &dyn std::fmt::Display) -> Error {
        format!("the saved manifest {}: {cause}", self.path().display()).into()
    }
}
