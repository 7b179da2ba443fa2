//! Opens micro-batches, and keeps the pool decoding their pieces ahead of the driver.

use std::collections::VecDeque;
use std::sync::Arc;

use weirql_connectors::source::{Availability, Piece, PieceReport, Scan, Source};
use weirql_operators::Watermark;
use weirql_types::Result;

use super::one_row::OneRow;
use super::pool::{Pending, Pool};
use crate::Until;
use crate::dataflow::{Carrier, Feed, Parcel, Route, Trip};

/// Pieces in flight per thread: enough to keep the pool busy while the driver ends a batch.
const PIECES_PER_THREAD: usize = 3;

pub(super) struct Reader {
    feeds: Vec<OpenFeed>,
    drains: bool,
    /// The batch whose pieces are being handed out, and the feeds that it has yet to read.
    opened: Option<(Trip, VecDeque<usize>)>,
    /// The pieces in flight, in input order. None marks the end of a batch.
    queue: VecDeque<Result<Option<Pending<Decoded>>>>,
    capacity: usize,
    trips: u64,
}

struct OpenFeed {
    source: Box<dyn Source>,
    routes: Arc<[Route]>,
    last_poll: Availability,
}

/// What the sources said when they were asked for a micro-batch.
pub(super) struct Poll {
    pub(super) now: i64,
    pub(super) has_input: bool,
    /// Per feed, whether it will never give another row.
    pub(super) has_ended: Vec<bool>,
    /// Per feed, whether it will give no more rows in this run.
    pub(super) is_done: Vec<bool>,
}

/// A piece of input, decoded and carried along each of its feed's routes.
pub(super) struct Decoded {
    pub(super) feed: usize,
    pub(super) report: PieceReport,
    pub(super) parcels: Vec<Parcel>,
}

impl Reader {
    pub(super) fn open(feeds: Vec<Feed>, until: Until, threads: usize) -> Result<Self> {
        let open = |Feed { source, columns, routes }| {
            let source = match source {
                Some(factory) => {
                    factory.open(Scan { columns, available_now: until != Until::Stopped })?
                }
                None => Box::new(OneRow::default()),
            };
            Ok(OpenFeed { source, routes, last_poll: Availability::Idle })
        };
        Ok(Self {
            feeds: feeds.into_iter().map(open).collect::<Result<_>>()?,
            drains: until == Until::Drained,
            opened: None,
            queue: VecDeque::new(),
            capacity: PIECES_PER_THREAD * threads,
            trips: 0,
        })
    }

    /// Whether every piece of the opened batch has been handed out, so that another may be opened.
    pub(super) fn can_poll(&self) -> bool {
        self.opened.is_none() && self.queue.back().is_none_or(Result::is_ok)
    }

    /// Opens a micro-batch if any source has input. Its rows are late by `late`.
    pub(super) fn poll(&mut self, now: i64, late: Watermark) -> Result<Poll> {
        for feed in self.feeds.iter_mut().filter(|feed| !feed.is_done()) {
            feed.last_poll = feed.source.begin_batch(now)?;
        }
        let has_batch = |feed: &usize| matches!(self.feeds[*feed].last_poll, Availability::Batch);
        let ready: VecDeque<_> = (0..self.feeds.len()).filter(has_batch).collect();
        let has_ended = |feed: &OpenFeed| {
            matches!(feed.last_poll, Availability::Ended) || self.drains && feed.is_done()
        };
        let poll = Poll {
            now,
            has_input: !ready.is_empty(),
            has_ended: self.feeds.iter().map(has_ended).collect(),
            is_done: self.feeds.iter().map(OpenFeed::is_done).collect(),
        };
        self.opened = poll.has_input.then_some((Trip { number: 0, now, late }, ready));
        Ok(poll)
    }

    /// Hands pieces to the pool until enough are in flight, or the opened batch has no more.
    pub(super) fn fill(&mut self, pool: &Pool) {
        while self.queue.len() < self.capacity
            && let Some((trip, feeds)) = &mut self.opened
        {
            let Some(&feed) = feeds.front() else {
                self.queue.push_back(Ok(None));
                self.opened = None;
                return;
            };
            match self.feeds[feed].source.next_piece() {
                Ok(None) => _ = feeds.pop_front(),
                Ok(Some(piece)) => {
                    let (trip, routes) =
                        (Trip { number: self.trips, ..*trip }, self.feeds[feed].routes.clone());
                    self.trips += routes.len() as u64;
                    let job = move || decode(piece, feed, &routes, trip);
                    self.queue.push_back(Ok(Some(pool.spawn(job))));
                }
                // The failure waits its turn, since the pieces before it may end an earlier batch.
                Err(error) => {
                    self.queue.push_back(Err(error));
                    self.opened = None;
                }
            }
        }
    }

    /// The next piece of the oldest open batch, or none when that batch has no more.
    pub(super) fn next(&mut self, pool: &Pool) -> Result<Option<Decoded>> {
        self.fill(pool);
        let pending = self.queue.pop_front().expect("an open batch has its end in the queue")?;
        pending.map(|pending| pool.wait(pending)).transpose()
    }

    pub(super) fn take_warnings(&mut self) -> impl Iterator<Item = String> {
        self.feeds.iter_mut().flat_map(|feed| feed.source.take_warnings())
    }
}

impl OpenFeed {
    fn is_done(&self) -> bool {
        matches!(self.last_poll, Availability::CaughtUp | Availability::Ended)
    }
}

fn decode(piece: Box<dyn Piece>, feed: usize, routes: &[Route], trip: Trip) -> Result<Decoded> {
    let carrier = |(route, number)| Carrier::new(route, Trip { number, ..trip });
    let mut carriers: Vec<_> = routes.iter().zip(trip.number..).map(carrier).collect();
    let report = piece.decode(&mut |rows| {
        carriers.iter_mut().try_for_each(|carrier| carrier.push(rows.clone().into()))
    })?;
    let parcels = carriers.into_iter().map(Carrier::finish).collect::<Result<_>>()?;
    Ok(Decoded { feed, report, parcels })
}
