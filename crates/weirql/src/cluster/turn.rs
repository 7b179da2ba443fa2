//! Keeps a worker's rounds from computing at the same time, so that its threads bound its work.

use crate::monitor::Monitor;

/// The right to compute, given in the order in which it is asked for. The pool's other threads work
/// for whoever has it.
#[derive(Default)]
pub(super) struct Turns(Monitor<Queue>);

#[derive(Default)]
struct Queue {
    asked: u64,
    served: u64,
}

pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub(super) fn take(&self) -> Turn<'_> {
        self.wait();
        Turn(self)
    }

    fn wait(&self) {
        let ticket = self.0.update_quietly(|queue| {
            queue.asked += 1;
            queue.asked - 1
        });
        self.0.wait(|queue| (queue.served == ticket).then_some(()));
    }

    fn pass(&self) {
        self.0.update(|queue| queue.served += 1);
    }
}

impl Turn<'_> {
    /// Lets the others compute while this thread waits for the network.
    pub(super) fn without<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        self.0.pass();
        let result = wait();
        self.0.wait();
        result
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.pass();
    }
}
