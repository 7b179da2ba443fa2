//! The binary while it runs beside a test's server.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::sandbox::Sandbox;

/// It only turns a hang into a failure.
pub(crate) const LIMIT: Duration = Duration::from_secs(60);

/// The binary while it runs. It is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) stdout: Receiver<String>,
    pub(crate) stderr: Receiver<String>,
}

impl Running {
    pub(crate) fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        Self::of(sandbox.command().args(arguments))
    }

    pub(crate) fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, stdout: lines(stdout), stderr: lines(stderr) }
    }

    /// The next line of its output.
    pub(crate) fn line(&self) -> String {
        let said = || Vec::from_iter(self.stderr.try_iter());
        self.stdout.recv_timeout(LIMIT).unwrap_or_else(|_| panic!("no output: {:?}", said()))
    }

    /// Waits for a line on stderr that has `words`, and gives it.
    pub(crate) fn says(&self, words: &str) -> String {
        let mut said = Vec::new();
        while let Ok(line) = self.stderr.recv_timeout(LIMIT) {
            if line.contains(words) {
                return line;
            }
            said.push(line);
        }
        panic!("it did not say {words:?}, but {said:?}")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    let mut lines = BufReader::new(pipe).lines().map_while(Result::ok);
    std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    receiver
}
