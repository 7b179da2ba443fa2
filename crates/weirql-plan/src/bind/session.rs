//! `session_window()`.

use sqlparser::ast;
use weirql_expr::Named;
use weirql_types::Result;

use super::scope::Binder;
use super::unsupported;

/// A call of `session_window()`.
pub(super) struct SessionCall {}

impl Binder<'_> {
    pub(super) fn session_call(&mut self, call: &ast::Function) -> Result<Named> {
        Err(unsupported("session_window()", &call.name))
    }
}
