//! A streaming SQL engine that gives Spark Structured Streaming's rows at the speed of a batch
//! engine.
//!
//! An [`Engine`] plans SQL into a [`Script`], refusing what is illegal before any row is read.
//! Running the script gives a [`Report`].
//!
//! ```
//! use weirql::{Engine, RunOptions, StopSignal};
//!
//! let sql = "SELECT window.start, count(*) AS n
//!            FROM VALUES (TIMESTAMP '2026-01-01 12:01:00') AS events (ts)
//!            GROUP BY window(ts, '10 minutes', '5 minutes')";
//! let script = Engine::new().plan(sql, &RunOptions::default())?;
//! let report = script.run(std::io::stdout(), &StopSignal::new(), |warning| eprintln!("{warning}"));
//! assert!(report.error.is_none());
//! assert_eq!(report.queries[0].rows_written, 2);
//! # Ok::<(), weirql::Error>(())
//! ```

mod dataflow;
mod engine;
mod error;
mod options;
mod report;
mod run;
mod script;
mod session;
mod stop;

pub use engine::Engine;
pub use error::Error;
pub use options::{Format, RunOptions, Until};
pub use report::{QuerySummary, Report};
pub use script::Script;
pub use stop::StopSignal;
pub use weirql_types::ErrorKind;
