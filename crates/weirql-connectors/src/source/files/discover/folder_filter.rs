//! Leaves out of a listing the `key=value` folders in which no row passes the query's filter.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weirql_formats::read::{Decoder, Folder, ObjectInfo, Objects, ScanFilter};

use super::objects::pages_for;

/// A query's filter, with the decoder that gives the values of folders their types.
#[derive(Clone, Debug)]
pub(crate) struct FolderFilter {
    pub(crate) decoder: Arc<Decoder>,
    pub(crate) filter: Arc<ScanFilter>,
}

/// The objects below a folder, less those in the folders that are pruned.
#[derive(Default)]
pub(super) struct PrunedObjects {
    pub(super) objects: Vec<ObjectInfo>,
    pub(super) requests: usize,
    pub(super) has_pruned: bool,
}

impl FolderFilter {
    /// Whether no row passes in `folder`, which lies below the source's `root`.
    pub(super) fn prunes(&self, root: &Path, folder: &Path) -> bool {
        let folders = partition_folders(root, folder);
        !folders.is_empty() && !self.decoder.may_match_in(&folders, &self.filter)
    }

    /// Lists a bucket below `root`. That goes folder by folder as far down as the filter reads their
    /// keys, since each takes a request of its own.
    pub(super) fn list(&self, bucket: &dyn Objects, root: &Path) -> io::Result<PrunedObjects> {
        let mut found = PrunedObjects::default();
        let (objects, folders) = found.children(bucket, root)?;
        let depth = self.deepest_key(bucket, root, &folders, &mut found)?;
        if depth == 0 && !folders.is_empty() {
            found.add_all(bucket, root)?;
            return Ok(found);
        }
        found.objects = objects;
        let mut open: Vec<_> = folders.into_iter().map(|folder| (folder, 1)).collect();
        while let Some((folder, level)) = open.pop() {
            if self.prunes(root, &folder) {
                found.has_pruned = true;
            } else if level < depth {
                let (objects, folders) = found.children(bucket, &folder)?;
                found.objects.extend(objects);
                open.extend(folders.into_iter().map(|folder| (folder, level + 1)));
            } else {
                found.add_all(bucket, &folder)?;
            }
        }
        Ok(found)
    }

    /// How many levels down is the last key that the filter reads, going by the first partition among
    /// the `folders` in `root`.
    fn deepest_key(
        &self,
        bucket: &dyn Objects,
        root: &Path,
        folders: &[PathBuf],
        found: &mut PrunedObjects,
    ) -> io::Result<usize> {
        let first_partition = |folders: &[PathBuf]| {
            let is_partition = |it: &&PathBuf| {
                it.parent().is_some_and(|parent| !partition_folders(parent, it).is_empty())
            };
            folders.iter().find(is_partition).cloned()
        };
        let Some(mut deepest) = first_partition(folders) else { return Ok(0) };
        while let Some(deeper) = first_partition(&found.children(bucket, &deepest)?.1) {
            deepest = deeper;
        }
        let is_read = |folder: &Folder| self.decoder.is_filtered_by(folder, &self.filter);
        Ok(partition_folders(root, &deepest).iter().rposition(is_read).map_or(0, |at| at + 1))
    }
}

impl PrunedObjects {
    fn children(
        &mut self,
        bucket: &dyn Objects,
        folder: &Path,
    ) -> io::Result<(Vec<ObjectInfo>, Vec<PathBuf>)> {
        let (objects, folders) = bucket.list_children(folder)?;
        self.requests += pages_for(objects.len() + folders.len());
        Ok((objects, folders))
    }

    fn add_all(&mut self, bucket: &dyn Objects, folder: &Path) -> io::Result<()> {
        let all = bucket.list_all(folder, "")?;
        self.requests += pages_for(all.len());
        self.objects.extend(all);
        Ok(())
    }
}

/// The `key=value` folders from `root` down to `folder`, with that one.
fn partition_folders(root: &Path, folder: &Path) -> Vec<Folder> {
    folder.strip_prefix(root).map(|below| Folder::on_path(&below.join("file"))).unwrap_or_default()
}
