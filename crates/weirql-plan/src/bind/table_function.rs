//! Flink's spelling of windows: `TUMBLE`, `HOP`, `CUMULATE` and `SESSION` in `FROM`.

use sqlparser::ast::{TableAlias, TableFactor};
use weirql_types::Result;

use super::Planner;
use crate::Plan;

impl Planner<'_> {
    /// The rows and alias of `factor`, if it is a call of one of these.
    pub(super) fn window_table<'f>(
        &mut self,
        _factor: &'f TableFactor,
    ) -> Result<Option<(Plan, Option<&'f TableAlias>)>> {
        Ok(None)
    }
}
