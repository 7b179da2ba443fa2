//! Functions whose state is a count of rows and a few numbers.
//!
//! The closures are boxed by whole columns, so each loop over rows is compiled for its own types.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, AsArray, Int64Array, NullBufferBuilder, PrimitiveArray,
};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int64Type};
use weirql_types::Result;

use crate::accumulator::{Accumulator, Rows};
use crate::group_states::{grow, merge_pairs, select};
use crate::kernel::Kernel;

/// The state of one group. Its parts lie together, so that a row touches one place in memory.
/// Unpacked, an exact sum would be a quarter padding.
#[derive(Clone, Copy)]
#[repr(C, packed(8))]
pub(crate) struct GroupState<V, const N: usize> {
    pub(crate) count: i64,
    pub(crate) values: [V; N],
}

type Update<V, const N: usize> = dyn Fn(&mut [GroupState<V, N>], Rows<'_>) + Send + Sync;
type Merge<V, const N: usize> = dyn Fn(&mut [GroupState<V, N>], &[ArrayRef], &[u32]) + Send + Sync;
type MergeGroups<V, const N: usize> = dyn Fn(&mut [GroupState<V, N>], &[u32], &[u32]) + Send + Sync;
type Finish<V, const N: usize> =
    dyn Fn(&[GroupState<V, N>], &[u32]) -> Result<ArrayRef> + Send + Sync;

/// How rows become group states of `N` values that are stored as `S`.
pub(crate) struct Fold<S: ArrowPrimitiveType, const N: usize> {
    names: [&'static str; N],
    stored: DataType,
    empty: [S::Native; N],
    update: Box<Update<S::Native, N>>,
    merge: Box<Merge<S::Native, N>>,
    merge_groups: Box<MergeGroups<S::Native, N>>,
}

impl<S: ArrowPrimitiveType, const N: usize> Fold<S, N> {
    /// `update` adds rows to group states, and `combine` returns the values of two states merged.
    pub(crate) fn new(
        names: [&'static str; N],
        empty: [S::Native; N],
        update: impl Fn(&mut [GroupState<S::Native, N>], Rows<'_>) + Send + Sync + 'static,
        combine: impl Fn(GroupState<S::Native, N>, GroupState<S::Native, N>) -> [S::Native; N]
        + Copy
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let merge = move |group_states: &mut [GroupState<S::Native, N>],
                          state: &[ArrayRef],
                          groups: &[u32]| {
            let counts = state[0].as_primitive::<Int64Type>().values();
            let columns: [&[S::Native]; N] =
                std::array::from_fn(|at| state[at + 1].as_primitive::<S>().values().as_ref());
            for (row, (&group, &count)) in groups.iter().zip(counts).enumerate() {
                let group_state = &mut group_states[group as usize];
                group_state.values = combine(
                    *group_state,
                    GroupState { count, values: columns.map(|column| column[row]) },
                );
                group_state.count += count;
            }
        };
        let merge_groups =
            move |group_states: &mut [GroupState<S::Native, N>], from: &[u32], into: &[u32]| {
                merge_pairs(group_states, from, into, |source, target| {
                    target.values = combine(*target, *source);
                    target.count += source.count;
                });
            };
        Self {
            names,
            stored: S::DATA_TYPE,
            empty,
            update: Box::new(update),
            merge: Box::new(merge),
            merge_groups: Box::new(merge_groups),
        }
    }

    /// Sets the precision or zone of the stored values.
    pub(crate) fn stored_as(self, stored: DataType) -> Self {
        Self { stored, ..self }
    }

    /// The kernel whose results `finish` makes from all group states and the groups to read.
    pub(crate) fn finish(
        self,
        input_types: Vec<DataType>,
        data_type: DataType,
        finish: impl Fn(&[GroupState<S::Native, N>], &[u32]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Kernel {
        let values = self.names.map(|name| (name, self.stored.clone()));
        let state = [("count", DataType::Int64)].into_iter().chain(values).collect();
        let config = Arc::new((self, Box::new(finish) as Box<Finish<_, N>>));
        let accumulator = move || {
            Box::new(FoldAccumulator { config: Arc::clone(&config), group_states: Vec::new() }) as _
        };
        Kernel { input_types, data_type, state, accumulator: Box::new(accumulator) }
    }

    /// The kernel whose result for a group with rows is `result`, and null for one with none.
    pub(crate) fn finish_each<O: ArrowPrimitiveType>(
        self,
        input_types: Vec<DataType>,
        data_type: DataType,
        result: impl Fn(GroupState<S::Native, N>) -> Result<Option<O::Native>> + Send + Sync + 'static,
    ) -> Kernel {
        self.finish(input_types, data_type.clone(), move |group_states, groups| {
            let mut values = vec![O::Native::default(); groups.len()];
            let mut nulls = NullBufferBuilder::new(groups.len());
            for (row, group_state) in select(group_states, groups).enumerate() {
                match if group_state.count == 0 { None } else { result(*group_state)? } {
                    Some(value) => values[row] = value,
                    None => {
                        nulls.append_n_non_nulls(row - nulls.len());
                        nulls.append_null();
                    }
                }
            }
            nulls.append_n_non_nulls(groups.len() - nulls.len());
            let results = PrimitiveArray::<O>::new(values.into(), nulls.finish());
            Ok(Arc::new(results.with_data_type(data_type.clone())))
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
        let update = move |group_states: &mut [GroupState<S::Native, 1>], rows: Rows<'_>| {
            let values = &rows.arguments[0].as_primitive::<I>().values()[..rows.groups.len()];
            rows.visit(rows.arguments, |row, group| {
                let group_state = &mut group_states[group];
                group_state.count += 1;
                group_state.values[0] = combine(group_state.values[0], lift(values[row]));
            });
        };
        Self::new([name], [identity], update, move |a, b| [combine(a.values[0], b.values[0])])
    }

    /// The exact sum of one argument, from which a retracted row is subtracted.
    pub(crate) fn sum<I: ArrowPrimitiveType>(
        widen: impl Fn(I::Native) -> S::Native + Send + Sync + 'static,
    ) -> Self {
        let update = move |group_states: &mut [GroupState<S::Native, 1>], rows: Rows<'_>| {
            let values = &rows.arguments[0].as_primitive::<I>().values()[..rows.groups.len()];
            rows.visit_weighted(rows.arguments, |row, group, weight| {
                let (group_state, value) = (&mut group_states[group], widen(values[row]));
                let signed = if weight < 0 { value.neg_wrapping() } else { value };
                group_state.count += weight;
                group_state.values[0] = signed.add_wrapping(group_state.values[0]);
            });
        };
        let zero = <S::Native as ArrowNativeTypeOp>::ZERO;
        Self::new(["sum"], [zero], update, |a, b| [{ a.values[0] }.add_wrapping(b.values[0])])
    }

    /// The kernel whose argument, stored value and result all have one type.
    pub(crate) fn finish_as_is(self, t: &DataType) -> Kernel {
        let value = |group_state: GroupState<_, 1>| Ok(Some(group_state.values[0]));
        self.stored_as(t.clone()).finish_each::<S>(vec![t.clone()], t.clone(), value)
    }
}

type Config<S, const N: usize> = (Fold<S, N>, Box<Finish<<S as ArrowPrimitiveType>::Native, N>>);

struct FoldAccumulator<S: ArrowPrimitiveType, const N: usize> {
    config: Arc<Config<S, N>>,
    group_states: Vec<GroupState<S::Native, N>>,
}

impl<S: ArrowPrimitiveType, const N: usize> Accumulator for FoldAccumulator<S, N> {
    fn grow(&mut self, groups: usize) {
        let (fold, _) = &*self.config;
        grow(&mut self.group_states, groups, || GroupState { count: 0, values: fold.empty });
    }

    fn reset(&mut self, groups: &[u32]) {
        let (fold, _) = &*self.config;
        for group in groups {
            self.group_states[*group as usize] = GroupState { count: 0, values: fold.empty };
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (fold, _) = &*self.config;
        (fold.update)(&mut self.group_states, rows);
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let (fold, _) = &*self.config;
        (fold.merge)(&mut self.group_states, state, groups);
        Ok(())
    }

    fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        let (fold, _) = &*self.config;
        (fold.merge_groups)(&mut self.group_states, from, into);
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let (fold, _) = &*self.config;
        let group_states = select(&self.group_states, groups);
        let counts = Int64Array::from(Vec::from_iter(group_states.clone().map(|it| it.count)));
        let values = (0..N).map(|at| {
            let values = Vec::from_iter(group_states.clone().map(|it| it.values[at]));
            let values = PrimitiveArray::<S>::new(values.into(), None);
            Arc::new(values.with_data_type(fold.stored.clone())) as ArrayRef
        });
        Ok([Arc::new(counts) as ArrayRef].into_iter().chain(values).collect())
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let (_, finish) = &*self.config;
        finish(&self.group_states, groups)
    }

    fn size(&self) -> usize {
        size_of_val(&self.group_states[..])
    }
}
