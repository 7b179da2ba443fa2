//! Takes rows back from a function whose state is exact sums, by adding their negated state.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::numeric::neg_wrapping;
use weirql_types::Result;

use crate::function::Kernel;
use crate::{Accumulator, Rows};

pub(crate) fn kernel(plain: &Arc<Kernel>) -> Kernel {
    let own = plain.clone();
    Kernel {
        input_types: plain.input_types.clone(),
        data_type: plain.data_type.clone(),
        state: plain.state.clone(),
        accumulator: Box::new(move || {
            Box::new(Signed { sums: (own.accumulator)(), plain: own.clone() })
        }),
    }
}

struct Signed {
    plain: Arc<Kernel>,
    sums: Box<dyn Accumulator>,
}

impl Accumulator for Signed {
    fn grow(&mut self, groups: usize) {
        self.sums.grow(groups);
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let Some(weights) = rows.weights else { return self.sums.update(rows) };
        let with_sign = |sign: i32| -> BooleanArray {
            let signed = BooleanBuffer::collect_bool(weights.len(), |row| weights[row] == sign);
            rows.filter.map_or(signed.clone(), |filter| filter.values() & &signed).into()
        };
        self.sums.update(Rows { filter: Some(&with_sign(1)), weights: None, ..rows })?;
        let (taken, own): (_, Vec<_>) = (with_sign(-1), (0..weights.len() as u32).collect());
        if taken.true_count() == 0 {
            return Ok(());
        }
        let mut each = (self.plain.accumulator)();
        each.grow(own.len());
        each.update(Rows { groups: &own, filter: Some(&taken), weights: None, ..rows })?;
        let state = each.state(&own)?;
        let negated = state.iter().map(|column| neg_wrapping(column));
        self.sums.merge(&negated.collect::<Result<Vec<_>, _>>()?, rows.groups)
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        self.sums.merge(state, groups)
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.sums.state(groups)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        self.sums.evaluate(groups)
    }

    fn size(&self) -> usize {
        self.sums.size()
    }
}
