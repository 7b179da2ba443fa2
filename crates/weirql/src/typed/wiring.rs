//! The running form of a graph.
//!
//! Elements travel in pieces. A pool job pushes one piece through [`Tap`]s, which keep no state,
//! as far as the next [`Stage`]s, and leaves each of those a [`Part`]. The driver's thread hands the
//! parts over in the pieces' order.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use weirql_operators::Held;
use weirql_types::Result;

use super::codec::Codecs;
use super::history::History;
use crate::RunOptions;
use crate::run::{Carry, Feed, Tally, call_user};

/// A batch is cut into about this many pieces, whatever the number of threads, so that a function
/// that is only nearly associative, as on floats, gives the same answer on every machine.
const PIECES: usize = 32;
const LONGEST_PIECE: usize = 8192;

/// Which of the streams in a union a piece came by. Within a batch, lower lanes come first.
pub(super) type Lane = usize;

/// Takes a piece of a stream.
pub(super) type Tap<T> = Arc<dyn Fn(Vec<T>, Lane, &mut Vec<Part>) -> Result<()> + Send + Sync>;

/// Sends a piece down a tap.
pub(super) type Job = Box<dyn FnOnce() -> Result<Vec<Part>> + Send>;

/// A source, and what is done with its pieces.
pub(super) type Inlet = (Feed, Carry<Vec<Part>>);

/// What a piece has been folded to for a stage.
pub(super) struct Part {
    pub(super) stage: usize,
    pub(super) lane: Lane,
    pub(super) partial: Box<dyn Any + Send>,
}

/// A batch's place in time.
#[derive(Clone, Copy)]
pub(super) struct Tick {
    /// From 1, and on across restarts.
    pub(super) number: u64,
    pub(super) time: DateTime<Utc>,
}

/// A step that needs a whole batch. All the state of a query is in its stages.
pub(super) trait Stage: Send {
    fn accept(&mut self, part: Part) -> Result<()>;

    /// Ends the batch, and gives the jobs that pass its results on.
    fn end_batch(&mut self, tick: Tick, tally: &mut Tally) -> Result<Vec<Job>>;

    /// The elements and partial results that it keeps for later batches.
    fn held_rows(&self) -> usize {
        0
    }

    /// The windows that have elements, and end after this batch.
    fn open_windows(&self, _batch: u64) -> Held {
        Held::default()
    }

    /// What a checkpoint keeps of it, if there is one and the stage holds anything across batches.
    fn history(&self) -> Option<&History> {
        None
    }

    /// Takes the next batch of the history that it had in an earlier run.
    fn recall(&mut self, _batch: u64, _encoded: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Whether the reader of its output has gone.
    fn is_closed(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub(super) struct Circuit {
    /// Both lists are in the reverse of the order in which the program described them.
    pub(super) inlets: Vec<Inlet>,
    pub(super) stages: Vec<Box<dyn Stage>>,
    /// For how many batches after its own an element can still bear on an output.
    pub(super) reach: u64,
}

pub(super) struct Wiring {
    pub(super) options: RunOptions,
    pub(super) codecs: Codecs,
    pub(super) circuit: Circuit,
    /// Per step, the taps of its consumers.
    taps: HashMap<usize, Vec<Box<dyn Any>>>,
}

impl Wiring {
    pub(super) fn new(options: &RunOptions, codecs: Codecs) -> Self {
        Self { options: options.clone(), codecs, circuit: Circuit::default(), taps: HashMap::new() }
    }

    pub(super) fn attach<T: 'static>(&mut self, step: usize, tap: Tap<T>) {
        self.taps.entry(step).or_default().push(Box::new(tap));
    }

    /// One tap that feeds all the consumers of a step, if it has any.
    pub(super) fn consumers<T: Clone + 'static>(&mut self, step: usize) -> Option<Tap<T>> {
        let typed = |tap: Box<dyn Any>| *tap.downcast().expect("a stream has one type of element");
        let mut taps: Vec<Tap<T>> = self.taps.remove(&step)?.into_iter().map(typed).collect();
        let last = taps.pop()?;
        Some(Arc::new(move |piece, lane, parts| {
            for tap in &taps {
                tap(call_user("cloning an element", || Ok(piece.clone()))?, lane, parts)?;
            }
            last(piece, lane, parts)
        }))
    }
}

/// Cuts a batch into pieces, with a job for each.
pub(super) fn jobs<T: Send + 'static>(batch: Vec<T>, tap: &Tap<T>) -> Vec<Job> {
    let length = batch.len().div_ceil(PIECES).clamp(1, LONGEST_PIECE);
    let (count, mut rest) = (batch.len().div_ceil(length), batch.into_iter());
    let job = |_| -> Job {
        let (piece, tap) = (rest.by_ref().take(length).collect(), tap.clone());
        Box::new(move || {
            let mut parts = Vec::new();
            tap(piece, 0, &mut parts).map(|()| parts)
        })
    };
    (0..count).map(job).collect()
}

/// Runs code that calls the function which the program gave to `method`.
pub(super) fn guard<T>(method: &str, code: impl FnOnce() -> T) -> Result<T> {
    call_user(method, || Ok(code()))
}
