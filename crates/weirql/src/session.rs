//! One client's settings, and the calls that plan SQL under them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sqlparser::ast::Ident;
use weirql_runtime::on_own_thread;
use weirql_syntax::{check_token_counts, parse_script};
use weirql_types::lock;

use crate::engine_state::EngineState;
use crate::planner::Planner;
use crate::settings::SessionSettings;
use crate::{Action, Error, PlannedQuery, PlannedStatement, RunOptions, Script};

/// One client's settings, parameters and base directory, from [`Engine::session`](crate::Engine::session).
///
/// What a session declares goes into its engine's catalog, where the other sessions see it. What it
/// sets stays its own. Clones share everything.
///
/// ```
/// let engine = weirql::Engine::new();
/// let (tokyo, other) = (engine.session(), engine.session());
/// tokyo.execute("SET TIME ZONE 'Asia/Tokyo'; CREATE VIEW t AS SELECT timestamp_seconds(0) AS ts")?;
/// for (session, hour) in [(tokyo, "9"), (other, "0")] {
///     let results = session.query("SELECT hour(ts) FROM t", &Default::default())?.results()?;
///     assert_eq!(results.iter().next().unwrap()?.cells()?, [[Some(hour.to_owned())]]);
/// }
/// # Ok::<(), weirql::Error>(())
/// ```
#[derive(Clone)]
pub struct Session {
    engine: Arc<EngineState>,
    settings: Arc<Mutex<SessionSettings>>,
}

impl Session {
    pub(crate) fn new(engine: Arc<EngineState>, settings: SessionSettings) -> Self {
        Self { engine, settings: Arc::new(Mutex::new(settings)) }
    }

    /// Carries out `CREATE`, `DROP` and `SET` statements: all of them, or none.
    pub fn execute(&self, sql: &str) -> Result<(), Error> {
        self.plan_one(sql, &RunOptions::default(), |statements| match statements.is_empty() {
            true => Ok(()),
            false => Err(weirql_types::Error::query("execute() takes only CREATE, DROP and SET")
                .with_help("pass a query to query(), and any other statement to plan()")),
        })
    }

    /// Plans one query or `INSERT`. Declarations may stand before it.
    pub fn query(&self, sql: &str, options: &RunOptions) -> Result<PlannedQuery, Error> {
        self.plan_one(sql, options, |statements| {
            match <[PlannedStatement; 1]>::try_from(statements) {
                Ok([PlannedStatement { action: Action::Query(query), .. }]) => Ok(query),
                _ => Err(weirql_types::Error::query("query() takes exactly one query")
                    .with_help("pass other statements to execute(), or a whole script to plan()")),
            }
        })
    }

    /// Plans every statement of a script, and runs none.
    ///
    /// Declarations and settings take effect at once, or not at all if any statement is refused.
    /// Input is read only to infer columns.
    pub fn plan(&self, sql: &str, options: &RunOptions) -> Result<Vec<Action>, Error> {
        let statements = self.plan_one(sql, options, Ok)?;
        Ok(statements.into_iter().map(|statement| statement.action).collect())
    }

    /// As [`Self::plan`], for several scripts in order. Each sees the declarations of those before
    /// it, and queries that conflict are refused whichever scripts they are in.
    ///
    /// If there is more than one, an error begins with the path of its script.
    pub fn plan_scripts(
        &self,
        scripts: &[Script],
        options: &RunOptions,
    ) -> Result<Vec<PlannedStatement>, Error> {
        self.plan_and_commit(scripts, options, Ok)
    }

    /// Makes relative paths in later SQL start at `directory`, not at the working directory.
    pub fn set_base_directory(&self, directory: impl Into<PathBuf>) {
        lock(&self.settings).base_dir = directory.into();
    }

    /// Gives later SQL a value for `:name` in expressions and `${name}` in options and paths.
    ///
    /// In an expression it is a string literal, which the usual rules cast. It is never read as SQL.
    pub fn set_parameter(&self, name: &str, value: &str) {
        lock(&self.settings).parameters.insert(name.to_lowercase(), value.to_owned());
    }

    /// Does what `SET key = 'value'` does.
    pub fn set(&self, key: &str, value: &str) -> Result<(), Error> {
        lock(&self.settings).sql.set(&Ident::new(key), &Ident::new(value)).map_err(Error::new)
    }

    pub(crate) fn settings(&self) -> SessionSettings {
        lock(&self.settings).clone()
    }

    fn plan_one<T>(
        &self,
        sql: &str,
        options: &RunOptions,
        accept: impl FnOnce(Vec<PlannedStatement>) -> weirql_types::Result<T>,
    ) -> Result<T, Error> {
        let planned = self.plan_and_commit(&[Script::new(sql, None)], options, accept);
        planned.map_err(|error| error.in_script(None))
    }

    /// Plans the scripts, and keeps their declarations and settings if `accept` takes the result.
    fn plan_and_commit<T>(
        &self,
        scripts: &[Script],
        options: &RunOptions,
        accept: impl FnOnce(Vec<PlannedStatement>) -> weirql_types::Result<T>,
    ) -> Result<T, Error> {
        let settings = self.settings();
        let own_directory = settings.base_dir.clone();
        let mut planner = Planner::new(&self.engine, settings);
        let (mut actions, mut origins) = (Vec::new(), Vec::new());
        for (index, Script { sql, path }) in scripts.iter().enumerate() {
            let sql = sql.strip_prefix('\u{feff}').unwrap_or(sql);
            let directory = path.as_deref().and_then(Path::parent).unwrap_or(&own_directory);
            let plan = || {
                options.memory_limit.map_or(Ok(()), |limit| check_token_counts(sql, limit))?;
                planner.plan(&parse_script(sql)?, directory, options, &mut actions)
            };
            let lines = on_own_thread(plan).map_err(|error| {
                let error = match path.as_ref().filter(|_| scripts.len() > 1) {
                    Some(path) => error.context(path.display()),
                    None => error,
                };
                Error::in_sql(error, sql, planner.secrets()).in_script(Some(index))
            })?;
            origins.extend(lines.into_iter().map(|line| (index, line)));
        }
        let statement = |(action, (script, line))| PlannedStatement { action, script, line };
        let statements = actions.into_iter().zip(origins).map(statement).collect();
        let accepted = accept(statements).map_err(Error::new)?;
        planner.commit(&self.settings).map_err(Error::new)?;
        Ok(accepted)
    }
}

/// Its parameters are left out, since they may hold secrets.
impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
