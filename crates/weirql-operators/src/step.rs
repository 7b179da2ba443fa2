//! Steps that keep no state, and so run on any thread.

use std::cell::LazyCell;
use std::mem::take;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::datatypes::TimestampMicrosecondType;
use weirql_expr::{EvalContext, Expr, Program};
use weirql_types::{Error, MAX_CHUNK_BYTES, Result, packed_bytes};

use crate::generate::repeats_per_chunk;
use crate::window::window_column;
use crate::{Changes, Filter, Generator, Selection, StepOutput, Windows};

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

    /// How many passes it makes over its input: one for each list of a projection.
    pub fn passes(&self) -> usize {
        if let Self::Project(lists) = self { lists.len() } else { 1 }
    }

    /// Makes one pass over `input`, and emits the rows to `out` in bounded chunks. The result marks
    /// any rows dropped for having no time.
    ///
    /// It fails with [`Error::too_many_bytes`], before it emits anything, if it needs fewer rows.
    pub fn run(
        &self,
        pass: usize,
        input: &Changes,
        now: EvalContext,
        out: StepOutput<'_>,
    ) -> Result<Option<BooleanArray>> {
        match self {
            Self::Filter(filter) => filter.run(input, now, out)?,
            Self::Project(lists) => out(project(&lists[pass], input, now)?, &[])?,
            Self::Generate { collection, generator, kept } => {
                let collections = evaluate(collection, input, now)?;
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

fn evaluate(program: &Program, input: &Changes, now: EvalContext) -> Result<ArrayRef> {
    match input.len() {
        1 => program.evaluate(&input.rows, now),
        _ => program.evaluate_bounded(&input.rows, now),
    }
}

/// The computed columns together may take a chunk's bytes, or twice the input's if that is more.
fn project(list: &[Projection], input: &Changes, now: EvalContext) -> Result<Changes> {
    let (mut columns, mut bytes) = (Vec::with_capacity(list.len()), 0);
    let input_bytes = LazyCell::new(|| -> usize {
        input.rows.columns().iter().map(|column| packed_bytes(column)).sum()
    });
    for projection in list {
        columns.push(match projection {
            Projection::Column(index) => input.rows.column(*index).clone(),
            Projection::Computed(program) => {
                let column = evaluate(program, input, now)?;
                bytes += packed_bytes(&column);
                column
            }
        });
        if bytes > MAX_CHUNK_BYTES && input.len() > 1 && bytes > 2 * *input_bytes {
            return Err(Error::too_many_bytes("the columns of a projection are too large"));
        }
    }
    input.with_columns(columns)
}

fn assign_windows(
    input: &Changes,
    times: &dyn Array,
    windows: &Windows,
    out: StepOutput<'_>,
) -> Result<()> {
    let chunk_rows = repeats_per_chunk(input);
    let mut emit = |rows: Vec<u32>, starts, ends| {
        let rows = UInt32Array::from(rows);
        let windows = window_column(starts, ends, times.data_type());
        out(input.take(&rows)?.and_columns([windows])?, &[Selection::Indices(rows)])
    };
    let (mut rows, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for (row, time) in times.as_primitive::<TimestampMicrosecondType>().iter().enumerate() {
        let Some(time) = time else { continue };
        for window in windows.grid().windows(windows.locate(time)?.0) {
            let bounds = windows.bounds(window);
            rows.push(row as u32);
            starts.push(bounds.start);
            ends.push(bounds.end);
            if rows.len() == chunk_rows {
                emit(take(&mut rows), take(&mut starts), take(&mut ends))?;
            }
        }
    }
    if rows.is_empty() { Ok(()) } else { emit(rows, starts, ends) }
}
