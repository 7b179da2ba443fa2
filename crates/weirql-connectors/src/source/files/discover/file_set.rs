//! What a declaration says about a source's files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weirql_formats::read::{Folder, Objects, OpenFile};
use weirql_types::{QueryContext, Result};

use super::location::{Files, display_name, open_error, unless_gone};
use super::objects::Opener;
use super::{FolderFilter, Stamp};
use crate::path_text;

/// Which files to read, and in what batches.
#[derive(Clone, Debug)]
pub(crate) struct FileSet {
    pub(crate) files: Files,
    /// Where they are, unless they are on this machine.
    pub(crate) bucket: Option<Arc<dyn Objects>>,
    pub(crate) base_dir: PathBuf,
    pub(crate) files_per_batch: Option<usize>,
    /// Without a number of files, a batch ends after about this much input.
    pub(crate) batch_bytes: u64,
    pub(crate) ends: bool,
    pub(crate) follows: bool,
    pub(crate) fails_on_data_loss: bool,
    /// The folders that one query leaves out.
    pub(crate) folder_filter: Option<FolderFilter>,
}

impl FileSet {
    /// The same files, for one of the queries that share the declaration.
    pub(crate) fn for_query(&self, context: &QueryContext) -> Self {
        let bucket = self.bucket.as_ref().map(|bucket| bucket.for_query(context));
        Self { bucket, ..self.clone() }
    }

    /// The folders named `key=value` that lie between the source's root and the file at `path`.
    pub(crate) fn folders(&self, path: &Path) -> Vec<Folder> {
        path.strip_prefix(self.root()).map(Folder::on_path).unwrap_or_default()
    }

    /// What a checkpoint calls the file at `path`, which holds wherever the source is moved.
    pub(crate) fn key(&self, path: &Path) -> String {
        path_text::encode(path.strip_prefix(self.root()).unwrap_or(path))
    }

    pub(crate) fn path(&self, key: &str) -> PathBuf {
        self.root().join(path_text::decode(key))
    }

    /// What messages call the file at `path`.
    pub(crate) fn name(&self, path: &Path) -> String {
        display_name(path, &self.base_dir)
    }

    /// Opens what is at `path` now, if anything. An object is first asked for as of `stamp`.
    pub(crate) fn open(&self, path: &Path, stamp: Stamp) -> Result<Option<(OpenFile, Stamp)>> {
        if let Some(bucket) = &self.bucket {
            return Opener::new(bucket.clone()).open(path, stamp);
        }
        let Some(file) = unless_gone(path, File::open(path))? else { return Ok(None) };
        let metadata = file.metadata().map_err(|cause: io::Error| open_error(path, cause))?;
        let stamp = Stamp::of(&metadata);
        let name = self.name(path).into();
        Ok(Some((OpenFile { name, file: Arc::new(file), len: stamp.len }, stamp)))
    }

    /// Its path, if it is one file.
    pub(super) fn single_file(&self) -> Option<&PathBuf> {
        match &self.files {
            Files::One(path) => Some(path),
            Files::Under { .. } => None,
        }
    }

    pub(crate) fn root(&self) -> &Path {
        match &self.files {
            Files::One(path) => path.parent().unwrap_or(path),
            Files::Under { root, .. } => root,
        }
    }
}
