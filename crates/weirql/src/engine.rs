//! The way in.

use std::path::PathBuf;

use weirql_syntax::parse_script;

use crate::run::on_own_thread;
use crate::session::Session;
use crate::{Error, RunOptions, Script};

/// Holds streams, tables, views, sinks and settings, and plans SQL against them.
#[derive(Debug, Default)]
pub struct Engine {
    session: Session,
}

impl Engine {
    /// An engine with nothing declared, in the time zone UTC.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes relative paths in later SQL start at `directory`, not at the working directory.
    pub fn set_base_directory(&mut self, directory: impl Into<PathBuf>) {
        self.session.base_dir = directory.into();
    }

    /// Plans every statement in `sql`, and runs no query.
    ///
    /// Declarations and settings take effect at once, or not at all if any statement is refused.
    /// Input is read only to infer columns.
    pub fn plan(&mut self, sql: &str, options: &RunOptions) -> Result<Script, Error> {
        let sql = sql.strip_prefix('\u{feff}').unwrap_or(sql);
        let mut session = self.session.clone();
        let script = on_own_thread(|| {
            let mut script = Script::new(options.clone());
            for statement in parse_script(sql)? {
                let task = session.execute(&statement.kind, options);
                let added = task.and_then(|task| task.map_or(Ok(()), |task| script.add(task)));
                added.map_err(|error| error.at(statement.span))?;
            }
            Ok(script)
        });
        let script = script.map_err(|error| Error::in_sql(error, sql))?;
        self.session = session;
        Ok(script)
    }
}
