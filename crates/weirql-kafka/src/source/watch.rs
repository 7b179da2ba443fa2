//! Surveys on a thread of its own, so that asking for a batch never waits for a broker.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weirql_types::outage::Fault;
use weirql_types::{Error, Result, lock};

use super::survey::{Extent, Surveyor};

/// The pause between surveys while records come and are taken at once, and otherwise.
const SHORT_PAUSE: Duration = Duration::from_millis(15);
const LONG_PAUSE: Duration = Duration::from_millis(100);
/// Records are taken to be coming for this long after the last.
const LULL: Duration = Duration::from_secs(2);
/// How long the end of a query waits for a survey that is under way.
const FAREWELL: Duration = Duration::from_millis(500);

type Survey = Result<Vec<Extent>, Fault>;

pub(super) struct Watch {
    shared: Option<Arc<Shared>>,
    /// Dropping the first stops the thread, which then hangs up on the second.
    stop: Option<Sender<()>>,
    stopped: Receiver<()>,
}

struct Shared {
    surveyor: Mutex<Surveyor>,
    /// It is set only under the lock on the surveyor, so no survey follows a later one.
    latest: Mutex<Option<Survey>>,
}

impl Watch {
    pub(super) fn start(surveyor: Surveyor) -> Result<Self> {
        let shared = Arc::new(Shared { surveyor: surveyor.into(), latest: Mutex::default() });
        let ((stop, is_stopped), (alive, stopped), own) = (channel(), channel(), shared.clone());
        let job = move || {
            own.watch(&is_stopped);
            drop((own, alive));
        };
        let spawned = std::thread::Builder::new().name("weirql-kafka".to_owned()).spawn(job);
        spawned.map_err(Error::no_thread)?;
        Ok(Self { shared: Some(shared), stop: Some(stop), stopped })
    }

    /// The latest survey, if there has been one since the last call.
    pub(super) fn take(&self) -> Option<Survey> {
        lock(&self.shared.as_ref()?.latest).take()
    }

    /// Makes a thorough survey now.
    pub(super) fn survey(&self) -> Survey {
        let shared = self.shared.as_ref().expect("it is not being dropped");
        let mut surveyor = lock(&shared.surveyor);
        self.take();
        surveyor.survey(true)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // The thread lets go last, so that it is the one to wait for the client to close.
        self.shared.take();
        self.stop.take();
        _ = self.stopped.recv_timeout(FAREWELL);
    }
}

impl Shared {
    fn watch(&self, is_stopped: &Receiver<()>) {
        let (mut pause, mut last, mut changed) = (SHORT_PAUSE, Vec::new(), Instant::now());
        while is_stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let mut surveyor = lock(&self.surveyor);
            let survey = surveyor.survey(false);
            if let Ok(extents) = &survey
                && *extents != last
            {
                (last, changed) = (extents.clone(), Instant::now());
            }
            let was_taken = lock(&self.latest).replace(survey).is_none();
            pause = if was_taken && changed.elapsed() < LULL { SHORT_PAUSE } else { LONG_PAUSE };
        }
    }
}
