//! Steps that keep no state, and so run on any thread.

use arrow::array::{Array, AsArray, BooleanArray, UInt32Array};
use arrow::datatypes::TimestampMicrosecondType;
use weirql_expr::{EvalContext, Expr, Program};
use weirql_types::Result;

use crate::window::window_column;
use crate::{CHUNK_ROWS, Changes, Filter, Generator, Selection, StepOutput, Windows};

/// A transformation of rows that needs no other rows.
#[derive(Clone)]
pub enum Step {
    /// Keeps the rows that meet every condition.
    Filter(Filter),
    /// Emits the rows once per list of expressions. Grouping sets and `VALUES` have several.
    Project(Vec<Vec<Projection>>),
    /// Repeats each row for every window that it falls in, with the window as a last column.
    AssignWindows {
        /// The time.
        time: Program,
        /// The windows.
        windows: Windows,
    },
    /// Repeats each row for every element of a collection, with the element in last columns.
    Generate {
        /// The array or map.
        collection: Program,
        /// How it becomes rows.
        generator: Generator,
        /// The input columns that are repeated.
        kept: Vec<usize>,
    },
}

/// One output column of [`Step::Project`].
#[derive(Clone)]
pub enum Projection {
    /// An input column as it is, so a dictionary stays one.
    Column(usize),
    /// A computed column.
    Computed(Program),
}

impl Step {
    /// The step that emits each row once per list of expressions.
    pub fn project(lists: &[Vec<Expr>]) -> Result<Self> {
        let projection = |expr: &Expr| match expr.as_column() {
            Some(column) => Ok(Projection::Column(column)),
            None => expr.compile().map(Projection::Computed),
        };
        let compiled = lists.iter().map(|list| list.iter().map(projection).collect());
        Ok(Self::Project(compiled.collect::<Result<_>>()?))
    }

    /// Transforms `input`, and emits the rows to `out`. The result marks any rows dropped for
    /// having no time.
    pub fn run(
        &self,
        input: &Changes,
        now: EvalContext,
        out: StepOutput<'_>,
    ) -> Result<Option<BooleanArray>> {
        match self {
            Self::Filter(filter) => filter.run(input, now, out)?,
            Self::Project(lists) => lists.iter().try_for_each(|list| {
                let columns = list.iter().map(|projection| match projection {
                    Projection::Column(index) => Ok(input.rows.column(*index).clone()),
                    Projection::Computed(program) => program.evaluate(&input.rows, now),
                });
                out(input.with_columns(columns.collect::<Result<_>>()?)?, &[])
            })?,
            Self::Generate { collection, generator, kept } => {
                let collections = collection.evaluate(&input.rows, now)?;
                let kept = kept.iter().map(|column| input.rows.column(*column).clone());
                generator.run(&input.with_columns(kept.collect())?, &collections, out)?;
            }
            Self::AssignWindows { time, windows } => {
                let times = time.evaluate(&input.rows, now)?;
                assign_windows(input, &times, windows, out)?;
                return Ok(times.nulls().map(|nulls| BooleanArray::from(!nulls.inner())));
            }
        }
        Ok(None)
    }
}

fn assign_windows(
    input: &Changes,
    times: &dyn Array,
    windows: &Windows,
    out: StepOutput<'_>,
) -> Result<()> {
    let (mut rows, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for (row, time) in times.as_primitive::<TimestampMicrosecondType>().iter().enumerate() {
        if let Some(time) = time {
            for window in windows.grid().windows(windows.locate(time)?.0) {
                let bounds = windows.bounds(window);
                rows.push(row as u32);
                starts.push(bounds.start);
                ends.push(bounds.end);
            }
        }
        if rows.len() >= CHUNK_ROWS || row + 1 == times.len() {
            use std::mem::take;
            let rows = UInt32Array::from(take(&mut rows));
            let repeated = input.take(&rows)?;
            let mut columns = repeated.rows.columns().to_vec();
            columns.push(window_column(take(&mut starts), take(&mut ends), times.data_type()));
            out(repeated.with_columns(columns)?, &[Selection::Indices(rows)])?;
        }
    }
    Ok(())
}
