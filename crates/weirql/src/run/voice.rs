//! How any of a query's threads reaches its user: warnings, and what the query waits for.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weirql_types::outage::{self, Waiter};
use weirql_types::{Error, Result, secret};

use super::books::{Listener, notify};
use crate::monitor::Monitor;
use crate::query::Link;

pub(super) struct Voice {
    link: Arc<Link>,
    listener: Monitor<Listener<str>>,
    /// A failure of the listener, in a call that could not pass it on.
    failure: Monitor<Option<Error>>,
    is_running: AtomicBool,
}

/// Has this thread, and those that it starts, wait out faults through the voice while this lives.
/// The query that reads a table waits through the voice of the one that it serves.
pub(super) struct Speaking {
    voice: Arc<Voice>,
    served: Option<Arc<dyn Waiter>>,
}

impl Deref for Speaking {
    type Target = Voice;

    fn deref(&self) -> &Voice {
        &self.voice
    }
}

impl Speaking {
    pub(super) fn new(link: Arc<Link>, listener: Listener<str>) -> Self {
        let voice = Arc::new(Voice {
            link,
            listener: Monitor::new(listener),
            failure: Monitor::default(),
            is_running: AtomicBool::new(false),
        });
        let served = outage::waiter();
        outage::work_for(served.clone().or(Some(voice.clone())));
        Self { voice, served }
    }
}

impl Drop for Speaking {
    fn drop(&mut self) {
        outage::work_for(self.served.take());
        self.voice.listener.update_quietly(Option::take);
    }
}

impl Voice {
    pub(super) fn say(&self, warning: &str) -> Result<()> {
        let warning = crate::error::printable(&secret::hide(warning));
        tracing::warn!(query = self.link.name, "{warning}");
        self.listener.update_quietly(|listener| notify(listener, "the warning listener", &warning))
    }

    /// Ends the start of the query, during which a server's fault is an error.
    pub(super) fn begin_running(&self) {
        self.is_running.store(true, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.update_quietly(Option::take).map_or(Ok(()), Err)
    }
}

impl Waiter for Voice {
    fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Relaxed)
    }

    fn is_stopping(&self) -> bool {
        self.link.state.read(|state| state.is_stopping)
    }

    fn warn(&self, warning: &str) {
        if let Err(error) = self.say(warning) {
            self.failure.update_quietly(|failure| *failure = Some(error));
        }
    }

    fn waits_for(&self, peer: &str, is_waiting: bool) {
        self.link.state.update_quietly(|state| match is_waiting {
            true => state.awaited.push(secret::hide(peer)),
            false => {
                let peer = secret::hide(peer);
                // Should more have become secret meanwhile, the entry is hidden as far again.
                let at = state.awaited.iter().position(|awaited| secret::hide(awaited) == peer);
                at.into_iter().for_each(|at| _ = state.awaited.remove(at));
            }
        });
    }
}
