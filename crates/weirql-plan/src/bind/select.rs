//! One `SELECT` block.

use arrow::datatypes::DataType;
use sqlparser::ast::{
    self, Distinct, Ident, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use weirql_expr::{Expr, Named, Scope};
use weirql_syntax::{name_span, span_of};
use weirql_types::{Error, Result};

use super::calls::function_name;
use super::grouping::{self, Grouped};
use super::grouping_sets::written_keys;
use super::scope::{Binder, Clause, is_qualified};
use super::{Planner, order, refuse_any, unsupported};
use crate::plan::same_name;
use crate::{Column, Node, Plan};

impl Planner<'_> {
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<Plan> {
        refuse_other_clauses(select)?;
        let input = self.from(&select.from)?;
        let columns = input.columns.clone();
        let mut binder = Binder::new(&columns, self.settings);
        let conditions =
            select.selection.iter().map(|c| binder.conjuncts(c, Clause::Rows("WHERE")));
        let input = input.filter(conditions.last().transpose()?.unwrap_or_default());
        binder.mentions.clear();

        // The window comes first, since the select list may name it.
        let selected = select.projection.iter().filter_map(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        for expr in written_keys(&select.group_by).into_iter().chain(selected) {
            if matches!(expr, ast::Expr::Function(call) if function_name(call) == "window") {
                binder.bind(expr, Clause::Select)?;
            }
        }
        for item in &select.projection {
            let outputs = binder.select_item(item)?;
            binder.aliases.extend(outputs);
        }
        let keys = binder.group_by(&select.group_by)?;
        let having = select.having.iter().map(|c| binder.conjuncts(c, Clause::AfterSelect));
        let mut having = having.last().transpose()?.unwrap_or_default();
        let mut outputs = binder.aliases.clone();
        let visible = outputs.len();
        let sort = order_by.map(|order_by| binder.order_by(order_by, &mut outputs)).transpose()?;

        let column = |output: &Named| {
            let data_type = output.expr.data_type().clone();
            Column::new(&output.name, data_type, binder.is_event_time(&output.expr))
        };
        let output_columns = outputs.iter().map(column).collect();
        let is_grouped = keys.is_some() || !binder.group_values.is_empty() || !having.is_empty();
        let mut plan = if is_grouped {
            let grouped = Grouped::new(input, &binder, keys.unwrap_or_default())?;
            for Named { expr, .. } in outputs.iter_mut().chain(&mut having) {
                *expr = grouped.rebase(expr, &binder)?;
            }
            grouped.plan.filter(having)
        } else {
            grouping::assign_windows(input, &binder)
        };
        let list = outputs.into_iter().map(|output| output.expr).collect();
        plan = plan.then_giving(Node::Project(vec![list]), output_columns);

        if select.distinct == Some(Distinct::Distinct) {
            if plan.columns.len() > visible {
                return Err(Error::query("with DISTINCT, ORDER BY can use only selected columns")
                    .with_help("add the expression to SELECT")
                    .at(order_by.and_then(span_of)));
            }
            plan = grouping::distinct(plan, span_of(&select.projection[0]))?;
        }
        Ok(order::sorted(plan, sort).select(&(0..visible).collect::<Vec<_>>()))
    }
}

fn refuse_other_clauses(select: &ast::Select) -> Result<()> {
    let clauses = [
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.into.is_some(), "SELECT INTO"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (!select.named_window.is_empty(), "a WINDOW clause"),
        (select.qualify.is_some(), "QUALIFY"),
    ];
    refuse_any(&clauses, &select.select_token.0)
}

impl Binder<'_> {
    fn select_item(&mut self, item: &SelectItem) -> Result<Vec<Named>> {
        match item {
            SelectItem::UnnamedExpr(expr) => Ok(vec![self.bind(expr, Clause::Select)?]),
            SelectItem::ExprWithAlias { expr, alias } => {
                let expr = self.bind(expr, Clause::Select)?.expr;
                Ok(vec![Named { expr, name: alias.value.clone() }])
            }
            SelectItem::Wildcard(options) => self.star(&[], options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                let parts: Vec<_> =
                    name.0.iter().filter_map(|part| part.as_ident()).cloned().collect();
                self.star(&parts, options)
            }
            other => Err(unsupported("this select item", other)),
        }
    }

    /// The columns of `*`, `relation.*` or `struct.*`, less those in `EXCEPT`.
    fn star(
        &mut self,
        prefix: &[Ident],
        options: &WildcardAdditionalOptions,
    ) -> Result<Vec<Named>> {
        let span = span_of(&options.wildcard_token.0);
        let is_meant = |column: &Column| match prefix {
            [] => true,
            [relation] => is_qualified(column, relation),
            _ => false,
        };
        let meant = self.columns.iter().enumerate().filter(|(_, column)| is_meant(column));
        let mut outputs: Vec<_> = meant
            .map(|(i, column)| Named {
                expr: self.input_column(i, span),
                name: column.name.clone(),
            })
            .collect();
        if outputs.is_empty() && !prefix.is_empty() {
            outputs = fields(self.column(prefix)?.expr).map_err(|error| error.at(span))?;
        }
        let excepted = options.opt_except.iter();
        for name in
            excepted.flat_map(|e| [&e.first_element].into_iter().chain(&e.additional_elements))
        {
            let before = outputs.len();
            outputs.retain(|output| !same_name(&output.name, &name.value));
            if outputs.len() == before {
                return Err(Error::query(format!(
                    "there is no column `{}` to leave out",
                    name.value
                ))
                .with_help("remove it from EXCEPT")
                .at(name_span(name)));
            }
        }
        if outputs.is_empty() {
            return Err(Error::query("* stands for no columns here")
                .with_help("select from a stream that has some")
                .at(span));
        }
        Ok(outputs)
    }
}

fn fields(parent: Expr) -> Result<Vec<Named>> {
    let DataType::Struct(fields) = parent.data_type() else {
        return Err(Error::query("only a relation or a struct has columns for .*")
            .with_help("remove the .*"));
    };
    let named = |name: &String| Ok(Named { expr: parent.clone().field(name)?, name: name.clone() });
    fields.iter().map(|field| named(field.name())).collect()
}
