//! The `GROUP BY` clause, as keys and the sets of them to group by.

use sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};
use weirql_expr::Named;
use weirql_syntax::span_of;
use weirql_types::{Error, Result, Span};

use super::order::check_key;
use super::scope::{Binder, Clause};
use crate::plan::reads;

/// Spark's limit.
const MAX_SETS: usize = 4096;

/// Positions in [`Keys::keys`].
type Set = Vec<usize>;

#[derive(Default)]
pub(super) struct Keys {
    /// Each distinct key once.
    pub(super) keys: Vec<Named>,
    /// The sets of `ROLLUP`, `CUBE` or `GROUPING SETS`. None means the one set of all keys.
    pub(super) sets: Option<Vec<Set>>,
    pub(super) span: Option<Span>,
}

/// Every key expression in the clause.
pub(super) fn written_keys(group_by: &GroupByExpr) -> Vec<&ast::Expr> {
    let GroupByExpr::Expressions(items, modifiers) = group_by else { return Vec::new() };
    let modifiers = modifiers.iter().filter_map(|modifier| match modifier {
        GroupByWithModifier::GroupingSets(sets) => Some(sets),
        _ => None,
    });
    let keys = items.iter().chain(modifiers).flat_map(|item| match item {
        ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => {
            lists.iter().flatten().collect()
        }
        key => vec![key],
    });
    keys.collect()
}

impl Binder<'_> {
    /// The clause's keys, or none if there is no clause.
    pub(super) fn group_by(&mut self, group_by: &GroupByExpr) -> Result<Option<Keys>> {
        let span = written_keys(group_by).first().and_then(|key| span_of(*key));
        let mut keys = Keys { span, ..Keys::default() };
        let (singles, modifiers) = match group_by {
            GroupByExpr::Expressions(items, modifiers)
                if items.is_empty() && modifiers.is_empty() =>
            {
                return Ok(None);
            }
            GroupByExpr::Expressions(items, modifiers) => {
                let mut singles = Vec::new();
                let mut product = vec![Set::new()];
                for item in items {
                    let sets = match self.sets_of(item, &mut keys)? {
                        Some(sets) => keys.sets.insert(sets).clone(),
                        None => {
                            singles.push(self.set(std::slice::from_ref(item), &mut keys)?);
                            vec![singles[singles.len() - 1].clone()]
                        }
                    };
                    product = cross(&product, &sets).map_err(|error| error.at(span))?;
                }
                keys.sets = keys.sets.and(Some(product));
                (singles, modifiers)
            }
            GroupByExpr::All(modifiers) => {
                let width = self.columns.len();
                let is_key = |output: &&Named| !reads(&output.expr, |column| column > width);
                let singles =
                    self.aliases.iter().filter(is_key).map(|key| Ok(vec![keys.add(key)?]));
                (singles.collect::<Result<_>>()?, modifiers)
            }
        };
        keys.sets = match (modifiers.as_slice(), keys.sets.take()) {
            ([], sets) => sets,
            ([GroupByWithModifier::Rollup], None) => Some(rollup(&singles)),
            ([GroupByWithModifier::Cube], None) => Some(cube(&singles).map_err(|e| e.at(span))?),
            ([GroupByWithModifier::GroupingSets(sets)], None) => self.sets_of(sets, &mut keys)?,
            _ => {
                return Err(Error::query("these grouping clauses cannot be combined")
                    .with_help("list the sets in one GROUPING SETS (...)")
                    .at(span));
            }
        };
        Ok(Some(keys))
    }

    fn sets_of(&mut self, item: &ast::Expr, keys: &mut Keys) -> Result<Option<Vec<Set>>> {
        let mut sets = |lists: &[Vec<ast::Expr>]| -> Result<Vec<Set>> {
            lists.iter().map(|list| self.set(list, keys)).collect()
        };
        Ok(match item {
            ast::Expr::Rollup(lists) => Some(rollup(&sets(lists)?)),
            ast::Expr::Cube(lists) => Some(cube(&sets(lists)?).map_err(|e| e.at(span_of(item)))?),
            ast::Expr::GroupingSets(lists) => Some(sets(lists)?),
            _ => None,
        })
    }

    fn set(&mut self, list: &[ast::Expr], keys: &mut Keys) -> Result<Set> {
        let mut set = Set::new();
        for expr in list {
            if let ast::Expr::Tuple(inner) = expr {
                set.extend(self.set(inner, keys)?);
                continue;
            }
            let key = self.output_or_expr(expr, Clause::Select)?;
            if reads(&key.expr, |column| column > self.columns.len()) {
                return Err(Error::query("GROUP BY cannot hold an aggregate")
                    .with_help("group by the columns that are outside the aggregates")
                    .at(span_of(expr)));
            }
            set.push(keys.add(&key).map_err(|error| error.at(span_of(expr)))?);
        }
        Ok(set)
    }
}

impl Keys {
    fn add(&mut self, key: &Named) -> Result<usize> {
        check_key(key, "grouped")?;
        Ok(self.keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        }))
    }
}

fn rollup(parts: &[Set]) -> Vec<Set> {
    (0..=parts.len()).rev().map(|length| parts[..length].concat()).collect()
}

fn cube(parts: &[Set]) -> Result<Vec<Set>> {
    parts.iter().try_fold(vec![Set::new()], |sets, part| cross(&sets, &[part.clone(), Set::new()]))
}

fn cross(left: &[Set], right: &[Set]) -> Result<Vec<Set>> {
    if left.len() * right.len() > MAX_SETS {
        return Err(Error::query(format!("there are more than {MAX_SETS} grouping sets"))
            .with_help("list the ones you need in GROUPING SETS (...)"));
    }
    Ok(left.iter().flat_map(|a| right.iter().map(move |b| [&a[..], &b[..]].concat())).collect())
}
