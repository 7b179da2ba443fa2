//! Starts queries so that the progress file and the metrics follow them.

use std::ops::Deref;
use std::sync::Arc;

use weirql::{Error, PlannedQuery, Query};

use crate::arguments::Arguments;
use crate::metrics::{self, Commits, Metrics};
use crate::progress::ProgressFile;
use crate::terminal::Screen;

pub(crate) struct Observers {
    progress: ProgressFile,
    metrics: Option<Metrics>,
}

/// A query that has started. Dropping this stops it, although the metrics keep its last figures.
pub(crate) struct Started(Arc<Query>);

/// Starts serving metrics, if the call asks for that.
pub(crate) fn serve_metrics(
    arguments: &Arguments,
    screen: &Screen,
) -> Result<Option<Metrics>, String> {
    let Some(asked) = arguments.metrics else { return Ok(None) };
    let metrics = Metrics::default();
    let taken = metrics::serve(&metrics, asked).map_err(|cause| {
        let help = "give --metrics a free port of this machine; with 0, one is picked";
        format!("cannot serve metrics at {asked}: {cause}\nhelp: {help}")
    })?;
    if asked.port() == 0 {
        screen.tell(format_args!("metrics are at http://{taken}/metrics"));
    }
    Ok(Some(metrics))
}

impl Observers {
    pub(crate) fn new(arguments: &Arguments, metrics: Option<Metrics>) -> Result<Self, String> {
        let resumes = arguments.checkpoint.is_some();
        Ok(Self {
            progress: ProgressFile::create(arguments.progress.as_deref(), resumes)?,
            metrics,
        })
    }

    /// Starts the query by `launch`, and sends its warnings to `warn`.
    pub(crate) fn start(
        &self,
        query: PlannedQuery,
        warn: impl Fn(&str) + Clone + Send + 'static,
        launch: impl FnOnce(PlannedQuery) -> Result<Query, Error>,
    ) -> Result<Started, Error> {
        let (file, commits) = (self.progress.clone(), Commits::new());
        let own = commits.clone();
        let query = query.on_warning(warn.clone()).on_progress(move |progress| {
            own.record(progress);
            if let Err(cause) = file.write(progress) {
                warn(&format!("the progress file ends here, as it cannot be written: {cause}"));
            }
        });
        let query = Arc::new(launch(query)?);
        if let Some(metrics) = &self.metrics {
            metrics.add(query.clone(), commits);
        }
        Ok(Started(query))
    }
}

impl Deref for Started {
    type Target = Query;

    fn deref(&self) -> &Query {
        &self.0
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.0.stop();
    }
}
