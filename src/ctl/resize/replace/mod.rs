//! Replaces a StatefulSet by one with new claim templates, and leaves its pods and claims alone.

mod copy;
mod describe;
mod drive;
mod manifest;
mod requests;
mod saved;
mod seen;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod trial;
mod trust;
mod unfinished;

pub(crate) use template::TemplateEdit;
pub(crate) use unfinished::{Unfinished, find_unfinished};

use crate::{
    ctl::{Error, cluster::Cluster},
    sizing::StatefulSet,
};
use manifest::Manifest;
use requests::Requests;
use saved::Folder;
use seen::Seen;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const POLL: Duration = Duration::from_millis(200);
/// The least time that the StatefulSet controller and the garbage collector get.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Replacer<'a> {
    cluster: &'a Cluster,
    requests: Requests,
    folder: Folder,
    /// Of the manifest while a run is unfinished, whether or not that exists yet.
    path: PathBuf,
    saved: Option<Manifest>,
    /// The file at `path` holds `saved`. Otherwise only a claim does.
    has_file: bool,
    /// When an earlier run saved it, in Unix seconds.
    written: i64,
    /// At the last look.
    seen: Seen,
    /// Since this run sent the delete, and until it has created the set.
    may_be_absent: bool,
    is_restored: bool,
    is_done: bool,
}

impl<'a> Replacer<'a> {
    /// It changes nothing.
    pub(crate) async fn open(
        cluster: &'a Cluster,
        root: Option<&Path>,
        name: &str,
    ) -> Result<Self, Error> {
        if let Some(replacer) = Self::find(cluster, root, name).await? {
            return Ok(replacer);
        }
        let missing = cluster.missing(&format!("StatefulSet {name}")).await;
        let files =
            Folder::new(root, cluster.client.server(), &cluster.namespace, name).unfinished()?;
        let other = files.first().map(|it| {
            format!(
                ". {} is of another cluster, or its PVCs are gone",
                it.path.display()
            )
        });
        Err(format!("{missing}{}", other.unwrap_or_default()).into())
    }

    /// `None` if the set neither exists nor is saved.
    async fn find(
        cluster: &'a Cluster,
        root: Option<&Path>,
        name: &str,
    ) -> Result<Option<Self>, Error> {
        let folder = Folder::new(root, cluster.client.server(), &cluster.namespace, name);
        let requests = Requests::new(cluster, name);
        let (file, mut seen) = requests.look_with_file(&folder).await?;
        seen.copies = requests.unpack(&seen.holders)?;
        let copy = (seen.copies.first()).map(|(_, it)| (it.manifest.clone(), it.time));
        let in_file = file
            .as_ref()
            .map(|it| (it.manifest.clone(), it.written.as_second()));
        // A file that its user has corrected is the newer, and one of an earlier run the older.
        let newest = [copy, in_file.clone()]
            .into_iter()
            .flatten()
            .max_by_key(|(_, time)| *time);
        let (saved, written) = newest.unzip();
        if seen.set.is_none() && saved.is_some() {
            seen = requests.look(saved.as_ref()).await?;
        }
        let Some(set) = seen.set.as_ref().or(saved.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            cluster,
            requests,
            path: file.map_or_else(|| folder.free_path(set), |it| it.path),
            folder,
            has_file: in_file.is_some_and(|(it, _)| Some(&it) == saved.as_ref()),
            written: written.unwrap_or_default(),
            saved,
            may_be_absent: seen.set.is_none(),
            seen,
            is_restored: false,
            is_done: false,
        }))
    }

    /// The manifest that the set is to be made from, if only a claim holds that.
    fn copy_to_create(&self) -> Option<&Manifest> {
        (self.saved.as_ref()).filter(|_| !self.has_file && self.absent_set().is_some())
    }

    /// Why a person must check that manifest, if so.
    pub(crate) fn doubt(&self) -> Option<&'static str> {
        trust::doubt(self.copy_to_create()?, &self.seen)
    }

    pub(crate) fn name(&self) -> &str {
        &self.requests.name
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_done
    }

    /// What an interrupted run meant the set to be.
    pub(crate) fn saved_set(&self) -> Option<StatefulSet> {
        self.saved
            .as_ref()
            .filter(|_| !self.is_superseded())
            .map(Manifest::set)
    }

    /// The saved set, if there is no other.
    pub(crate) fn absent_set(&self) -> Option<StatefulSet> {
        self.saved_set().filter(|_| {
            self.seen
                .set
                .as_ref()
                .is_none_or(Manifest::is_being_deleted)
        })
    }

    fn is_superseded(&self) -> bool {
        self.saved.iter().any(|saved| self.seen.supersedes(saved))
    }

    /// Whether an interrupted run got as far as the delete.
    fn needs_restoring(&self) -> bool {
        match (&self.seen.set, &self.saved) {
            (None, _) => true,
            (Some(set), _) if set.is_partitioned() => true,
            (Some(set), Some(saved)) if set.uid() == saved.uid() => set.is_being_deleted(),
            (Some(_), saved) => saved.is_some() && !self.is_superseded(),
        }
    }

    fn needs_replacing(&self, edit: &TemplateEdit) -> bool {
        let is_unfinished = self.saved.is_some() && !self.is_superseded();
        self.seen
            .set
            .as_ref()
            .is_some_and(|set| is_unfinished || set.is_held() || !edit.is_made_in(&set.set()))
    }

    pub(crate) fn has_work(&self, edit: &TemplateEdit) -> bool {
        self.saved.is_some() || self.needs_restoring() || self.needs_replacing(edit)
    }
}
