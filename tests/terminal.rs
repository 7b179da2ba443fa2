//! The binary on a pseudo-terminal, seen through a terminal emulator.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);
const CURSOR_QUERY: &[u8] = b"\x1b[6n";
pub(crate) const CTRL_C: &str = "\x03";

pub(crate) struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    emulator: vt100::Parser,
    /// The last bytes, in case a query is cut in two.
    recent: [u8; CURSOR_QUERY.len()],
}

impl Terminal {
    /// Starts the binary in `directory`, with its history under `home`.
    pub(crate) fn start(directory: &Path, home: &Path, arguments: &[&str], size: [u16; 2]) -> Self {
        let [cols, rows] = size;
        let size = PtySize { rows, cols, ..PtySize::default() };
        let pair = portable_pty::native_pty_system().openpty(size).unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_weirql"));
        command.env_clear();
        crate::sandbox::environment().for_each(|(name, value)| command.env(name, value));
        command.args(arguments);
        command.cwd(directory);
        command.env("XDG_STATE_HOME", home);
        command.env("TERM", "xterm");
        command.env_remove("NO_COLOR");
        let mut reader = pair.master.try_clone_reader().unwrap();
        let (sender, output) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        Self {
            child: pair.slave.spawn_command(command).unwrap(),
            keys: pair.master.take_writer().unwrap(),
            master: pair.master,
            output,
            emulator: vt100::Parser::new(
                rows.try_into().unwrap(),
                cols.try_into().unwrap(),
                10_000,
            ),
            recent: Default::default(),
        }
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Pastes the text at the next empty prompt, presses Enter, and waits until it is taken.
    pub(crate) fn enter(&mut self, text: &str) {
        self.wait_for_prompt();
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
        self.wait_until("the pasted text", |it| !it.screen().hide_cursor() && !it.is_at_prompt());
        self.press("\r");
    }

    pub(crate) fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    /// The scrollback and the screen.
    pub(crate) fn transcript(&self) -> String {
        let mut screen = self.screen().clone();
        screen.set_scrollback(usize::MAX);
        let mut text = String::new();
        for back in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(back);
            text += &(screen.rows(0, screen.size().1.get()).next().unwrap() + "\n");
        }
        text + &self.screen().contents()
    }

    pub(crate) fn is_at_prompt(&self) -> bool {
        let (row, _) = self.screen().cursor_position();
        let line = self.screen().rows(0, self.screen().size().1.get()).nth(row.into());
        !self.screen().hide_cursor() && line.is_some_and(|line| line.trim_end() == "weirql>")
    }

    pub(crate) fn wait_for_prompt(&mut self) {
        self.wait_until("an empty prompt", Self::is_at_prompt);
    }

    /// Waits until the text is on the screen.
    pub(crate) fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |terminal| terminal.screen().contents().contains(text));
    }

    pub(crate) fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds(self) {
            assert!(self.read(deadline), "it ended before showing {what}:\n{}", self.transcript());
        }
    }

    pub(crate) fn resize(&mut self, [cols, rows]: [u16; 2]) {
        self.emulator.screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    pub(crate) fn terminate(&self) {
        crate::sandbox::send_signal(self.child.process_id().unwrap(), "TERM");
    }

    /// Waits for the end, and gives the exit status.
    pub(crate) fn finish(&mut self) -> u32 {
        let deadline = Instant::now() + PATIENCE;
        while self.read(deadline) {}
        assert!(!self.screen().hide_cursor());
        self.child.wait().unwrap().exit_code()
    }

    /// Takes in more output, and tells whether there was any.
    fn read(&mut self, deadline: Instant) -> bool {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(RecvTimeoutError::Timeout);
        let bytes = match left.and_then(|left| self.output.recv_timeout(left)) {
            Ok(bytes) => bytes,
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("stuck at:\n{}", self.screen().contents()),
        };
        for byte in bytes {
            self.emulator.process(&[byte]);
            self.recent.rotate_left(1);
            self.recent[CURSOR_QUERY.len() - 1] = byte;
            if self.recent == CURSOR_QUERY {
                let (row, column) = self.screen().cursor_position();
                self.press(&format!("\x1b[{};{}R", row + 1, column + 1));
            }
        }
        true
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = self.child.kill();
        }
    }
}
