//! A stored checkpoint of typed streams, which every later build must open.

use std::sync::mpsc::channel;
use std::time::Duration;

use weirql::typed::StreamingContext;
use weirql::{RunOptions, Until};

use super::*;
use crate::sandbox::repository;

/// The totals of the last three batches by key, at each of these batches.
fn totals(checkpoint: &Path, batches: Vec<Vec<(&'static str, i32)>>) -> Vec<Vec<(String, i32)>> {
    let (second, mut options) = (Duration::from_secs(1), RunOptions::default());
    (options.checkpoint, options.until) = (Some(checkpoint.into()), Until::Drained);
    options.max_batches = Some(batches.len() as u64);
    let (context, (sender, receiver)) = (StreamingContext::new(second), channel());
    let pairs = context.queue_stream(batches).0.map(|(key, n)| (key.to_owned(), n)).storable();
    let totals = pairs.reduce_by_key_and_window(|a, b| a + b, 3 * second, second);
    totals.for_each_batch(move |_, batch| Ok(sender.send(batch)?)).unwrap();
    context.start_with_options(&options).unwrap().wait().unwrap();
    receiver.try_iter().collect()
}

#[test]
fn the_first_version_opens() {
    let (stored, sandbox) = (repository("tests/resuming/typed_v1"), Sandbox::new());
    // It was written by the batches (a, 1) (b, 2), and then (a, 10).
    for file in fs::read_dir(stored).unwrap().map(Result::unwrap) {
        let name = format!("typed/{}", file.file_name().display());
        sandbox.write(&name, fs::read(file.path()).unwrap());
    }
    let pair = |key: &str, total| (key.to_owned(), total);
    assert_eq!(
        totals(sandbox.path(), vec![vec![("a", 100)], vec![]]),
        [vec![pair("a", 111), pair("b", 2)], vec![pair("a", 110)]]
    );
}
