//! The seam at which a dataflow is cut when it runs on several workers.

use serde::{Deserialize, Serialize};
use weirql_operators::Changes;
use weirql_types::Result;

/// A worker's place among those of a query, which decides the key groups that it owns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) worker: usize,
    pub(crate) workers: usize,
}

/// Where in the dataflow rows are bound.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Door {
    Stage {
        stage: usize,
        port: usize,
    },
    /// The sink. They have its columns.
    Output,
    /// The route from this stage to the sink, once they are arranged with the other workers' rows.
    After {
        stage: usize,
    },
}

/// Takes the rows that reach a stage or the sink, which may be another process's.
pub(crate) trait Exchange {
    /// Rows for a stage name the worker that owns their keys.
    fn send(&mut self, door: Door, worker: Option<usize>, rows: Vec<Changes>) -> Result<()>;

    /// Whether the output of all the workers comes together.
    fn gathers(&self) -> bool;
}

impl Share {
    pub(super) const ALL: Self = Self { worker: 0, workers: 1 };
}
