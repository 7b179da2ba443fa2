//! Finds the line and the record of rows that were decoded from text.
//!
//! Decoding keeps nothing about a well-formed row. The first time that one has to be located, its
//! split is decoded again. Since late rows seldom come alone, later splits keep their records from
//! the start.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::array::{BinaryArray, RecordBatch};
use weirql_types::{Error, Result};

use super::records::Records;
use crate::read::splitting::text_split::{SplitData, SplitStart, TextSplit};
use crate::read::text::lines;
use crate::read::{LocatedOutput, Locator, Origins, RowLocation, SplitReport};

/// A split, and what has had to be found out about it.
struct SharedSplit {
    split: TextSplit,
    first_line: OnceLock<u64>,
    /// Its text, if the split does not hold that.
    text: OnceLock<Result<Vec<u8>>>,
    records: OnceLock<Records>,
}

struct BatchLocator {
    shared: Arc<SharedSplit>,
    /// The split's rows before the batch.
    before: usize,
    /// The records of the batch, if they were kept while decoding.
    records: Option<Records>,
}

pub(crate) fn decode(split: TextSplit, out: LocatedOutput) -> Result<SplitReport> {
    let noted = split.decoder.keeps_records.load(Relaxed).then(RefCell::<Records>::default);
    let (first_line, text, records) = Default::default();
    let (shared, mut before) = (Arc::new(SharedSplit { split, first_line, text, records }), 0);
    shared.split.decode_rows(noted.as_ref(), &mut |batch| {
        let records = noted.as_ref().map(RefCell::take);
        let locator = BatchLocator { shared: shared.clone(), before, records };
        before += batch.num_rows();
        out(batch, Some(Arc::new(locator)))
    })
}

/// Emits the `batches` that have been decoded of `split` elsewhere.
pub(crate) fn replay(
    split: TextSplit,
    batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
    out: LocatedOutput,
) -> Result<()> {
    let (first_line, text, records) = Default::default();
    let (shared, mut before) = (Arc::new(SharedSplit { split, first_line, text, records }), 0);
    for batch in batches {
        let (batch, locator) =
            (batch?, BatchLocator { shared: shared.clone(), before, records: None });
        before += batch.num_rows();
        out(batch, Some(Arc::new(locator)))?;
    }
    Ok(())
}

impl SharedSplit {
    fn records(&self) -> &Records {
        self.records.get_or_init(|| {
            self.split.decoder.keeps_records.store(true, Relaxed);
            let records = RefCell::default();
            // An error lies after the rows that are asked for, and the first decoding reports it.
            _ = self.split.decode_rows(Some(&records), &mut |_| Ok(()));
            records.into_inner()
        })
    }

    fn text(&self) -> Result<&[u8]> {
        let TextSplit { content, start, input, .. } = &self.split;
        match (content, start) {
            (SplitData::Text(text), _) => Ok(text),
            (SplitData::Unread(len), SplitStart::InFile { file, offset, .. }) => {
                let read = || {
                    let mut text = vec![0; *len];
                    let read = file.read_all(&mut text, *offset).map(|()| text);
                    read.map_err(|cause| Error::from_io(format!("cannot read {input}"), cause))
                };
                self.text.get_or_init(read).as_deref().map_err(Clone::clone)
            }
            // Its one record is at its start.
            _ => Ok(&[]),
        }
    }
}

impl Locator for BatchLocator {
    fn file(&self) -> Option<&str> {
        let TextSplit { decoder, input, .. } = &self.shared.split;
        (!decoder.read_context.is_pipe).then_some(input)
    }

    fn locate(&self, rows: &[u32]) -> Result<Origins> {
        let TextSplit { input, start, .. } = &self.shared.split;
        let (records, before) = match &self.records {
            Some(records) => (records, 0),
            None => (self.shared.records(), self.before),
        };
        let found = rows.iter().map(|row| records.get(before + *row as usize));
        let found: Vec<_> = found.collect::<Option<_>>().ok_or_else(|| {
            Error::io(format!("cannot read {input}"), "it changed while it was being read")
        })?;
        let text = self.shared.text()?;
        let (mut counted, mut line) = (0, *self.shared.first_line.get_or_init(|| start.line()));
        let places = found.iter().map(|(at, _)| {
            line += lines::count_breaks(&text[std::mem::replace(&mut counted, *at)..*at]);
            RowLocation::Line(line)
        });
        let records = Some(BinaryArray::from_iter_values(found.iter().map(|(_, record)| record)));
        Ok(Origins { input: input.to_string(), places: places.collect(), records })
    }
}
