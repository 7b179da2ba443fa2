use std::sync::Mutex;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use weirql_formats::write::FileWriter;

use super::super::background::BackgroundWriter;
use super::*;

type Log = Arc<Mutex<Vec<i64>>>;
const FINISHED: i64 = -1;

/// Notes the number of each batch, and fails at one of them.
struct Recorder {
    log: Log,
    fails_at: Option<i64>,
}

impl FileWriter for Recorder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let number = rows.column(1).as_primitive::<Int64Type>().value(0);
        if self.fails_at == Some(number) {
            return Err(Error::data("the disk is full"));
        }
        self.log.lock().unwrap().push(number);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.log.lock().unwrap().push(FINISHED);
        Ok(())
    }
}

fn start(fails_at: Option<i64>) -> (Box<dyn FileWriter>, Log) {
    let log = Log::default();
    (BackgroundWriter::wrap(Box::new(Recorder { log: log.clone(), fails_at }), 2, 64 << 20), log)
}

/// Writes more than the queue holds.
fn write_batches(writer: &mut dyn FileWriter) -> Result<()> {
    let text = "x".repeat(100);
    (0..40).try_for_each(|number| writer.write(&rows(&vec![(Some(&*text), number); 3000])))
}

#[test]
fn batches_are_encoded_in_order() {
    let (mut writer, log) = start(None);
    write_batches(&mut *writer).unwrap();
    writer.finish().unwrap();
    assert_eq!(*log.lock().unwrap(), Vec::from_iter((0..40).chain([FINISHED])));
}

#[test]
fn an_error_comes_out_by_the_end_and_the_file_is_not_finished() {
    for fails_at in [0, 2, 20, 39] {
        let (mut writer, log) = start(Some(fails_at));
        let error = write_batches(&mut *writer).and_then(|()| writer.finish()).unwrap_err();
        assert_eq!(error.message(), "the disk is full");
        assert_eq!(*log.lock().unwrap(), Vec::from_iter(0..fails_at));
    }
}

#[test]
fn dropping_closes_the_file_unfinished() {
    let (mut writer, log) = start(None);
    write_batches(&mut *writer).unwrap();
    drop(writer);
    assert!(!Arc::into_inner(log).unwrap().into_inner().unwrap().contains(&FINISHED));
}
