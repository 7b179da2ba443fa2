//! Writes an object, in parts if it is large. Nothing shows until it is synced.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::mem;

use bytes::Bytes;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use weirql_checkpoint::StoredFile;

use crate::bucket::Bucket;
use crate::call::{Call, Permission};

/// S3 takes up to 10,000 parts, of which all but the last have at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;

pub(crate) struct Upload {
    bucket: Bucket,
    key: Key,
    buffer: Vec<u8>,
    len: u64,
    /// The id of the upload in parts, from the first part until it is completed.
    id: Option<String>,
    stored: Vec<PartId>,
    running: VecDeque<Call<PartId>>,
    is_done: bool,
}

impl Upload {
    pub(crate) fn new(bucket: &Bucket, key: Key) -> Self {
        let (buffer, stored, running) = Default::default();
        Self {
            bucket: bucket.clone(),
            key,
            buffer,
            len: 0,
            id: None,
            stored,
            running,
            is_done: false,
        }
    }

    /// Sends the buffer as the next part, and gives the upload's id.
    fn send_part(&mut self) -> io::Result<String> {
        let id = self.id.clone().map_or_else(|| self.bucket.start_upload(&self.key).wait(), Ok)?;
        self.id = Some(id.clone());
        // The part that is being filled takes memory too.
        let at_once = (self.bucket.client.context.buffer_bytes() / PART_BYTES).saturating_sub(1);
        self.wait_for_parts(at_once.clamp(1, PARTS_AT_ONCE) - 1)?;
        let index = self.stored.len() + self.running.len();
        let asked = (self.key.clone(), id.clone(), Bytes::from(mem::take(&mut self.buffer)));
        self.running.push_back(self.bucket.client.start(Permission::Write, move |store| {
            let (key, id, bytes) = asked.clone();
            async move { store.put_part(&key, &id, index, bytes.into()).await }
        }));
        if at_once == 0 {
            self.wait_for_parts(0)?;
        }
        Ok(id)
    }

    /// Waits until no more than `most` are on their way. A part that fails keeps its place.
    fn wait_for_parts(&mut self, most: usize) -> io::Result<()> {
        while self.running.len() > most {
            self.stored.push(self.running[0].wait()?);
            self.running.pop_front();
        }
        Ok(())
    }

    fn complete(&mut self) -> io::Result<()> {
        let id = self.send_part()?;
        self.wait_for_parts(0)?;
        let asked = (self.key.clone(), id, self.stored.clone());
        let mut call = self.bucket.client.start(Permission::Write, move |store| {
            let (key, id, parts) = asked.clone();
            async move { store.complete_multipart(&key, &id, parts).await.map(drop) }
        });
        match call.wait() {
            // The upload is unknown if an attempt whose answer was lost has completed it.
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                let object = self.bucket.head(&self.key)?.filter(|object| object.size == self.len);
                object.map(drop).ok_or_else(|| io::Error::other("the store has dropped its parts"))
            }
            outcome => outcome,
        }
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_done {
            return Err(io::Error::other("an object cannot grow once it is synced"));
        }
        // A full buffer waits for more, so that the last part is never empty.
        if self.buffer.len() == PART_BYTES && !bytes.is_empty() {
            self.send_part()?;
        }
        let taken = bytes.len().min(PART_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        self.len += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl StoredFile for Upload {
    fn sync(&mut self) -> io::Result<()> {
        if mem::replace(&mut self.is_done, true) {
            return Ok(());
        }
        match self.id {
            None => self.bucket.put(&self.key, mem::take(&mut self.buffer)),
            Some(_) => self.complete().inspect(|()| self.id = None),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.running.clear();
        // Parts that are left behind are billed, though no listing shows them.
        let Some(asked) = self.id.take().map(|id| (self.key.clone(), id)) else { return };
        let abort = self.bucket.client.start(Permission::Write, move |store| {
            let (key, id) = asked.clone();
            async move { store.abort_multipart(&key, &id).await }
        });
        abort.wait_briefly();
    }
}
