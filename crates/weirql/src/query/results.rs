//! A query's output, for the program to pull.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::Link;
use super::link::LinkState;
use crate::{Batch, Error, Query};

/// The query waits while this many rows have not been taken.
const CAPACITY_ROWS: usize = 1 << 18;
/// What a batch weighs beyond its rows, so that empty ones do not pile up either.
const BATCH_ROWS: usize = 64;

/// A running query and its micro-batches, from [`crate::PlannedQuery::results`].
///
/// It is an async [`Stream`], and a `for` loop over it blocks. Either ends when the query stops,
/// after its error if it failed. Results that are not taken slow the query down,
/// except while someone waits for it to catch up, or waits for its end before any has been asked for. Dropping this
/// stops the query.
#[derive(Debug)]
#[must_use = "dropping the results stops the query"]
pub struct Results {
    query: Query,
    ended: std::sync::atomic::AtomicBool,
}

/// The blocking iterator over [`Results`].
#[derive(Debug)]
pub struct BlockingResults(Results);

type Item = Result<Batch, Error>;

impl Results {
    pub(super) fn new(query: Query) -> Self {
        Self { query, ended: false.into() }
    }

    /// The query, to watch or stop.
    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The micro-batches, waiting for each by blocking the thread.
    pub fn iter(&self) -> impl Iterator<Item = Result<Batch, Error>> + '_ {
        std::iter::from_fn(|| self.query.link.state.wait(|state| self.try_take(state)))
    }

    /// The micro-batches that are ready now, as after [`Query::process_all_available`].
    pub fn try_iter(&self) -> impl Iterator<Item = Result<Batch, Error>> + '_ {
        std::iter::from_fn(|| self.query.link.state.update(|state| self.try_take(state))?)
    }

    /// The next micro-batch, for async code that has no `StreamExt` at hand.
    pub async fn recv(&self) -> Option<Result<Batch, Error>> {
        std::future::poll_fn(|task| self.poll_take(task)).await
    }

    fn poll_take(&self, task: &Context<'_>) -> Poll<Option<Item>> {
        self.query.link.state.poll(task, |state| self.try_take(state))
    }

    /// The next item or the end, unless neither is there yet.
    fn try_take(&self, state: &mut LinkState) -> Option<Option<Item>> {
        state.has_consumer = true;
        if let Some(batch) = state.outbox.pop_front() {
            state.outbox_rows -= weight(&batch);
            return Some(Some(Ok(batch)));
        }
        let error = state.outcome.clone()?.err();
        let had_ended = self.ended.swap(true, std::sync::atomic::Ordering::Relaxed);
        Some(error.filter(|_| !had_ended).map(Err))
    }
}

/// Leaves a batch for [`Results`] to take, once there is room.
pub(super) fn post(link: &Arc<Link>, batch: Batch) {
    let mut batch = Some(batch);
    link.state.wait(|state| {
        // Whoever waits for the query to end or catch up is not taking results meanwhile.
        let is_awaited = state.is_stopping
            || state.waiters > 0 && !state.has_consumer
            || state.asked > state.answered;
        let batch = batch.take_if(|_| state.outbox_rows < CAPACITY_ROWS || is_awaited)?;
        state.outbox_rows += weight(&batch);
        state.outbox.push_back(batch);
        Some(())
    });
}

fn weight(batch: &Batch) -> usize {
    batch.num_rows() + BATCH_ROWS
}

impl Drop for Results {
    /// The engine remembers stopped queries, and should not keep their rows with them.
    fn drop(&mut self) {
        _ = self.query.stop();
        self.query.link.state.update(|state| state.outbox.clear());
    }
}

impl Stream for Results {
    type Item = Result<Batch, Error>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_take(task)
    }
}

impl IntoIterator for Results {
    type Item = Result<Batch, Error>;
    type IntoIter = BlockingResults;

    fn into_iter(self) -> BlockingResults {
        BlockingResults(self)
    }
}

impl Iterator for BlockingResults {
    type Item = Result<Batch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.iter().next()
    }
}
