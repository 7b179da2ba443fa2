//! The first rows of each key.

use weirql_types::Result;

use crate::Plan;

/// Finds the parts of a plan that ask for the first rows only.
pub(crate) fn rewrite(plan: Plan) -> Result<Plan> {
    Ok(plan)
}
