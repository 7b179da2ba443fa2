//! The reader of stdin, a named pipe or a socket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use weirql_formats::read::{Decoder, SizedSplit, Splitter};
use weirql_types::{Error, QueryContext, Result};

use super::files::read::FileSplit;
use super::pipe::{Pipe, PipeEvent, Subscription};
use super::{Availability, BATCH_BYTES, Backlog, BatchBoundary, Source, Split};

/// A batch ends when its producer pauses for this long,
const PAUSE: Duration = Duration::from_millis(20);

/// or takes this long over one split.
const SPLIT_TIMEOUT: Duration = Duration::from_millis(60);

pub(super) struct PipeSource {
    pub(super) subscription: Subscription,
    is_file: bool,
    decoder: Arc<Decoder>,
    splitter: Splitter,
    /// A split that was cut to learn whether there is one.
    ahead: Option<SizedSplit>,
    /// What the batch may still take.
    bytes_left: u64,
    taken_bytes: u64,
    /// Whether the splitter has the last of a text that was cut off.
    is_truncated: bool,
    /// The [`PipeEvent::ConnectionChanged`] events that have not been reported yet.
    pub(super) connection_changes: Vec<Option<Error>>,
    has_ended: bool,
    has_had_batch: bool,
}

impl PipeSource {
    pub(super) fn new(
        pipe: &Arc<Pipe>,
        decoder: Arc<Decoder>,
        query: &QueryContext,
    ) -> Result<Self> {
        pipe.limit_buffer(query.buffer_bytes());
        Ok(Self {
            subscription: pipe.subscribe()?,
            is_file: pipe.is_file,
            splitter: Splitter::new(decoder.clone(), &pipe.name),
            decoder,
            ahead: None,
            bytes_left: 0,
            taken_bytes: 0,
            is_truncated: false,
            connection_changes: Vec::new(),
            has_ended: false,
            has_had_batch: false,
        })
    }

    /// The text that has come in, and that it has yet to take from the pipe.
    pub(super) fn untaken_bytes(&self) -> u64 {
        self.subscription.pipe.total_bytes() - self.taken_bytes
    }

    /// Cuts a split of what arrives within `timeout`, and returns whether the producer kept up.
    fn poll_split(&mut self, timeout: Duration) -> Result<(Option<SizedSplit>, bool)> {
        let deadline = Instant::now() + timeout;
        loop {
            let mut keeps_up = true;
            while keeps_up && !self.has_ended && !self.is_truncated && self.splitter.room() > 0 {
                let left = deadline.saturating_duration_since(Instant::now());
                match self.subscription.take(if self.is_file { PAUSE } else { left.min(PAUSE) })? {
                    PipeEvent::Text(text) => {
                        self.taken_bytes += text.len() as u64;
                        self.splitter.push(&text);
                    }
                    PipeEvent::Truncated => self.is_truncated = true,
                    PipeEvent::ConnectionChanged(change) => self.connection_changes.push(change),
                    PipeEvent::Ended => self.has_ended = true,
                    // A file's batches do not depend on timing.
                    PipeEvent::Idle => keeps_up = self.is_file && !self.subscription.is_blocked(),
                }
            }
            if self.is_truncated {
                if let Some(sized) = self.splitter.next_truncated_split()? {
                    return Ok((Some(sized), true));
                }
                self.splitter = Splitter::new(self.decoder.clone(), &self.subscription.pipe.name);
                self.is_truncated = false;
                continue;
            }
            let sized = self.splitter.next_split(self.has_ended)?;
            if sized.is_some() || self.has_ended || !keeps_up {
                return Ok((sized, keeps_up));
            }
            if !self.is_file && Instant::now() >= deadline {
                return Ok((None, false));
            }
        }
    }
}

impl Source for PipeSource {
    fn begin_batch(&mut self, _now_micros: i64) -> Result<Availability> {
        (self.ahead, _) = self.poll_split(Duration::ZERO)?;
        // Empty input is one empty batch, in which a count gives its zero.
        if self.ahead.is_some() || (self.has_ended && !self.has_had_batch) {
            self.has_had_batch = true;
            self.bytes_left = BATCH_BYTES;
            return Ok(Availability::Batch);
        }
        Ok(if self.has_ended { Availability::Ended } else { Availability::Idle })
    }

    fn next_split(&mut self) -> Result<Option<Box<dyn Split>>> {
        let (sized, keeps_up) = match self.ahead.take() {
            None if self.bytes_left > 0 => self.poll_split(SPLIT_TIMEOUT)?,
            ahead => (ahead, true),
        };
        let taken = sized.as_ref().filter(|_| keeps_up).map_or(u64::MAX, |sized| sized.bytes);
        self.bytes_left = self.bytes_left.saturating_sub(taken);
        Ok(sized.map(|sized| Box::new(FileSplit::new(sized.split, 0)) as _))
    }

    fn batch_boundary(&self) -> BatchBoundary {
        match self.is_file {
            true => BatchBoundary::BySize { may_go_on: !self.lagging_partitions().is_empty() },
            false => BatchBoundary::Chosen,
        }
    }

    /// A file that is redirected to stdin is all there, as any other is.
    fn lagging_partitions(&self) -> Vec<u64> {
        Vec::from_iter((self.is_file && (!self.has_ended || self.has_unread())).then_some(0))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.decoder.take_warnings()
    }

    fn has_unread(&self) -> bool {
        self.ahead.is_some() || self.splitter.has_unread()
    }

    fn can_wait(&self) -> bool {
        !self.is_file && self.subscription.pipe.can_buffer(self.untaken_bytes())
    }

    fn backlog(&self) -> Backlog {
        let ahead = self.ahead.as_ref().map_or(0, |sized| sized.bytes);
        Backlog {
            rows: None,
            bytes: Some(self.untaken_bytes() + self.splitter.buffered_bytes() + ahead),
        }
    }
}
