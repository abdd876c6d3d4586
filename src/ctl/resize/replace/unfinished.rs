//! Finds a replacement that was interrupted, on this machine or any other. It unpacks no copy.

use super::{manifest::Manifest, requests::Requests, saved::Folder};
use crate::{
    ctl::{Error, cluster::Cluster},
    model::ObjectKey,
    sizing::annotation,
};
use std::path::Path;

pub(crate) struct Unfinished {
    pub key: ObjectKey,
    /// Where it saved the set, in words.
    pub places: String,
    pub is_absent: bool,
}

/// What the user may not read counts as none.
pub(crate) async fn find_unfinished(
    cluster: &Cluster,
    root: Option<&Path>,
    name: &str,
) -> Result<Option<Unfinished>, Error> {
    let folder = Folder::new(root, cluster.client.server(), &cluster.namespace, name);
    let requests = Requests::new(cluster, name);
    let (file, seen) = match requests.look_with_file(&folder).await {
        Err(Error::Api(error)) if error.is_forbidden() => return Ok(None),
        found => found?,
    };
    let file = file.filter(|it| !seen.supersedes(&it.manifest));
    let is_marked = |set: &Manifest| set.is_partitioned() || set.is_held();
    let holder = seen.holders.first().map(|it| it.name.as_str());
    let is_unfinished = file.is_some() || holder.is_some() || seen.set.iter().any(is_marked);
    Ok(is_unfinished.then(|| Unfinished {
        key: ObjectKey::new(&cluster.namespace, name),
        places: places(file.as_ref().map(|it| &*it.path), holder),
        is_absent: seen.set.as_ref().is_none_or(Manifest::is_being_deleted),
    }))
}

/// Where a set is saved, in words.
pub(super) fn places(file: Option<&Path>, holder: Option<&str>) -> String {
    let file = file.map(|it| it.display().to_string());
    let copy = holder.map(|it| format!("the annotation {} of the PVC {it}", annotation::SAVED_SET));
    match (file, copy) {
        (Some(file), Some(copy)) => format!("{file}, and in {copy}"),
        (file, copy) => file.or(copy).unwrap_or("a file on another machine".into()),
    }
}
