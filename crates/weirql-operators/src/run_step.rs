//! Runs one step on its own.

use arrow::array::BooleanArray;
use weirql_expr::Moment;
use weirql_types::Result;

use crate::{Changes, Observations, Step, run_steps};

impl Step {
    /// Gives `out` what becomes of `input`. The result marks any rows dropped for having no time.
    pub fn run(
        &self,
        input: &Changes,
        moment: Moment,
        out: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<Option<BooleanArray>> {
        let mut seen = Observations::default();
        run_steps(std::slice::from_ref(self), input.clone(), moment, &mut seen, out)?;
        match self {
            Self::AssignWindows { time, .. } if seen.dropped.timeless > 0 => {
                Ok(Some(arrow::compute::is_null(&time.evaluate(&input.rows, moment)?)?))
            }
            _ => Ok(None),
        }
    }
}
