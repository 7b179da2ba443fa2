//! How the steps of a chain use the columns that enter it.

use std::collections::BTreeSet;

use weirql_expr::Expr;

/// The default is that every column is needed, and none gains by being a dictionary.
#[derive(Clone, Default)]
pub(super) struct ColumnUse {
    /// The columns whose values nothing reads.
    pub(super) unused: BTreeSet<usize>,
    /// Those that an expression or a grouping key reads. A string among them is cheaper as a
    /// dictionary.
    pub(super) dictionaries: BTreeSet<usize>,
}

impl ColumnUse {
    /// That of a chain which only evaluates `exprs` on `width` columns. The first `keys` of them are
    /// grouping keys.
    pub(super) fn of_aggregate(exprs: &[Expr], keys: usize, width: usize) -> Self {
        let after = Self { dictionaries: (0..keys).collect(), ..Self::default() };
        after.prepend_projection(&[exprs.to_vec()], width)
    }

    /// The same with a filter in front.
    pub(super) fn prepend_filter(mut self, conditions: &[Expr]) -> Self {
        conditions.iter().for_each(|condition| self.read(condition, true));
        self
    }

    /// The same with a projection of `width` columns in front.
    pub(super) fn prepend_projection(self, lists: &[Vec<Expr>], width: usize) -> Self {
        let mut input = Self { unused: (0..width).collect(), ..Self::default() };
        for (place, expr) in lists.iter().flat_map(|list| list.iter().enumerate()) {
            let is_computed = expr.as_column().is_none();
            if is_computed || !self.unused.contains(&place) {
                input.read(expr, is_computed || self.dictionaries.contains(&place));
            }
        }
        input
    }

    fn read(&mut self, expr: &Expr, wants_dictionaries: bool) {
        expr.visit_columns(&mut |column| {
            self.unused.remove(&column);
            self.dictionaries.extend(wants_dictionaries.then_some(column));
        });
    }
}
