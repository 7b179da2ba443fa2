//! Writes down the rows that belong to no window.

use arrow::array::{BooleanArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use weirql_operators::{Changes, LeftOut};
use weirql_types::{Result, Zone, display};

use crate::run::Tally;

/// More than the run reports in full, so that it can tell that there are more.
const EXAMPLES: usize = 6;
const EXAMPLE_CHARS: usize = 300;

/// Why a row was dropped.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    Late,
    NoEventTime,
}

/// Describes the rows at one place in the query: the columns of theirs that the query uses.
#[derive(Clone)]
pub(super) struct Witness {
    pub(super) names: Vec<String>,
    pub(super) zone: Zone,
    /// Whether every such row is wanted, and not only a few examples.
    pub(super) keeps_all: bool,
}

impl Witness {
    pub(super) fn record_left_out(
        &self,
        input: &Changes,
        left_out: &LeftOut,
        tally: &mut Tally,
    ) -> Result<()> {
        tally.partly_late += left_out.partly_late;
        tally.overdue = tally.overdue.max(left_out.overdue);
        self.record(Reason::Late, input, &left_out.late, tally)?;
        self.record(Reason::NoEventTime, input, &left_out.timeless, tally)
    }

    pub(super) fn record(
        &self,
        reason: Reason,
        input: &Changes,
        dropped: &BooleanArray,
        tally: &mut Tally,
    ) -> Result<()> {
        let (count, name, words) = match reason {
            Reason::Late => (&mut tally.late, "late", "late row"),
            Reason::NoEventTime => (&mut tally.timeless, "no_event_time", "row with no event time"),
        };
        *count += dropped.true_count() as u64;
        let wanted =
            if self.keeps_all { usize::MAX } else { EXAMPLES.saturating_sub(tally.examples.len()) };
        if wanted == 0 || dropped.true_count() == 0 {
            return Ok(());
        }
        let rows = self.as_structs(&input.filter(dropped)?)?;
        let (write, mut json) = (display::json(&rows, self.zone)?, Vec::new());
        for row in (0..dropped.true_count()).take(wanted) {
            json.clear();
            write(row, &mut json);
            if self.keeps_all {
                let line = [br#"{"reason":""#, name.as_bytes(), br#"","row":"#, &json, b"}\n"];
                tally.rejects.extend(line.into_iter().flatten());
            }
            if tally.examples.len() < EXAMPLES {
                let text: String =
                    String::from_utf8_lossy(&json).chars().take(EXAMPLE_CHARS).collect();
                tally.examples.push(format!("{words}: {text}"));
            }
        }
        Ok(())
    }

    fn as_structs(&self, rows: &Changes) -> Result<StructArray> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (name, column) in self.names.iter().zip(rows.rows.columns()) {
            let column = match column.data_type() {
                DataType::Dictionary(_, values) => arrow::compute::cast(column, values)?,
                _ => column.clone(),
            };
            fields.push(Field::new(name, column.data_type().clone(), true));
            columns.push(column);
        }
        Ok(StructArray::try_new_with_length(Fields::from(fields), columns, None, rows.len())?)
    }
}
