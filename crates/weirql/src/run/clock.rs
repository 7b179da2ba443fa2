//! The driver's only view of time, so that tests can step it.

use std::time::{Duration, Instant};

pub(super) trait Clock {
    /// Microseconds since the epoch. It may jump.
    fn now(&self) -> i64;

    /// The time since the query started. It never jumps.
    fn elapsed(&self) -> Duration;

    fn sleep(&self, duration: Duration);
}

pub(super) struct SystemClock(Instant);

impl SystemClock {
    pub(super) fn new() -> Self {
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
        std::thread::sleep(duration);
    }
}
