//! A reader that takes its time holds the input back.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use weirql::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use weirql::{BoxError, Engine, Format, Input, RunOptions, Source};

/// Always has another row, and counts those that it has given.
struct Eager(Arc<AtomicUsize>);

impl Source for Eager {
    fn poll(&mut self) -> Result<Input, BoxError> {
        self.0.fetch_add(1, SeqCst);
        Ok(Input::Rows(vec![one_row()]))
    }
}

/// A pipe with no room: a write waits until it is read.
struct Pipe(mpsc::SyncSender<Vec<u8>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn one_row() -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![1])) as ArrayRef)]).unwrap()
}

#[test]
fn input_is_taken_only_a_batch_ahead_of_the_reader() {
    let (engine, given) = (Engine::new(), Arc::new(AtomicUsize::new(0)));
    let counter = given.clone();
    engine.register_source("e", one_row().schema(), move || Ok(Eager(counter.clone()))).unwrap();
    let (sender, receiver) = mpsc::sync_channel(0);
    let planned = engine.query("SELECT * FROM e", &RunOptions::default()).unwrap();
    let query = planned.write_to(Pipe(sender), Format::Jsonl).unwrap();
    let mut read = 0;
    for bytes in receiver.into_iter().take(500) {
        read += bytes.iter().filter(|byte| **byte == b'\n').count();
        // One batch is being written, and the next may have been opened.
        assert!(given.load(SeqCst) <= read + 2);
    }
    assert!(read >= 500);
    query.wait().unwrap();
}
