//! What a connector does when the server that it needs is out of reach.
//!
//! While a query is planned or starts, a fault is an error at once, since its likely cause is a wrong
//! address or password. Once it runs, the query says what it waits for, and tries again.
//!
//! A query is known by its threads, so a call deep in a reader or a store needs no handle to it.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often an outage is mentioned again.
const REMINDER: Duration = Duration::from_secs(30);
/// A query that is told to stop still sits out an outage this short, to finish its batch.
pub const GRACE: Duration = Duration::from_secs(3);

/// The query that a thread works for.
pub trait Waiter: Send + Sync {
    /// Whether it is past its start, and so waits out faults.
    fn is_running(&self) -> bool;

    /// Whether it has been told to stop.
    fn is_stopping(&self) -> bool;

    /// Passes a warning to its user.
    fn warn(&self, warning: &str);

    /// Is told that it has begun, or has ceased, to wait for `peer`.
    fn waits_for(&self, peer: &str, is_waiting: bool);
}

thread_local!(static WAITER: RefCell<Option<Arc<dyn Waiter>>> = const { RefCell::new(None) });

/// The query that this thread works for, to pass to [`work_for`] on a new thread.
pub fn waiter() -> Option<Arc<dyn Waiter>> {
    WAITER.with_borrow(Clone::clone)
}

/// Says which query this thread works for.
pub fn work_for(waiter: Option<Arc<dyn Waiter>>) {
    WAITER.set(waiter);
}

/// Why a call to a server failed.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Trying again may help.
    Passing(Error),
    /// It will not.
    Lasting(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

/// Makes `attempt` until it succeeds, fails for good, or the query will wait no longer.
///
/// `peer` is what a user would call the server, such as `the broker at localhost:9092`. An attempt
/// should time out within seconds, and must do no harm if an earlier one worked unseen.
pub fn persist<T>(peer: &str, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T> {
    let mut outage = Outage::new(peer);
    loop {
        match attempt() {
            Ok(value) => {
                outage.succeeded();
                return Ok(value);
            }
            Err(Fault::Lasting(error)) => return Err(error),
            Err(Fault::Passing(error)) => {
                outage.wait_out(error)?;
                std::thread::sleep(outage.pause());
            }
        }
    }
}

/// Follows the attempts to reach one server, for a caller that must not block.
pub struct Outage {
    peer: String,
    ongoing: Option<Ongoing>,
}

struct Ongoing {
    waiter: Arc<dyn Waiter>,
    since: Instant,
    mentioned: Instant,
    failed: Instant,
    pause: Duration,
}

impl Outage {
    /// `peer` is as for [`persist`].
    pub fn new(peer: impl Into<String>) -> Self {
        Self { peer: peer.into(), ongoing: None }
    }

    /// Notes a passing fault. It comes back as the error unless the query is running.
    pub fn failed(&mut self, error: Error) -> Result<()> {
        let (peer, now, cause) = (&self.peer, Instant::now(), error.message());
        let Some(ongoing) = &mut self.ongoing else {
            let Some(waiter) = waiter().filter(|waiter| waiter.is_running()) else {
                return Err(error);
            };
            waiter.waits_for(peer, true);
            waiter.warn(&format!("waiting for {peer}: {cause}"));
            self.ongoing = Some(Ongoing {
                waiter,
                since: now,
                mentioned: now,
                failed: now,
                pause: FIRST_PAUSE,
            });
            return Ok(());
        };
        (ongoing.failed, ongoing.pause) = (now, LONGEST_PAUSE.min(2 * ongoing.pause));
        if now - ongoing.mentioned >= REMINDER {
            ongoing.mentioned = now;
            let seconds = (now - ongoing.since).as_secs();
            ongoing.waiter.warn(&format!("still waiting for {peer}, after {seconds} s: {cause}"));
        }
        Ok(())
    }

    /// As [`Self::failed`], for a caller that holds its query up. The fault also comes back once
    /// the query [will wait no longer](Self::is_past_grace).
    pub fn wait_out(&mut self, error: Error) -> Result<()> {
        self.failed(error.clone())?;
        match self.is_past_grace() {
            true => Err(error.context(format!("stopped while waiting for {}", self.peer))),
            false => Ok(()),
        }
    }

    /// Notes that the server has answered.
    pub fn succeeded(&mut self) {
        if let Some(Ongoing { waiter, since, .. }) = self.ongoing.take() {
            waiter.waits_for(&self.peer, false);
            let seconds = since.elapsed().as_secs_f64();
            waiter.warn(&format!("{} is back, after {seconds:.1} s", self.peer));
        }
    }

    /// Whether the last attempt failed.
    pub fn is_ongoing(&self) -> bool {
        self.ongoing.is_some()
    }

    /// How long to leave the server alone before the next attempt.
    pub fn pause(&self) -> Duration {
        let left = |ongoing: &Ongoing| ongoing.pause.saturating_sub(ongoing.failed.elapsed());
        self.ongoing.as_ref().map_or(Duration::ZERO, left)
    }

    /// Whether the query is to stop, and has waited long enough.
    pub fn is_past_grace(&self) -> bool {
        let is_past = |it: &Ongoing| it.waiter.is_stopping() && it.since.elapsed() >= GRACE;
        self.ongoing.as_ref().is_some_and(is_past)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.ongoing.iter().for_each(|ongoing| ongoing.waiter.waits_for(&self.peer, false));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    struct Query(bool, Mutex<Vec<String>>);

    impl Waiter for Query {
        fn is_running(&self) -> bool {
            self.0
        }

        fn is_stopping(&self) -> bool {
            false
        }

        fn warn(&self, warning: &str) {
            self.1.lock().unwrap().push(warning.split(',').next().unwrap().to_owned());
        }

        fn waits_for(&self, _: &str, is_waiting: bool) {
            self.1.lock().unwrap().push(is_waiting.to_string());
        }
    }

    fn run(is_running: bool, mut faults: Vec<Fault>) -> (Result<()>, Vec<String>) {
        let query = Arc::new(Query(is_running, Mutex::default()));
        work_for(Some(query.clone()));
        let outcome = persist("the store", || faults.pop().map_or(Ok(()), Err));
        (outcome, query.1.lock().unwrap().clone())
    }

    #[test]
    fn a_running_query_waits_and_says_so_once() {
        let (outcome, said) = run(true, vec![Fault::Passing(Error::data("down")); 2]);
        assert!(outcome.is_ok());
        assert_eq!(said, ["true", "waiting for the store: down", "false", "the store is back"]);
    }

    #[test]
    fn a_starting_query_fails_at_once() {
        let (outcome, said) = run(false, vec![Fault::Passing(Error::data("down"))]);
        assert_eq!((outcome.unwrap_err().message(), said.len()), ("down", 0));
    }

    #[test]
    fn a_lasting_fault_ends_the_wait() {
        let faults = vec![Error::data("gone").into(), Fault::Passing(Error::data("down"))];
        let (outcome, said) = run(true, faults);
        assert_eq!(outcome.unwrap_err().message(), "gone");
        assert_eq!(said, ["true", "waiting for the store: down", "false"]);
    }
}
