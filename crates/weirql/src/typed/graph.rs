//! The steps that a program has described, until it starts them.

use std::mem::take;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weirql_types::{Error, Result};

use super::codec::Codecs;
use super::wiring::{Circuit, Wiring};
use crate::RunOptions;
use crate::monitor::Monitor;

const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Shared by a context and its streams.
pub(super) struct Graph {
    pub(super) interval: Duration,
    draft: Monitor<Draft>,
}

#[derive(Default)]
struct Draft {
    /// A step's position is its id, and it comes after the steps that it reads.
    steps: Vec<Step>,
    codecs: Codecs,
    /// Why the graph cannot start, or take more steps.
    fault: Option<Error>,
}

type Connect = Box<dyn FnOnce(usize, &mut Wiring) -> Result<()> + Send>;

struct Step {
    label: String,
    connect: Connect,
}

impl Graph {
    pub(super) fn new(interval: Duration) -> Self {
        let graph = Self { interval, draft: Monitor::default() };
        let is_whole = interval.subsec_nanos().is_multiple_of(1_000_000);
        if interval.is_zero() || !is_whole || interval > LONGEST_INTERVAL {
            graph.refuse(
                Error::query(format!("the batch interval cannot be {interval:?}"))
                    .with_help("give a whole number of milliseconds, from 1ms to a year"),
            );
        }
        graph
    }

    /// Adds a step and gives its id, which `connect` also gets at the start.
    pub(super) fn add(
        &self,
        label: String,
        connect: impl FnOnce(usize, &mut Wiring) -> Result<()> + Send + 'static,
    ) -> usize {
        self.draft.update(|draft| {
            draft.steps.push(Step { label, connect: Box::new(connect) });
            draft.steps.len() - 1
        })
    }

    pub(super) fn add_codec<T: Serialize + DeserializeOwned + 'static>(&self) {
        self.draft.update(|draft| draft.codecs.add::<T>());
    }

    /// Records a mistake. The first is kept, since later ones may follow from it.
    pub(super) fn refuse(&self, error: Error) {
        self.draft.update(|draft| _ = draft.fault.get_or_insert(error));
    }

    pub(super) fn check(&self) -> Result<()> {
        self.draft.read(|draft| draft.fault.clone()).map_or(Ok(()), Err)
    }

    /// Opens the inputs and connects the steps, which it also lists as text.
    pub(super) fn wire(&self, options: &RunOptions) -> Result<(Circuit, String)> {
        let started = Error::query("the context has already been started")
            .with_help("add every output before calling start()");
        let (steps, fault) =
            self.draft.update(|draft| (take(&mut draft.steps), draft.fault.replace(started)));
        fault.map_or(Ok(()), Err)?;
        let lines = steps.iter().enumerate().map(|(id, step)| format!("#{id} {}\n", step.label));
        let outline = lines.collect();
        // Backwards, so that each step knows all its consumers, and drops out if it has none.
        let mut wiring = Wiring::new(options, self.draft.update(|draft| take(&mut draft.codecs)));
        for (id, step) in steps.into_iter().enumerate().rev() {
            (step.connect)(id, &mut wiring)?;
        }
        if wiring.circuit.stages.is_empty() {
            return Err(Error::query("the context has no output, so there is nothing to run")
                .with_help("call print() or for_each_batch() on a stream before start()"));
        }
        Ok((wiring.circuit, outline))
    }
}
