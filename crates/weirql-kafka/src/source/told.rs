//! The reading of a process that is told which pieces to fetch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use serde::Deserialize;
use serde_json::Value;
use weirql_connectors::source::{Fetcher, Piece, Scan};
use weirql_types::{Error, Result};

use super::piece::Pieces;
use super::reading::REST_AFTER;
use super::{Definition, Partition};
use crate::client;

pub(super) struct Told {
    definition: Arc<Definition>,
    pieces: Arc<Pieces>,
    /// Whether a piece has been asked for since [`rest_when_idle`] last looked.
    is_busy: Arc<AtomicBool>,
}

impl Told {
    pub(super) fn new(definition: Arc<Definition>, scan: &Scan) -> Result<Self> {
        let (pieces, is_busy) = (Arc::new(Pieces::new(&definition, scan)?), Arc::default());
        let (watched, flag) = (Arc::downgrade(&pieces), Arc::clone(&is_busy));
        let thread = std::thread::Builder::new().name("weirql-kafka-rest".to_owned());
        let started = thread.spawn(move || rest_when_idle(&watched, &flag));
        started.map_err(Error::no_thread)?;
        Ok(Self { definition, pieces, is_busy })
    }
}

impl Fetcher for Told {
    fn reach(&mut self) -> Result<()> {
        client::reach(&self.definition.settings, None)?;
        self.definition.values.iter().try_for_each(|values| values.check_registry())
    }

    fn fetch(&mut self, place: &Value) -> Result<Box<dyn Piece>> {
        let (topic, number, offsets, partitions): (&str, _, _, _) = Deserialize::deserialize(place)
            .map_err(|cause| Error::internal(format!("a piece has a wrong address: {cause}")))?;
        self.is_busy.store(true, Relaxed);
        self.pieces.fetcher.expect(partitions);
        Ok(self.pieces.piece(&Partition { topic: topic.into(), number }, offsets))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.pieces.take_warnings()
    }
}

/// Nothing calls a worker while its query has no input, so a thread has to notice that.
fn rest_when_idle(pieces: &Weak<Pieces>, is_busy: &AtomicBool) {
    loop {
        std::thread::sleep(REST_AFTER);
        let Some(pieces) = pieces.upgrade() else { return };
        if !is_busy.swap(false, Relaxed) {
            pieces.fetcher.rest();
        }
    }
}
