//! Writes what each stage is given to a checkpoint's journal, in fewer rows where it can.

use std::sync::Arc;

use weirql_operators::{Changes, OperatorSpec};
use weirql_types::Result;

use crate::{Journal, Record};

/// Input is compacted whenever this much has gathered, or half of the query's buffer.
const GATHERED_BYTES: usize = 8 << 20;

pub(super) struct StageJournal {
    journal: Journal,
    stage: usize,
    spec: Arc<dyn OperatorSpec>,
    /// All of this batch's input so far. None once that is written as it comes.
    gathered: Option<Vec<Changes>>,
    bytes: usize,
    max_bytes: usize,
    /// The chain outputs that are gathered. Compacted rows count as one.
    outputs: usize,
}

impl StageJournal {
    pub(super) fn new(
        journal: Journal,
        stage: usize,
        spec: Arc<dyn OperatorSpec>,
        buffer_bytes: usize,
    ) -> Self {
        let max_bytes = GATHERED_BYTES.min(buffer_bytes / 2);
        let gathered = spec.compact_input(&[]).map(|_| Vec::new());
        Self { journal, stage, spec, gathered, bytes: 0, max_bytes, outputs: 0 }
    }

    /// Takes one chain output's rows.
    pub(super) fn add(&mut self, port: usize, rows: Vec<Changes>) -> Result<()> {
        let Some(gathered) = &mut self.gathered else { return self.write(port, rows) };
        self.bytes += rows.iter().map(Changes::bytes).sum::<usize>();
        self.outputs += usize::from(!rows.is_empty());
        gathered.extend(rows);
        if self.bytes < self.max_bytes {
            return Ok(());
        }
        let (before, compacted) = (self.bytes, self.take_compacted()?);
        let after: usize = compacted.iter().map(Changes::bytes).sum();
        if after > before.min(self.max_bytes) / 2 {
            return self.write(port, compacted);
        }
        (self.gathered, self.bytes, self.outputs) = (Some(compacted), after, 1);
        Ok(())
    }

    pub(super) fn end_batch(&mut self) -> Result<()> {
        let compacted = self.take_compacted()?;
        self.gathered = self.spec.compact_input(&[]).map(|_| Vec::new());
        self.write(0, compacted)
    }

    fn take_compacted(&mut self) -> Result<Vec<Changes>> {
        let (gathered, outputs) = (self.gathered.take().unwrap_or_default(), self.outputs);
        (self.bytes, self.outputs) = (0, 0);
        let compacted = (outputs > 1).then(|| self.spec.compact_input(&gathered)).flatten();
        compacted.unwrap_or(Ok(gathered))
    }

    fn write(&self, part: usize, rows: Vec<Changes>) -> Result<()> {
        rows.into_iter()
            .try_for_each(|rows| (self.journal)(Record { stage: self.stage, part, rows }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::{DataType, Int64Type};
    use weirql_aggregates::AggregateFunction;
    use weirql_operators::{AggregateCall, AggregateSpec, Closing, Emission, Timing};

    use super::*;

    /// Journals two batches of 100 splits, each a count of 1 for 4,000 of these keys. Gives the rows
    /// that are written, and the sum of their counts.
    fn journal(keys: i64) -> (usize, i64) {
        let function = AggregateFunction::new("count", &[]).unwrap();
        let calls = vec![AggregateCall { function, arguments: vec![], filter: None }];
        let timing = (Timing::None, Closing::Never);
        let spec = AggregateSpec::new(&[DataType::Int64], calls, timing, Emission::Snapshot);
        let written = Arc::new(Mutex::new((0, 0)));
        let totals = written.clone();
        let journal = Arc::new(move |Record { rows, .. }| {
            let counts = rows.rows.column(2).as_primitive::<Int64Type>().values();
            let mut totals = totals.lock().unwrap();
            *totals = (totals.0 + rows.len(), totals.1 + counts.iter().sum::<i64>());
            Ok(())
        });
        let mut journal = StageJournal::new(journal, 0, Arc::new(spec.unwrap()), usize::MAX);
        for _ in 0..2 {
            for split in 0..100 {
                let keys =
                    Int64Array::from_iter_values((0..4000).map(|i| (split * 4000 + i) % keys));
                let [panes, counts] = [0, 1].map(|value| Int64Array::from_value(value, 4000));
                let columns = [keys, panes, counts].map(|column| Arc::new(column) as ArrayRef);
                journal.add(0, vec![Changes::from_columns(columns.into(), 4000).unwrap()]).unwrap();
            }
            journal.end_batch().unwrap();
        }
        *written.lock().unwrap()
    }

    #[test]
    fn a_batch_journals_each_key_once_and_loses_no_row() {
        assert_eq!(journal(4000), (8000, 800_000));
        assert_eq!(journal(i64::MAX), (800_000, 800_000));
    }
}
