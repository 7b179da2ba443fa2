//! What a planned statement leaves to be done.

use std::fmt;

use crate::{Batch, Error, PlannedQuery};

/// A planned statement that has something to run. Declarations and settings have nothing.
#[derive(Debug)]
#[non_exhaustive]
pub enum Action {
    /// `SHOW`, `DESCRIBE`, `EXPLAIN` or `STOP QUERY`.
    Command(Command),
    /// A query, or an `INSERT`.
    Query(PlannedQuery),
    /// `EXPLAIN ANALYZE`. Started, it discards its rows; the answer is [`crate::Query::explain`].
    Analyze(PlannedQuery),
}

/// A statement that answers at once.
pub struct Command(Box<dyn FnOnce() -> weirql_types::Result<Reply> + Send>);

/// A command's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reply {
    /// Lines of text, each with its line break.
    Text(String),
    /// A small table.
    Rows(Batch),
    /// It is done, and there is nothing to show.
    Nothing,
}

impl Action {
    pub(crate) fn command(
        run: impl FnOnce() -> weirql_types::Result<Reply> + Send + 'static,
    ) -> Self {
        Self::Command(Command(Box::new(run)))
    }

    pub(crate) fn reply(reply: Reply) -> Self {
        Self::command(|| Ok(reply))
    }

    pub(crate) fn query(&self) -> Option<&PlannedQuery> {
        match self {
            Self::Query(query) | Self::Analyze(query) => Some(query),
            Self::Command(_) => None,
        }
    }
}

impl Command {
    /// Carries it out.
    pub fn run(self) -> Result<Reply, Error> {
        (self.0)().map_err(Error::new)
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Command")
    }
}
