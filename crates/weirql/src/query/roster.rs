//! The queries that an engine has started, for `SHOW QUERIES` and `STOP QUERY`.

use std::sync::Arc;

use weirql_types::{Error, Result};

use super::Link;
use crate::monitor::Monitor;

/// The name of a query that has no sink.
pub(crate) const NO_SINK: &str = "stdout";

/// Of the queries that have stopped, only the latest are remembered.
const STOPPED_KEPT: usize = 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Roster(Arc<Monitor<Vec<Arc<Link>>>>);

impl Roster {
    /// Numbers and lists a query that is about to start.
    pub(crate) fn enrol(&self, name: &str) -> Arc<Link> {
        self.0.update(|links| {
            let link =
                Arc::new(Link::new(links.last().map_or(1, |last| last.id + 1), name.to_owned()));
            links.retain(|link| link.is_active() || link.name != NO_SINK);
            let stopped = links.iter().filter(|link| !link.is_active()).count();
            let mut excess = STOPPED_KEPT..stopped;
            links.retain(|link| link.is_active() || excess.next().is_none());
            links.push(link.clone());
            link
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<Link>> {
        self.0.read(Vec::clone)
    }

    /// Leaves out the queries that gave their rows to the caller and are over.
    pub(crate) fn of_interest(&self) -> Vec<Arc<Link>> {
        self.all().into_iter().filter(|link| link.is_active() || link.name != NO_SINK).collect()
    }

    /// The latest query with this number or name.
    pub(crate) fn find(&self, id: &str) -> Option<Arc<Link>> {
        let is_meant =
            |link: &Arc<Link>| link.id.to_string() == id || link.name.eq_ignore_ascii_case(id);
        self.all().into_iter().rfind(is_meant)
    }

    /// Refuses a second writer to a sink.
    pub(crate) fn check_sink_is_free(&self, sink: &str) -> Result<()> {
        match self.all().iter().find(|link| link.name == sink && link.is_active()) {
            Some(writer) => {
                Err(Error::query(format!("query {} is writing to `{sink}`", writer.id))
                    .with_help(format!("run STOP QUERY {} first, or use another sink", writer.id)))
            }
            None => Ok(()),
        }
    }
}
