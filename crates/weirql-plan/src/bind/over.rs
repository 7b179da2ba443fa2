//! Calls with `OVER`.

use sqlparser::ast;
use weirql_expr::Named;
use weirql_types::Result;

use super::scope::Binder;
use super::unsupported;

/// The calls with `OVER` in one `SELECT` block.
#[derive(Default)]
pub(super) struct OverCalls {}

impl Binder<'_> {
    pub(super) fn over_call(&mut self, call: &ast::Function) -> Result<Named> {
        Err(unsupported("OVER", &call.name))
    }
}
