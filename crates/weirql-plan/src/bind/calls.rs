//! The function calls that are more than a function of one row.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, NullTreatment,
};
use weirql_aggregates::{AggregateFunction, Argument};
use weirql_expr::{Expr, Named};
use weirql_syntax::span_of;
use weirql_types::{Error, Result, Span};

use super::scope::{Binder, Clause};
use super::{refuse_any, unsupported};
use crate::Call;

/// The functions that belong to `GROUP BY`, and are neither scalar functions nor aggregates.
pub const GROUPING_FUNCTIONS: &[&str] = &["grouping", "grouping_id", "window", "window_time"];

/// A value that exists once per group.
pub(super) struct GroupValue {
    pub(super) kind: GroupValueKind,
    pub(super) name: String,
    pub(super) data_type: DataType,
    pub(super) span: Option<Span>,
    /// What makes two calls the same: the function, then its arguments and filter as written.
    identity: (String, Vec<Expr>, Option<Expr>),
}

pub(super) enum GroupValueKind {
    Aggregate(Call),
    /// `grouping()` or `grouping_id()` of these keys, or of all keys if there are none.
    Grouping(Vec<Expr>),
}

/// A call's arguments, with the syntax around them taken off.
#[derive(Default)]
pub(super) struct Arguments<'a> {
    pub(super) positional: Vec<&'a ast::Expr>,
    pub(super) named: Vec<(&'a Ident, &'a ast::Expr)>,
    is_star: bool,
    is_distinct: bool,
    ignores_nulls: bool,
}

pub(super) fn function_name(call: &ast::Function) -> String {
    call.name.to_string().to_lowercase()
}

impl Binder<'_> {
    /// Binds a call that is the planner's business, and leaves any other to the analyzer.
    pub(super) fn planner_call(&mut self, call: &ast::Function) -> Result<Option<Named>> {
        refuse_any(&[(call.over.is_some(), "OVER")], &call.name)?;
        let name = function_name(call);
        let is_aggregate = AggregateFunction::exists(&name);
        match name.as_str() {
            "session_window" | "proctime" | "batch_id" => {
                return Err(unsupported(format!("{name}()"), &call.name));
            }
            name if is_aggregate || GROUPING_FUNCTIONS.contains(&name) => {}
            _ => return Ok(None),
        }
        let arguments = Arguments::of(call)?;
        let takes_nulls = ["first", "first_value", "last", "last_value", "any_value"];
        let misplaced = [
            (call.filter.is_some() && !is_aggregate, "FILTER"),
            (arguments.is_distinct && !is_aggregate, "DISTINCT"),
            (arguments.is_star && name != "count", "*"),
            (arguments.ignores_nulls && !takes_nulls.contains(&name.as_str()), "IGNORE NULLS"),
            (!arguments.named.is_empty() && name != "window", "a named argument"),
        ];
        if let Some((_, what)) = misplaced.iter().find(|(present, _)| *present) {
            return Err(
                Error::query(format!("{name}() does not take {what}")).with_help("remove it")
            );
        }
        match name.as_str() {
            "window" => self.window_call(&arguments),
            "window_time" => self.window_time_call(&arguments),
            _ => self.group_value(&name, &arguments, call),
        }
        .map(Some)
    }

    fn group_value(
        &mut self,
        function: &str,
        arguments: &Arguments,
        call: &ast::Function,
    ) -> Result<Named> {
        match self.clause {
            Clause::Rows(place) => {
                return Err(Error::query(format!("{function}() cannot be used in {place}"))
                    .with_help("aggregates go in SELECT; a condition on one goes in HAVING"));
            }
            Clause::Arguments => {
                return Err(Error::query("one aggregate cannot be inside another")
                    .with_help("compute the inner one in a subquery"));
            }
            Clause::Select | Clause::AfterSelect => {}
        }
        let bound = arguments.positional.iter().map(|arg| self.bind(arg, Clause::Arguments));
        let bound: Vec<Named> = bound.collect::<Result<_>>()?;
        let filter =
            call.filter.as_ref().map(|f| self.condition(f, Clause::Arguments)).transpose()?;
        let name = default_name(function, &bound, filter.as_ref());
        let mut exprs: Vec<Expr> = bound.into_iter().map(|argument| argument.expr).collect();
        if arguments.ignores_nulls {
            exprs.push(Expr::literal(ScalarValue::Boolean(Some(true))));
        }
        let filter = filter.map(|filter| filter.expr);
        let identity = (function.to_owned(), exprs.clone(), filter.clone());
        let (kind, data_type) = match function {
            "grouping" if exprs.len() != 1 => {
                return Err(Error::query("grouping() takes one key")
                    .with_help("for several keys use grouping_id()"));
            }
            "grouping" => (GroupValueKind::Grouping(exprs), DataType::Int8),
            "grouping_id" => (GroupValueKind::Grouping(exprs), DataType::Int64),
            _ => {
                let call = self.aggregate_call(function, arguments, exprs, filter)?;
                let data_type = call.function.data_type().clone();
                (GroupValueKind::Aggregate(call), data_type)
            }
        };
        let known = self.group_values.iter().position(|value| value.identity == identity);
        let index = known.unwrap_or(self.group_values.len());
        let expr = Expr::column(self.columns.len() + 1 + index, data_type.clone());
        if known.is_none() {
            let (name, span) = (name.clone(), span_of(&call.name));
            self.group_values.push(GroupValue { kind, name, data_type, span, identity });
        }
        Ok(Named { expr, name })
    }

    fn aggregate_call(
        &self,
        name: &str,
        written: &Arguments,
        exprs: Vec<Expr>,
        filter: Option<Expr>,
    ) -> Result<Call> {
        if written.is_distinct {
            return Err(Error::query("DISTINCT inside an aggregate is not supported")
                .with_help("size(collect_set(x)) counts the distinct values of x"));
        }
        if name == "count" && exprs.is_empty() && !written.is_star {
            return Err(Error::query("count() needs an argument").with_help("write count(*)"));
        }
        // A constant that fails is an error only if a row reaches it.
        let describe = |expr: &Expr| Argument {
            data_type: expr.data_type().clone(),
            constant: expr.constant().ok().flatten(),
        };
        let function =
            AggregateFunction::new(name, &exprs.iter().map(describe).collect::<Vec<_>>())?;
        let arguments = exprs.into_iter().zip(function.input_types());
        let arguments = arguments.map(|(expr, to)| expr.cast(to, self.settings.zone));
        Ok(Call { arguments: arguments.collect::<Result<_>>()?, function, filter })
    }
}

/// Spark's name for the call, which spells out some default arguments and hides others.
fn default_name(function: &str, arguments: &[Named], filter: Option<&Named>) -> String {
    let mut names: Vec<_> = arguments.iter().map(|argument| argument.name.as_str()).collect();
    match (function, names.len()) {
        ("count", 0) | ("percentile", 2) => names.push("1"),
        ("percentile_approx" | "approx_percentile", 2) => names.push("10000"),
        ("first" | "first_value" | "last" | "last_value" | "any_value", _) => names.truncate(1),
        _ => {}
    }
    let function = if function == "array_agg" { "collect_list" } else { function };
    let filter = filter.map(|filter| format!(" FILTER (WHERE {})", filter.name));
    format!("{function}({}){}", names.join(", "), filter.unwrap_or_default())
}

impl<'a> Arguments<'a> {
    fn of(call: &'a ast::Function) -> Result<Self> {
        let clauses = [
            (!call.within_group.is_empty(), "WITHIN GROUP"),
            (call.parameters != FunctionArguments::None, "a second argument list"),
        ];
        refuse_any(&clauses, &call.name)?;
        let FunctionArguments::List(list) = &call.args else {
            return Err(unsupported("a subquery as an argument", &call.name));
        };
        let mut arguments = Self {
            is_distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            ignores_nulls: call.null_treatment == Some(NullTreatment::IgnoreNulls),
            ..Self::default()
        };
        for clause in &list.clauses {
            let FunctionArgumentClause::IgnoreOrRespectNulls(nulls) = clause else {
                return Err(unsupported(format!("`{clause}` inside a call"), &call.name));
            };
            arguments.ignores_nulls |= *nulls == NullTreatment::IgnoreNulls;
        }
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                    arguments.positional.push(expr)
                }
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
                    arguments.named.push((name, expr));
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.args.len() == 1 => {
                    arguments.is_star = true;
                }
                other => return Err(unsupported(format!("the argument `{other}`"), &call.name)),
            }
        }
        Ok(arguments)
    }
}
