//! The file that holds a StatefulSet's manifest while the set itself is deleted.
//!
//! Its name says that a run is unfinished, and a finished run leaves it under another name. Two
//! clusters can share a URL, and so a folder. A file is never replaced by another cluster's.

use super::{manifest::Manifest, seen::Seen};
use crate::{ctl::Error, model::json};
use k8s_openapi::jiff::Timestamp;
use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

const UNFINISHED: &str = ".unfinished.json";

/// Where the manifests of one set's name are.
pub(crate) struct Folder {
    path: PathBuf,
    /// `<namespace>_<set>`. Where another cluster has taken it, `_<uid>` is added.
    stem: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Saved {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub written: Timestamp,
}

impl Saved {
    /// A manifest that 0.2.0 saved names no claims. A set that is older than such a file cannot have
    /// been made from it, so the file is another cluster's.
    pub(crate) fn is_of(&self, seen: &Seen) -> bool {
        let claims = self.manifest.claims();
        let is_older = |set: &Manifest| {
            let created = json::text(&set.0["metadata"]["creationTimestamp"]).parse::<Timestamp>();
            created.is_ok_and(|created| created.as_second() < self.written.as_second())
        };
        match &seen.set {
            Some(set) if set.uid() == self.manifest.uid() => true,
            _ if !claims.is_empty() => seen
                .claims
                .iter()
                .any(|claim| claims.contains(&claim.uid.as_str())),
            Some(set) => !is_older(set),
            None => true,
        }
    }
}

impl Folder {
    pub(crate) fn new(root: Option<&Path>, server: &http::Uri, namespace: &str, set: &str) -> Self {
        let usual = || {
            std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/csi-resizer")
        };
        let server = server.to_string();
        let server = server
            .split("://")
            .last()
            .unwrap_or_default()
            .trim_end_matches('/');
        Self {
            path: (root.map_or_else(usual, Path::to_owned))
                .join(server.replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
            stem: format!("{namespace}_{set}"),
        }
    }

    /// The newest first.
    pub(crate) fn unfinished(&self) -> Result<Vec<Saved>, Error> {
        let entries = match fs::read_dir(&self.path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(Vec::new());
            }
            entries => entries.map_err(|error| failed(&self.path, error))?,
        };
        let is_ours = |name: &str| {
            let rest = name
                .strip_prefix(&self.stem)
                .and_then(|it| it.strip_suffix(UNFINISHED));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        };
        let mut all = Vec::new();
        for entry in entries
            .flatten()
            .filter(|it| is_ours(&it.file_name().to_string_lossy()))
        {
            let path = entry.path();
            all.push(read(&path).map_err(|error| failed(&path, error))?);
        }
        all.sort_by_key(|saved| std::cmp::Reverse(saved.written));
        Ok(all)
    }

    /// For a set that has no file yet.
    pub(crate) fn free_path(&self, set: &Manifest) -> PathBuf {
        let usual = self.path.join(format!("{}{UNFINISHED}", self.stem));
        if usual.exists() {
            return self.path.join(format!(
                "{}_{}{UNFINISHED}",
                self.stem,
                set.uid().replace('/', "-")
            ));
        }
        usual
    }

    /// For a copy that a person must correct. No run reads it under this name.
    pub(crate) fn draft_path(&self) -> PathBuf {
        self.path.join(format!("{}.draft.json", self.stem))
    }

    /// Fails if the manifest could not be written, as on a full disk. It needs room for two copies.
    pub(crate) fn check(&self, path: &Path, manifest: &Manifest) -> Result<(), Error> {
        let drafts = || io::Result::Ok([self.draft(manifest)?, self.draft(manifest)?]);
        drafts().map(|_| ()).map_err(|error| failed(path, error))
    }

    /// All or nothing. Only its owner may read it, since a pod's environment can hold secrets.
    pub(crate) fn write(&self, path: &Path, manifest: &Manifest) -> Result<(), Error> {
        let write = || {
            self.draft(manifest)?.persist(path)?;
            fs::File::open(&self.path)?.sync_all()
        };
        write().map_err(|error| failed(path, error))
    }

    fn draft(&self, manifest: &Manifest) -> io::Result<tempfile::NamedTempFile> {
        fs::create_dir_all(&self.path)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        draft.write_all(format!("{:#}\n", manifest.0).as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }
}

/// Returns where it is kept.
pub(crate) fn finish(path: &Path) -> Result<PathBuf, Error> {
    let kept = path.with_extension("").with_extension("json");
    fs::rename(path, &kept).map_err(|error| failed(path, error))?;
    Ok(kept)
}

fn read(path: &Path) -> io::Result<Saved> {
    let text = fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let manifest = Manifest(serde_json::from_str(text)?);
    if !manifest.is_well_formed() {
        return Err(io::Error::other(
            "it is not a StatefulSet as resize saves one",
        ));
    }
    Ok(Saved {
        path: path.into(),
        manifest,
        written: fs::metadata(path)?
            .modified()?
            .try_into()
            .unwrap_or_default(),
    })
}

fn failed(path: &Path, cause: io::Error) -> Error {
    format!("the saved manifest {}: {cause}", path.display()).into()
}
