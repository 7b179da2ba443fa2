//! Signals, turned into calls on a thread of their own.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Interrupt,
    Terminate,
}

/// From now on, SIGINT and SIGTERM call `handle` instead of ending the process.
pub(crate) fn watch(mut handle: impl FnMut(Signal) + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate) = {
        let _context = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let forward = async move {
        loop {
            tokio::select! {
                Some(()) = interrupt.recv() => handle(Signal::Interrupt),
                Some(()) = terminate.recv() => handle(Signal::Terminate),
                else => return,
            }
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(forward))?;
    Ok(())
}
