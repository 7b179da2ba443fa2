//! How long the driver sleeps when no source has input.

use std::time::Duration;

use weirql_types::Result;

use super::Driver;
use super::reader::Poll;
use crate::Pipeline;

/// How often the idle sources that cannot wake the driver are asked for input. Pushed rows and
/// requests wake it sooner.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The driver never sleeps for longer, so it soon notices a jump of the clock, and a table that is
/// due to be read again.
const MAX_SLEEP: Duration = Duration::from_secs(1);

impl<P: Pipeline> Driver<'_, P> {
    /// Sleeps after a `poll` that has run no batch, until a source or a timer may have work.
    pub(super) fn sleep_while_idle(&mut self, poll: &Poll) -> Result<()> {
        // A trigger has its own wait, and a request may have come while the driver was awake.
        let is_awaited = self.options.trigger.is_some_and(|interval| !interval.is_zero())
            || self.control.is_stopping()
            || self.control.catch_up_requests().is_pending();
        let of_sources =
            if is_awaited { None } else { self.reader.idle_time(self.clock.elapsed()) };
        let duration = of_sources.map_or(POLL_INTERVAL, |of_sources| {
            let by_clock = self.pipeline.measure().0.next_by_clock;
            let by_clock = by_clock.map(|due| due.saturating_sub(self.clock.now()));
            let by_drift = self.watermarks.micros_to_drift(&poll.activity, self.next_close);
            let timers = by_clock.into_iter().chain(by_drift);
            let timers = timers.map(|micros| Duration::from_micros(micros.max(0).unsigned_abs()));
            timers.fold(of_sources, Duration::min).clamp(POLL_INTERVAL, MAX_SLEEP)
        });
        self.sleep(duration)
    }
}
