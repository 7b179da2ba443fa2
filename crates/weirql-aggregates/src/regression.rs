//! The `regr_` functions of `(y, x)`, which take only the rows that have both.

use arrow::array::{ArrayRef, BooleanArray};
use weirql_types::Result;

use crate::accumulator::{Accumulator, Rows};
use crate::call::Call;
use crate::fold::GroupState;
use crate::kernel::Kernel;
use crate::sum::OnOverflow;
use crate::{logic, statistics, sum};

/// The means, and the sums of products of distances from them.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    x: f64,
    y: f64,
    pub(crate) xx: f64,
    pub(crate) yy: f64,
    pub(crate) xy: f64,
}

impl Line {
    pub(crate) fn slope(self) -> Option<f64> {
        (self.xx != 0.0).then(|| self.xy / self.xx)
    }

    pub(crate) fn intercept(self) -> Option<f64> {
        Some(self.y - self.slope()? * self.x)
    }

    /// The share of the variance of `y` that the line explains.
    pub(crate) fn r_squared(self) -> Option<f64> {
        let explained = self.slope()? * self.xy;
        Some(if self.yy == 0.0 { 1.0 } else { explained / self.yy })
    }
}

pub(crate) fn of(call: &Call<'_>, result: fn(Line) -> Option<f64>) -> Result<Kernel> {
    check(call)?;
    statistics::co_moments(call, move |GroupState { values: [y, yy, x, xx, xy], .. }| {
        result(Line { x, y, xx, yy, xy })
    })
}

pub(crate) fn count(call: &Call<'_>) -> Result<Kernel> {
    check(call)?;
    Ok(Kernel { input_types: vec![call.number(0)?, call.number(1)?], ..logic::count(call) })
}

/// The `avg` of the argument at `index`.
pub(crate) fn average(call: &Call<'_>, index: usize) -> Result<Kernel> {
    check(call)?;
    let single = Call { name: call.name, arguments: &call.arguments[index..=index] };
    let avg = sum::avg(&single, OnOverflow::Fail)?;
    let mut input_types = vec![call.number(0)?, call.number(1)?];
    input_types[index] = avg.input_types[0].clone();
    let inner = avg.accumulator;
    let accumulator = Box::new(move || Box::new(NonNullPairs { inner: inner(), index }) as _);
    Ok(Kernel { input_types, accumulator, ..avg })
}

fn check(call: &Call<'_>) -> Result<()> {
    call.takes(2..=2, "y, x")?;
    call.number(0).and(call.number(1)).map(drop)
}

/// A function of one argument, for the rows in which no argument is null.
struct NonNullPairs {
    inner: Box<dyn Accumulator>,
    index: usize,
}

impl Accumulator for NonNullPairs {
    fn grow(&mut self, groups: usize) {
        self.inner.grow(groups);
    }

    fn reset(&mut self, groups: &[u32]) {
        self.inner.reset(groups);
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let both = rows.mask(rows.arguments).map(|mask| BooleanArray::from(mask.into_inner()));
        let arguments = &rows.arguments[self.index..=self.index];
        self.inner.update(Rows { arguments, filter: both.as_ref(), ..rows })
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        self.inner.merge(state, groups)
    }

    fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        self.inner.merge_groups(from, into)
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.inner.state(groups)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        self.inner.evaluate(groups)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
