//! One `SELECT` block.

use arrow::datatypes::DataType;
use sqlparser::ast::{
    self, Distinct, Ident, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
    WildcardAdditionalOptions,
};
use sqlparser::keywords::Keyword;
use weirql_expr::{Expr, Named, Scope};
use weirql_syntax::{name_span, span_of};
use weirql_types::{Error, Result};

use super::calls::{Arguments, function_name};
use super::generator::{FIRST_GENERATED, generate};
use super::grouping::{self, Grouped};
use super::grouping_sets::{Keys, written_keys};
use super::scope::{Binder, Clause, is_qualified};
use super::{MAX_LIST, Planner, check_length, order, refuse_any, unsupported};
use crate::budget::check_depth;
use crate::plan::{reads, same_name};
use crate::{Column, Node, Plan};

impl Planner<'_> {
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<Plan> {
        refuse_other_clauses(select)?;
        check_length(select.projection.len(), MAX_LIST, "select items")?;
        let mut input = self.from(&select.from)?;
        for view in &select.lateral_views {
            input = self.lateral_view(input, view)?;
        }
        if let Some(condition) = &select.selection {
            input = self.filter(input, condition)?;
        }
        let columns = input.columns.clone();
        let mut binder = Binder::new(&columns, self.settings);

        // The window comes first, since the select list may name it.
        let selected = select.projection.iter().filter_map(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        for expr in written_keys(&select.group_by).into_iter().chain(selected) {
            if matches!(expr, ast::Expr::Function(call) if ["window", "session_window"].contains(&function_name(call).as_str()))
            {
                binder.bind(expr, Clause::Select)?;
            }
        }
        for item in &select.projection {
            let outputs = binder.select_item(item)?;
            outputs.iter().try_for_each(|output| self.budget.spend_on_expr(&output.expr))?;
            binder.aliases.extend(outputs);
        }
        let source = self.source;
        let clause = |keyword, contents| source.clause(keyword, contents);
        let keys = binder.group_by(&select.group_by, |keys| clause(Keyword::GROUP, keys))?;
        if let Some(Keys { keys, sets, .. }) = &keys {
            binder.key_columns = keys.iter().filter_map(|key| key.expr.as_column()).collect();
            self.budget.spend(sets.as_ref().map_or(0, Vec::len) * (columns.len() + keys.len()))?;
        }
        let having = select.having.as_ref().map(|having| binder.having(having));
        let mut having = having.transpose()?.unwrap_or_default();
        let mut outputs = binder.aliases.clone();
        let visible = outputs.len();
        let order_span = clause(Keyword::ORDER, order_by.and_then(span_of));
        let sort = order_by.map(|order_by| binder.order_by(order_by, order_span, &mut outputs));
        let sort = sort.transpose()?;
        binder.window.iter_mut().for_each(|window| window.span = self.source.whole(window.span));
        let written_keys = keys.iter().flat_map(|keys| &keys.keys);
        for Named { expr, .. } in written_keys.chain(&having).chain(&outputs[visible..]) {
            self.budget.spend_on_expr(expr)?;
        }
        let mut generators = std::mem::take(&mut binder.generators);
        check_depth(generators.len())?;

        let column = |output: &Named| {
            let data_type = output.expr.data_type().clone();
            Column::new(&output.name, data_type, binder.is_event_time(&output.expr))
        };
        let output_columns = outputs.iter().map(column).collect();
        let is_grouped = keys.is_some() || !binder.group_values.is_empty() || !having.is_empty();
        let mut plan = if is_grouped {
            let grouped = Grouped::new(input, &binder, keys.unwrap_or_default())?;
            let collections = generators.iter_mut().map(|call| &mut call.collection);
            for Named { expr, .. } in outputs.iter_mut().chain(&mut having).chain(collections) {
                *expr = grouped.rebase(expr, &binder)?;
            }
            grouped.plan.filter(having)
        } else {
            grouping::assign_windows(input, &binder)
        };
        plan = generate(plan, generators, &mut outputs)?;
        let list = outputs.into_iter().map(|output| output.expr).collect();
        plan = plan.then_giving(Node::Project(vec![list]), output_columns);

        if select.distinct == Some(Distinct::Distinct) {
            if plan.columns.len() > visible {
                return Err(Error::query("with DISTINCT, ORDER BY can use only selected columns")
                    .with_help("add the expression to SELECT")
                    .at(order_span));
            }
            plan = grouping::distinct(
                plan,
                clause(Keyword::DISTINCT, span_of(&select.projection[0])),
            )?;
        }
        Ok(order::sorted(plan, sort).select(&(0..visible).collect::<Vec<_>>()))
    }
}

fn refuse_other_clauses(select: &ast::Select) -> Result<()> {
    let clauses = [
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.into.is_some(), "SELECT INTO"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (!select.named_window.is_empty(), "a WINDOW clause"),
        (select.qualify.is_some(), "QUALIFY"),
    ];
    refuse_any(&clauses, &select.select_token.0)
}

impl Binder<'_> {
    fn having(&mut self, condition: &ast::Expr) -> Result<Vec<Named>> {
        let conjuncts = self.conjuncts(condition, Clause::Having)?;
        if conjuncts.iter().any(|part| reads(&part.expr, |column| column >= FIRST_GENERATED)) {
            return Err(Error::query("HAVING cannot use a generator's column")
                .with_help("test it in the WHERE of an outer query")
                .at(span_of(condition)));
        }
        Ok(conjuncts)
    }

    /// The columns of an expression, under these names if there are any.
    fn named_item(&mut self, expr: &ast::Expr, names: &[Ident]) -> Result<Vec<Named>> {
        if let Some(columns) = self.generated_items(expr, names)? {
            return Ok(columns);
        }
        let item = self.bind(expr, Clause::Select)?;
        match names {
            [] => Ok(vec![item]),
            [name] => Ok(vec![Named { name: name.value.clone(), ..item }]),
            [_, second, ..] => Err(Error::query("only a generator gives several columns to name")
                .with_help("give this one name")
                .at(name_span(second))),
        }
    }

    fn select_item(&mut self, item: &SelectItem) -> Result<Vec<Named>> {
        match item {
            SelectItem::UnnamedExpr(expr) => self.named_item(expr, &[]),
            SelectItem::ExprWithAlias { expr, alias } => {
                self.named_item(expr, std::slice::from_ref(alias))
            }
            SelectItem::ExprWithAliases { expr, aliases } => self.named_item(expr, aliases),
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

    /// `struct(*)`.
    pub(super) fn struct_of_all(&mut self, call: &ast::Function) -> Result<Named> {
        if !Arguments::of(call, "struct", false)?.is_star {
            return Err(unsupported("this use of *", &call.name));
        }
        let span = call.name.span();
        let value = |column: &Column| {
            let parts = column.qualifier.iter().chain([&column.name]);
            ast::Expr::CompoundIdentifier(parts.map(|part| Ident::with_span(span, part)).collect())
        };
        let values = self.columns.iter().map(value).collect();
        self.bind(&ast::Expr::Struct { values, fields: Vec::new() }, self.clause)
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
