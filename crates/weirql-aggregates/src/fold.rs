//! Functions whose state is a count of rows and a few numbers.
//!
//! The closures are boxed by whole columns, so each loop over rows is compiled for its own types.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int64Type};
use weirql_types::Result;

use crate::function::Kernel;
use crate::selection::{grow, select};
use crate::{Accumulator, Rows};

/// The state of one group. Its parts lie together, so that a row touches one place in memory.
/// Unpacked, an exact sum would be a quarter padding.
#[derive(Clone, Copy)]
#[repr(C, packed(8))]
pub(crate) struct Tally<V, const N: usize> {
    pub(crate) count: i64,
    pub(crate) values: [V; N],
}

type Update<V, const N: usize> = dyn Fn(&mut [Tally<V, N>], Rows<'_>) + Send + Sync;
type Merge<V, const N: usize> = dyn Fn(&mut [Tally<V, N>], &[ArrayRef], &[u32]) + Send + Sync;
type Finish<V, const N: usize> = dyn Fn(&[Tally<V, N>]) -> Result<ArrayRef> + Send + Sync;

/// How rows become tallies of `N` values that are stored as `S`.
pub(crate) struct Fold<S: ArrowPrimitiveType, const N: usize> {
    names: [&'static str; N],
    stored: DataType,
    empty: [S::Native; N],
    update: Box<Update<S::Native, N>>,
    merge: Box<Merge<S::Native, N>>,
}

impl<S: ArrowPrimitiveType, const N: usize> Fold<S, N> {
    /// `update` adds rows to tallies, and `combine` gives the values of two tallies joined.
    pub(crate) fn new(
        names: [&'static str; N],
        empty: [S::Native; N],
        update: impl Fn(&mut [Tally<S::Native, N>], Rows<'_>) + Send + Sync + 'static,
        combine: impl Fn(Tally<S::Native, N>, Tally<S::Native, N>) -> [S::Native; N]
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let merge =
            move |tallies: &mut [Tally<S::Native, N>], state: &[ArrayRef], groups: &[u32]| {
                let counts = state[0].as_primitive::<Int64Type>().values();
                let columns: [&[S::Native]; N] =
                    std::array::from_fn(|at| state[at + 1].as_primitive::<S>().values().as_ref());
                for (row, (&group, &count)) in groups.iter().zip(counts).enumerate() {
                    let tally = &mut tallies[group as usize];
                    tally.values =
                        combine(*tally, Tally { count, values: columns.map(|column| column[row]) });
                    tally.count += count;
                }
            };
        Self {
            names,
            stored: S::DATA_TYPE,
            empty,
            update: Box::new(update),
            merge: Box::new(merge),
        }
    }

    /// Sets the precision or zone of the stored values.
    pub(crate) fn stored_as(self, stored: DataType) -> Self {
        Self { stored, ..self }
    }

    /// The kernel whose results `finish` makes from tallies.
    pub(crate) fn finish(
        self,
        input_types: Vec<DataType>,
        data_type: DataType,
        finish: impl Fn(&[Tally<S::Native, N>]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Kernel {
        let values = self.names.map(|name| (name, self.stored.clone()));
        let state = [("count", DataType::Int64)].into_iter().chain(values).collect();
        let rules = Arc::new((self, Box::new(finish) as Box<Finish<_, N>>));
        let accumulator =
            move || Box::new(Folding { rules: Arc::clone(&rules), tallies: Vec::new() }) as _;
        Kernel { input_types, data_type, state, accumulator: Box::new(accumulator) }
    }

    /// The kernel whose result for a group with rows is `result`, and null for one with none.
    pub(crate) fn finish_each<O: ArrowPrimitiveType>(
        self,
        input_types: Vec<DataType>,
        data_type: DataType,
        result: impl Fn(Tally<S::Native, N>) -> Result<Option<O::Native>> + Send + Sync + 'static,
    ) -> Kernel {
        self.finish(input_types, data_type.clone(), move |tallies| {
            let mut results = PrimitiveArray::<O>::builder(tallies.len());
            for tally in tallies {
                results.append_option(if tally.count == 0 { None } else { result(*tally)? });
            }
            Ok(Arc::new(results.finish().with_data_type(data_type.clone())))
        })
    }
}

impl<S: ArrowPrimitiveType> Fold<S, 1> {
    /// Joins the values of one argument with `combine`, for which `identity` changes nothing.
    pub(crate) fn reduce<I: ArrowPrimitiveType>(
        name: &'static str,
        identity: S::Native,
        lift: impl Fn(I::Native) -> S::Native + Send + Sync + 'static,
        combine: impl Fn(S::Native, S::Native) -> S::Native + Copy + Send + Sync + 'static,
    ) -> Self {
        let update = move |tallies: &mut [Tally<S::Native, 1>], rows: Rows<'_>| {
            let values = &rows.arguments[0].as_primitive::<I>().values()[..rows.groups.len()];
            rows.visit(rows.arguments, |row, group| {
                let tally = &mut tallies[group];
                tally.count += 1;
                tally.values[0] = combine(tally.values[0], lift(values[row]));
            });
        };
        Self::new([name], [identity], update, move |a, b| [combine(a.values[0], b.values[0])])
    }

    /// The kernel whose argument, stored value and result all have one type.
    pub(crate) fn finish_as_is(self, t: &DataType) -> Kernel {
        let value = |tally: Tally<_, 1>| Ok(Some(tally.values[0]));
        self.stored_as(t.clone()).finish_each::<S>(vec![t.clone()], t.clone(), value)
    }
}

type Rules<S, const N: usize> = (Fold<S, N>, Box<Finish<<S as ArrowPrimitiveType>::Native, N>>);

struct Folding<S: ArrowPrimitiveType, const N: usize> {
    rules: Arc<Rules<S, N>>,
    tallies: Vec<Tally<S::Native, N>>,
}

impl<S: ArrowPrimitiveType, const N: usize> Accumulator for Folding<S, N> {
    fn grow(&mut self, groups: usize) {
        let (fold, _) = &*self.rules;
        grow(&mut self.tallies, groups, || Tally { count: 0, values: fold.empty });
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (fold, _) = &*self.rules;
        (fold.update)(&mut self.tallies, rows);
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let (fold, _) = &*self.rules;
        (fold.merge)(&mut self.tallies, state, groups);
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let (fold, _) = &*self.rules;
        let tallies = select(&self.tallies, groups);
        let counts = Int64Array::from_iter_values(tallies.clone().map(|tally| tally.count));
        let values = (0..N).map(|at| {
            let values = PrimitiveArray::<S>::from_iter_values(
                tallies.clone().map(|tally| tally.values[at]),
            );
            Arc::new(values.with_data_type(fold.stored.clone())) as ArrayRef
        });
        Ok([Arc::new(counts) as ArrayRef].into_iter().chain(values).collect())
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let (_, finish) = &*self.rules;
        finish(&select(&self.tallies, groups).copied().collect::<Vec<_>>())
    }

    fn size(&self) -> usize {
        size_of_val(&self.tallies[..])
    }
}
