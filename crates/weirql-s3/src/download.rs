//! Reads one version of an object by ranges, ahead of its readers.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use bytes::Bytes;
use md5::{Digest, Md5};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use weirql_formats::read::{Content, ObjectInfo};
use weirql_types::lock;

use crate::bucket::Bucket;
use crate::call::{Call, Permission};

/// Small reads are served from blocks of this size, each of which is one request.
const BLOCK: u64 = 1 << 20;

/// The most blocks that are on their way to a reader that goes from start to end.
const AHEAD: u64 = 16;

/// Blocks stay until the threads that decode have come to them, and each has a few splits waiting.
static MOST_BLOCKS: LazyLock<usize> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    (AHEAD as usize + 8 + 12 * threads).min(256)
});

/// Stretches that are asked for together share a request if they are this close, up to this size.
const GAP: u64 = 256 << 10;
const REQUEST: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 8;

/// Nothing, if another version answers.
type Answer = Option<Bytes>;

pub(crate) struct Download {
    bucket: Bucket,
    key: Key,
    len: u64,
    version: u64,
    window: Mutex<Window>,
    failure: OnceLock<ErrorKind>,
}

#[derive(Default)]
struct Window {
    /// By their number, in the order in which they were asked for.
    blocks: VecDeque<(u64, Arc<Mutex<Block>>)>,
    /// The first block that has not been asked for, once the object's start has been.
    frontier: Option<u64>,
}

enum Block {
    Asked(Call<Answer>),
    Here(Bytes),
}

/// A hash of the ETag, which a listing and a header may quote differently.
pub(crate) fn version(object: &ObjectMeta) -> u64 {
    version_of(object.e_tag.as_deref().unwrap_or_default())
}

fn version_of(e_tag: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(e_tag.trim_start_matches("W/").trim_matches('"').as_bytes())
}

impl Download {
    pub(crate) fn new(bucket: &Bucket, key: Key, len: u64, version: u64) -> Self {
        let (window, failure) = Default::default();
        Self { bucket: bucket.clone(), key, len, version, window, failure }
    }

    /// The blocks that fit in the memory for a source's buffers.
    fn buffer_blocks(&self) -> u64 {
        self.bucket.client.context.buffer_bytes() as u64 / BLOCK
    }

    /// The splits in flight have their own memory, which holds about one and a half times as many.
    fn most_blocks(&self) -> usize {
        (5 * self.buffer_blocks() as usize / 2).clamp(4, *MOST_BLOCKS)
    }

    fn note_failure(&self, cause: &io::Error) {
        _ = self.failure.set(cause.kind());
    }

    fn ask(&self, range: Range<u64>) -> Call<Answer> {
        let (key, expected) = (self.key.clone(), (self.len, self.version));
        self.bucket.client.start(Permission::Read, move |store| {
            let (key, range) = (key.clone(), range.clone());
            async move {
                let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
                let found = store.reading(&key, store.get_opts(&key, options)).await?;
                if (found.meta.size, version(&found.meta)) != expected {
                    return Ok(None);
                }
                found.bytes().await.map(Some)
            }
        })
    }

    /// Asks for a block if that has not been done, and for those that will be wanted after it.
    fn want(&self, number: u64) -> Arc<Mutex<Block>> {
        let mut window = lock(&self.window);
        let wanted = self.hold(&mut window, number);
        // A reader that begins in the middle wants only its own split.
        if let Some(frontier) = window.frontier.or((number == 0).then_some(1)) {
            let ahead = (self.buffer_blocks() / 2).clamp(1, AHEAD);
            let end = (number + 1 + ahead.min(2 * number)).min(self.len.div_ceil(BLOCK));
            // The reader that cuts splits looks only at the end of each.
            let start = if number <= frontier + 4 { frontier } else { number + 1 };
            (start..end).for_each(|later| _ = self.hold(&mut window, later));
            window.frontier = Some(frontier.max(end));
        }
        wanted
    }

    fn hold(&self, window: &mut Window, number: u64) -> Arc<Mutex<Block>> {
        window.find(number).unwrap_or_else(|| {
            let call = self.ask(number * BLOCK..self.len.min((number + 1) * BLOCK));
            let block = Arc::new(Mutex::new(Block::Asked(call)));
            while window.blocks.len() >= self.most_blocks() {
                window.blocks.pop_front();
            }
            window.blocks.push_back((number, block.clone()));
            block
        })
    }

    /// The bytes of `range`, if all of its blocks have been asked for already.
    fn held(&self, range: &Range<u64>) -> io::Result<Option<Bytes>> {
        let (first, window) = (range.start / BLOCK, lock(&self.window));
        let blocks: Option<Vec<_>> =
            (first..range.end.div_ceil(BLOCK)).map(|number| window.find(number)).collect();
        drop(window);
        let Some(blocks) = blocks else { return Ok(None) };
        let parts = blocks.iter().map(|block| lock(block).bytes()).collect::<io::Result<_>>()?;
        Ok(Some(joined(parts).slice(within(range, first * BLOCK))))
    }

    /// Gets each of the `spans` by requests that run side by side.
    fn get_all(&self, spans: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let mut parts = vec![Vec::new(); spans.len()];
        let mut running = VecDeque::<(usize, Call<Answer>)>::new();
        for (index, span) in spans.iter().enumerate() {
            if let Some(held) = self.held(span)? {
                parts[index].push(held);
                continue;
            }
            for start in span.clone().step_by(REQUEST as usize) {
                let is_full = running.len() >= REQUESTS_AT_ONCE;
                if let Some((index, mut call)) = running.pop_front_if(|_| is_full) {
                    parts[index].push(answer(&mut call)?);
                }
                running.push_back((index, self.ask(start..span.end.min(start + REQUEST))));
            }
        }
        for (index, mut call) in running {
            parts[index].push(answer(&mut call)?);
        }
        Ok(parts.into_iter().map(joined).collect())
    }
}

impl Window {
    fn find(&self, number: u64) -> Option<Arc<Mutex<Block>>> {
        self.blocks.iter().rfind(|held| held.0 == number).map(|held| held.1.clone())
    }
}

impl Block {
    fn bytes(&mut self) -> io::Result<Bytes> {
        let bytes = match self {
            Self::Here(bytes) => return Ok(bytes.clone()),
            Self::Asked(call) => answer(call)?,
        };
        *self = Self::Here(bytes.clone());
        Ok(bytes)
    }
}

impl Content for Download {
    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset >= self.len || buffer.is_empty() {
            return Ok(0);
        }
        let bytes = lock(&self.want(offset / BLOCK)).bytes();
        let bytes = bytes.inspect_err(|cause| self.note_failure(cause))?;
        bytes.get((offset % BLOCK) as usize..).unwrap_or_default().read(buffer)
    }

    fn version(&self) -> Option<u64> {
        Some(self.version)
    }

    fn failure(&self) -> Option<ErrorKind> {
        self.failure.get().copied()
    }

    /// The ETag is the MD5 of an object that was put in one piece, unless it is encrypted with a
    /// key of KMS or of the user.
    fn starts_with(&self, earlier: &ObjectInfo) -> io::Result<bool> {
        if earlier.len > self.len {
            return Ok(false);
        }
        let (mut hash, mut buffer) = (Md5::new(), vec![0; BLOCK as usize]);
        for start in (0..earlier.len).step_by(BLOCK as usize) {
            let block = &mut buffer[..BLOCK.min(earlier.len - start) as usize];
            self.read_all(block, start)?;
            hash.update(block);
        }
        let e_tag: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(version_of(&e_tag) == earlier.version)
    }

    fn prefetch(&self) {
        // Several objects are prefetched at once.
        let max_bytes = self.bucket.client.context.buffer_bytes() as u64 / 16;
        if (1..=max_bytes).contains(&self.len.min(BLOCK)) {
            self.want(0);
        }
    }

    fn fetch(&self, ranges: &[Range<u64>]) -> io::Result<Option<Vec<Bytes>>> {
        let (mut spans, mut homes) = (Vec::<Range<u64>>::new(), Vec::new());
        for range in ranges {
            match spans
                .last_mut()
                .filter(|last| (last.start..=last.end + GAP).contains(&range.start))
            {
                Some(last) => last.end = last.end.max(range.end),
                None => spans.push(range.clone()),
            }
            homes.push(spans.len() - 1);
        }
        let all = self.get_all(&spans).inspect_err(|cause| self.note_failure(cause))?;
        let cut = |(range, home): (_, usize)| all[home].slice(within(range, spans[home].start));
        Ok(Some(ranges.iter().zip(homes).map(cut).collect()))
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Download").field(&self.key).finish()
    }
}

fn answer(call: &mut Call<Answer>) -> io::Result<Bytes> {
    match call.wait() {
        Ok(Some(bytes)) => Ok(bytes),
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
        _ => {
            Err(io::Error::new(ErrorKind::NotFound, "it was replaced or deleted while it was read"))
        }
    }
}

fn joined(mut parts: Vec<Bytes>) -> Bytes {
    if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() }
}

/// `range` as places in bytes that begin at `start`.
fn within(range: &Range<u64>, start: u64) -> Range<usize> {
    (range.start - start) as usize..(range.end - start) as usize
}
