//! A bucket as sinks see it, a file system without folders, and as sources see it.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectMeta;
use object_store::path::Path as Key;
use weirql_checkpoint::{PreparedRename, Storage, StoredFile};
use weirql_formats::read::{Content, ObjectInfo, Objects, OpenFile};
use weirql_types::QueryContext;

use crate::bucket::{Bucket, Depth, below};
use crate::call::BucketClient;
use crate::download::{Download, version};
use crate::publish::Completion;
use crate::upload::Upload;

impl Bucket {
    /// Reads an object from its start.
    pub(crate) fn reader(&self, object: &ObjectMeta) -> Box<dyn Read + Send> {
        let (key, len) = (object.location.clone(), object.size);
        let file = Arc::new(Download::new(self, key, len, version(object)));
        Box::new(OpenFile { name: object.location.as_ref().into(), file, len }.reader(0))
    }

    /// Fails unless the store answers, has the bucket and lets `folder` be listed.
    pub(crate) fn reach(&self, folder: &Key) -> io::Result<bool> {
        Ok(!self.listing(folder, "", Depth::FirstKey)?.objects.is_empty())
    }
}

impl Storage for Bucket {
    fn create(&self, path: &Path) -> io::Result<Box<dyn StoredFile>> {
        Ok(Box::new(Upload::new(self, self.key(path)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(self.reader(&self.head(&self.key(path)?)?.ok_or(ErrorKind::NotFound)?))
    }

    fn open_range(&self, path: &Path, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
        let object = self.head(&self.key(path)?)?.ok_or(ErrorKind::NotFound)?;
        let range = range.start.min(object.size)..range.end.min(object.size);
        let download = Download::new(self, object.location.clone(), object.size, version(&object));
        let bytes = download.fetch(&[range])?.and_then(|mut all| all.pop());
        Ok(Box::new(io::Cursor::new(bytes.unwrap_or_default())))
    }

    /// The new name appears in one step, and the old one goes in a second.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.key(from)?, self.key(to)?);
        if let Err(cause) = self.copy(&from, &to) {
            // A run that is being taken over may have made the same move.
            let is_done = self.head(&from)?.is_none() && self.head(&to)?.is_some();
            return if is_done { Ok(()) } else { Err(cause) };
        }
        self.start_delete(vec![from]).wait()
    }

    fn prepare_renames(&self, files: &[(PathBuf, PathBuf)]) -> io::Result<Vec<PreparedRename>> {
        let keys = files.iter().map(|(from, to)| Ok((self.key(from)?, self.key(to)?)));
        self.prepare_uploads(&keys.collect::<io::Result<Vec<_>>>()?)
    }

    fn finish_rename(&self, from: &Path, to: &Path, prepared: &PreparedRename) -> io::Result<()> {
        match self.complete_upload(&self.key(from)?, &self.key(to)?, prepared)? {
            Completion::Completed => self.remove(from),
            Completion::Aborted => self.rename(from, to),
            Completion::Unknown => self.rename(from, &PreparedRename::unconfirmed_path(to)),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.start_delete(vec![self.key(path)?]).wait()
    }

    /// A folder is not there as such.
    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.head(&self.key(path)?)?.is_some())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let folder = self.key(folder)?;
        let found = self.listing(&folder, "", Depth::Children)?;
        let keys =
            found.objects.iter().map(|object| &object.location).chain(&found.common_prefixes);
        Ok(keys.filter_map(|key| below(&folder, key)).map(OsString::from).collect())
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create_folders(&self, path: &Path) -> io::Result<()> {
        self.reach(&self.key(path)?).map(drop)
    }

    fn remove_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl Objects for Bucket {
    fn for_query(&self, context: &QueryContext) -> Arc<dyn Objects> {
        Arc::new(Self { client: self.client.for_query(context) })
    }

    fn find(&self, path: &Path) -> io::Result<Option<ObjectInfo>> {
        Ok(self.head(&self.key(path)?)?.map(|object| describe(path.to_owned(), &object)))
    }

    fn has_any(&self, folder: &Path) -> io::Result<bool> {
        self.reach(&self.key(folder)?)
    }

    fn list_all(&self, folder: &Path, start: &str) -> io::Result<Vec<ObjectInfo>> {
        let key = self.key(folder)?;
        let within = |it: &ObjectMeta| Some(describe(folder.join(below(&key, &it.location)?), it));
        Ok(self.listing(&key, start, Depth::All)?.objects.iter().filter_map(within).collect())
    }

    fn list_children(&self, folder: &Path) -> io::Result<(Vec<ObjectInfo>, Vec<PathBuf>)> {
        let key = self.key(folder)?;
        let found = self.listing(&key, "", Depth::Children)?;
        let path_of = |child: &Key| Some(folder.join(below(&key, child)?));
        let objects =
            found.objects.iter().filter_map(|it| Some(describe(path_of(&it.location)?, it)));
        let folders = found.common_prefixes.iter().filter_map(path_of).filter(|it| it != folder);
        Ok((objects.collect(), folders.collect()))
    }

    fn list_if_allowed(&self, folder: &Path) -> io::Result<Vec<ObjectInfo>> {
        // A client that has been allowed other listings would wait for this one.
        let BucketClient { bucket, shared, context, .. } = &*self.client;
        let client = BucketClient::new(bucket, shared.clone(), context);
        match (Self { client }).list_all(folder, "") {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
            found => found,
        }
    }

    fn content(&self, object: &ObjectInfo) -> io::Result<Arc<dyn Content>> {
        Ok(Arc::new(Download::new(self, self.key(&object.path)?, object.len, object.version)))
    }
}

fn describe(path: PathBuf, object: &ObjectMeta) -> ObjectInfo {
    let modified_micros = object.last_modified.timestamp_micros();
    ObjectInfo { path, len: object.size, modified_micros, version: version(object) }
}
