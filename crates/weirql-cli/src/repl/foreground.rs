//! Runs a query in the foreground, and draws its results and status.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;

use weirql::{Batch, Error, Format, OutputMode, PlannedQuery, Query};

use super::Shell;
use super::keyboard::RawMode;
use super::result_table::{DisplayMode, ResultTable};
use crate::observers::QueryGuard;
use crate::summary::summary;
use crate::terminal::text::dim;
use crate::terminal::{POLL_INTERVAL, REDRAW_INTERVAL, Size, status_lines};

/// Small chunks of text let the shell see Ctrl-C in the middle of a large micro-batch.
const CHUNK_BYTES: usize = 1 << 14;

/// All drawing happens on the shell's thread. A full channel applies backpressure to the query.
enum Output {
    Rows(Batch),
    Text(Vec<u8>),
}

struct TextSender(SyncSender<Output>);

impl Write for TextSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line_end = bytes.iter().skip(CHUNK_BYTES).position(|&byte| byte == b'\n');
        let chunk = line_end.map_or(bytes, |at| &bytes[..=CHUNK_BYTES + at]);
        self.0.send(Output::Text(chunk.to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How waiting for a query ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitOutcome {
    Finished,
    Stopped,
    /// The user pressed Ctrl-C a second time, so the query is left to stop in the background.
    Abandoned,
}

impl Shell {
    /// Runs a query and shows its rows. With `list_changes`, changes are listed, not applied.
    pub(super) fn select(
        &mut self,
        query: PlannedQuery,
        list_changes: bool,
    ) -> Result<WaitOutcome, Error> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let is_live = query.is_live();
        if self.format != Format::Table {
            let query =
                self.start(query, |query| query.write_to(TextSender(sender), self.format))?;
            let outcome = self.watch(&query, Some(receiver), None)?;
            return self.finish(query, outcome, is_live);
        }
        let query = query.with_retractions();
        let mode = match query.output_mode() {
            OutputMode::Complete => DisplayMode::Replace,
            OutputMode::Changes if !list_changes => DisplayMode::ApplyChanges,
            _ if is_live => DisplayMode::Scroll,
            _ => DisplayMode::Collect(self.max_rows),
        };
        let mut table = ResultTable::new(&query.schema(), mode);
        let send = move |batch| {
            // The receiver is dropped once the query is abandoned.
            _ = sender.send(Output::Rows(batch));
            Ok(())
        };
        let query = self.start(query, |query| match mode {
            DisplayMode::Replace => query.for_each_batch(send),
            _ => query.for_each_part(send),
        })?;
        let outcome = self.watch(&query, Some(receiver), Some(&mut table))?;
        let has_failed = outcome != WaitOutcome::Abandoned && query.wait().is_err();
        if !has_failed || query.status().rows_written > 0 {
            self.print_table(&mut table, self.max_rows)?;
        }
        self.finish(query, outcome, is_live)
    }

    /// Runs an `EXPLAIN ANALYZE`, and prints the plan with its metrics.
    pub(super) fn analyze(&mut self, query: PlannedQuery) -> Result<WaitOutcome, Error> {
        let query = self.start(query, PlannedQuery::start)?;
        let outcome = self.watch(&query, None, None)?;
        self.print_text(&query.explain());
        self.finish(query, outcome, false)
    }

    /// Runs a `COPY` to its end, so that the next statement finds the file.
    pub(super) fn copy(&mut self, query: PlannedQuery) -> Result<WaitOutcome, Error> {
        let query = self.start(query, PlannedQuery::start)?;
        let outcome = self.watch(&query, None, None)?;
        self.finish(query, outcome, false)
    }

    /// Shows a background query's status until it ends, or Ctrl-C stops it.
    pub(super) fn wait_for(&mut self, query: &Query) -> Result<WaitOutcome, Error> {
        self.watch(query, None, None)
    }

    fn watch(
        &mut self,
        query: &Query,
        mut output: Option<Receiver<Output>>,
        mut table: Option<&mut ResultTable>,
    ) -> Result<WaitOutcome, Error> {
        let _raw_mode = RawMode::enter(self.screen.clone());
        let (mut outcome, mut last_drawn) = (WaitOutcome::Finished, Instant::now());
        loop {
            if let Some(table) = table.as_deref_mut().filter(|table| table.has_rows_to_scroll()) {
                self.print_lines(&table.scroll(Size::now().width));
            } else if let Some(receiver) = &output {
                // Checked first, so that nothing can be sent between an empty channel and the end.
                let was_active = query.is_active();
                match (receiver.recv_timeout(POLL_INTERVAL), table.as_deref_mut()) {
                    (Ok(Output::Rows(batch)), Some(table)) => table.push(batch)?,
                    (Ok(Output::Text(text)), _)
                        if outcome == WaitOutcome::Stopped && text.len() > CHUNK_BYTES =>
                    {
                        self.print_note("the remaining rows are not shown");
                        output = None;
                    }
                    (Ok(Output::Text(text)), _) => _ = self.screen.write_all(&text),
                    (Err(RecvTimeoutError::Timeout), _) if was_active => {}
                    _ => output = None,
                }
            } else if query.await_termination(POLL_INTERVAL).unwrap_or(true) {
                return Ok(outcome);
            }
            if self.keyboard.take_interrupt() {
                query.request_stop();
                if std::mem::replace(&mut outcome, WaitOutcome::Stopped) == WaitOutcome::Stopped {
                    return Ok(WaitOutcome::Abandoned);
                }
            }
            if self.time_limit.is_some_and(|limit| query.status().elapsed >= limit) {
                query.request_stop();
            }
            if let (WaitOutcome::Stopped, Some(table)) = (outcome, table.as_deref_mut()) {
                table.skip_backlog();
            }
            self.print_notices();
            let was_erased =
                self.screen.is_footer_empty() && query.status().elapsed >= REDRAW_INTERVAL;
            if was_erased || last_drawn.elapsed() >= REDRAW_INTERVAL {
                self.draw(query, outcome, table.as_deref_mut())?;
                last_drawn = Instant::now();
            }
        }
    }

    fn draw(
        &self,
        query: &Query,
        outcome: WaitOutcome,
        table: Option<&mut ResultTable>,
    ) -> Result<(), Error> {
        let Size { width, height } = Size::now();
        let name = (query.name() != "stdout").then(|| query.name());
        let hint = match outcome {
            WaitOutcome::Finished => "Ctrl-C stops",
            _ => "stopping; Ctrl-C again to stop now",
        };
        let mut status = match self.is_quiet {
            true => Vec::new(),
            false => status_lines(name, &query.status(), Some(hint), width),
        };
        status.truncate(height);
        let space = Size { width, height: height - status.len() };
        let rows = table.map(|table| table.footer(space)).transpose()?.unwrap_or_default();
        self.screen.set_footer([rows, status].concat());
        Ok(())
    }

    /// Prints the query's summary if it was live, was stopped, or did not process all its rows.
    fn finish(
        &mut self,
        query: QueryGuard,
        outcome: WaitOutcome,
        is_live: bool,
    ) -> Result<WaitOutcome, Error> {
        if outcome == WaitOutcome::Abandoned {
            self.background.add(query, true);
            return Ok(outcome);
        }
        let (result, status) = (query.wait(), query.status());
        self.print_notices();
        let is_fully_processed = status.rows_set_aside()
            + status.kept_with_nulls
            + status.open_windows
            + status.open_groups
            == 0;
        if !self.is_quiet && (is_live || outcome == WaitOutcome::Stopped || !is_fully_processed) {
            let prefix = if outcome == WaitOutcome::Stopped { "stopped: " } else { "" };
            self.print_note(&format!("{prefix}{}", summary(&status)));
        }
        result.map(|()| outcome)
    }

    pub(super) fn print_table(
        &mut self,
        table: &mut ResultTable,
        max_rows: usize,
    ) -> Result<(), Error> {
        let width = Size::now().width;
        let mut lines = table.render(max_rows, width)?;
        lines.push(dim(&table.caption(width)));
        self.print_lines(&lines);
        Ok(())
    }

    fn print_lines(&mut self, lines: &[String]) {
        _ = self.screen.write_all((lines.join("\n") + "\n").as_bytes());
    }
}
