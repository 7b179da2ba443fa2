//! Records the rows that belong to no window.

use arrow::array::{BooleanArray, StructArray};
use arrow::datatypes::{Field, Fields};
use weirql_operators::{Changes, DroppedRows, true_rows};
use weirql_types::{Result, Zone, display, unpack_dictionary};

use super::lineage::Lineage;
use crate::RowCounts;

/// More than the run reports in full, so that it can tell that there are more.
const EXAMPLES: usize = 6;
const EXAMPLE_CHARS: usize = 300;

/// Why a row was dropped.
#[derive(Clone, Copy)]
pub(super) enum DropReason {
    Late,
    /// It missed some of its sliding windows.
    PartlyLate,
    NoEventTime,
}

/// Describes the rows at one place in the query: where they came from, and their columns there.
#[derive(Clone)]
pub(super) struct RejectRecorder {
    pub(super) names: Vec<String>,
    pub(super) zone: Zone,
    /// Whether every such row is wanted, and not only a few examples.
    pub(super) keeps_all: bool,
}

impl RejectRecorder {
    pub(super) fn record_dropped(
        &self,
        input: &Changes,
        lineage: &Lineage,
        dropped: &DroppedRows,
        counts: &mut RowCounts,
    ) -> Result<()> {
        counts.max_lateness = counts.max_lateness.max(dropped.max_lateness);
        self.record(DropReason::Late, input, lineage, &dropped.late, counts)?;
        self.record(DropReason::PartlyLate, input, lineage, &dropped.partly_late, counts)?;
        self.record(DropReason::NoEventTime, input, lineage, &dropped.no_event_time, counts)
    }

    pub(super) fn record(
        &self,
        reason: DropReason,
        input: &Changes,
        lineage: &Lineage,
        dropped: &BooleanArray,
        counts: &mut RowCounts,
    ) -> Result<()> {
        let (count, name, words) = match reason {
            DropReason::Late => (&mut counts.late, "late", Some("late row")),
            DropReason::PartlyLate => (&mut counts.partly_late, "partly_late", None),
            DropReason::NoEventTime => {
                (&mut counts.no_event_time, "no_event_time", Some("row with no event time"))
            }
        };
        *count += dropped.true_count() as u64;
        let examples = words.map_or(0, |_| EXAMPLES.saturating_sub(counts.examples.len()));
        let wanted = if self.keeps_all { usize::MAX } else { examples };
        if wanted == 0 || dropped.true_count() == 0 {
            return Ok(());
        }
        let origins = self.keeps_all.then(|| lineage.locate(true_rows(dropped))).transpose()?;
        let rows = self.as_structs(&input.filter(dropped)?)?;
        let (write, mut json) = (display::json(&rows, self.zone)?, Vec::new());
        for row in (0..dropped.true_count()).take(wanted) {
            json.clear();
            write(row, &mut json);
            if let Some(origins) = &origins {
                let out = &mut counts.rejects;
                out.extend([br#"{"reason":""#, name.as_bytes(), b"\""].into_iter().flatten());
                origins.write_members(row, out);
                out.extend([br#","row":"#, &json[..], b"}\n"].into_iter().flatten());
            }
            if let Some(words) = words.filter(|_| row < examples) {
                let text: String =
                    String::from_utf8_lossy(&json).chars().take(EXAMPLE_CHARS).collect();
                counts.examples.push(format!("{words}: {text}"));
            }
        }
        Ok(())
    }

    fn as_structs(&self, rows: &Changes) -> Result<StructArray> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (name, column) in self.names.iter().zip(rows.rows.columns()) {
            let column = unpack_dictionary(column)?;
            fields.push(Field::new(name, column.data_type().clone(), true));
            columns.push(column);
        }
        Ok(StructArray::try_new_with_length(Fields::from(fields), columns, None, rows.len())?)
    }
}
