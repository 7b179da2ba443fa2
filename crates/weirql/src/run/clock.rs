//! The driver's only view of time, so that tests can step it.

use std::time::{Duration, Instant};

pub(crate) trait Clock {
    /// Microseconds since the epoch. It may jump.
    fn now(&self) -> i64;

    /// The time since the query started. It never jumps.
    fn elapsed(&self) -> Duration;

    /// Waits that long, or until the thread is unparked.
    fn sleep(&self, duration: Duration);
}

pub(crate) struct SystemClock(Instant);

impl SystemClock {
    pub(crate) fn new() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::park_timeout(duration);
    }
}
