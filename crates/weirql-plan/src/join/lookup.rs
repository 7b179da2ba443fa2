//! Joins with a static table, which need no state but the table.

use weirql_expr::Expr;
use weirql_operators::join::{self as operators, LookupKind};
use weirql_types::Result;

use super::terms::{Terms, condition};
use super::{Join, Kind};
use crate::plan::remap;
use crate::{Node, Plan, SourceRef, StreamingPlan};

/// A join whose second input is a table, and no input of the node.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub(crate) join: Join,
    pub(crate) table: Plan,
}

/// Makes a lookup of each join that has a table where one can serve.
pub(crate) fn find_lookups(plan: Plan) -> Result<Plan> {
    let mut plan = plan.map_inputs(find_lookups)?;
    let Some(join) = plan.node.operation::<Join>() else { return Ok(plan) };
    let can_serve = |side: usize| {
        let (own, other) = (&plan.inputs[side], &plan.inputs[1 - side]);
        // A file is a table beside a stream that never ends. Two files are joined as they are read.
        let takes_files = other.is_endless() || matches!(join.kind, Kind::Any | Kind::Only);
        let is_static = |source: &SourceRef| source.is_table || source.is_whole && takes_files;
        !join.kind.keeps_unmatched(side)
            && (side == 1 || join.kind.gives_pairs() && join.as_of.is_none())
            && !own.has_watermark()
            && !own.any(&|node| matches!(node, Node::Scan { source, .. } if !is_static(source)))
    };
    let Some(side) = [1, 0].into_iter().find(|side| can_serve(*side)) else { return Ok(plan) };
    let mut join = join.clone();
    if side == 0 {
        join.turn_round(plan.inputs[0].columns.len(), plan.inputs[1].columns.len());
    }
    let table = plan.inputs.remove(side);
    join.check_as_of_terms(plan.inputs[0].columns.len())?;
    Ok(Plan { node: Node::Lookup(Box::new(Lookup { join, table })), ..plan })
}

impl Join {
    /// Swaps its inputs, which have this many columns.
    fn turn_round(&mut self, left: usize, right: usize) {
        let moved = |column: usize| if column < left { column + right } else { column - left };
        self.output.iter_mut().for_each(|column| *column = moved(*column));
        self.conditions
            .iter_mut()
            .for_each(|condition| condition.expr = remap(&condition.expr, moved));
        self.kind = if self.kind == Kind::Right { Kind::Left } else { self.kind };
    }
}

impl Lookup {
    /// The query that gives the table's rows.
    pub fn table(&self) -> StreamingPlan {
        StreamingPlan::of_table(self.table.clone())
    }

    /// How the rows of `input` find their partners.
    pub fn compile(&self, input: &Plan) -> Result<operators::Lookup> {
        let width = input.columns.len();
        let Terms { mut keys, strict_keys, own, mut rest, .. } =
            Terms::new(&self.join.conditions, width);
        let key_types = keys[0].iter().map(|key| key.data_type().clone()).collect();
        let as_of = self.join.as_of_times(width);
        for (side, conditions) in own.iter().enumerate() {
            rest.extend(conditions.iter().map(|own| remap(own, |column| column + side * width)));
            keys[side].extend(as_of.iter().map(|(times, _)| times[side].clone()));
        }
        let compile = |keys: &[Expr]| keys.iter().map(Expr::compile).collect::<Result<_>>();
        let source = |column: usize| column.checked_sub(width).map_or((0, column), |own| (1, own));
        Ok(operators::Lookup {
            kind: match self.join.kind {
                Kind::Inner => LookupKind::Inner,
                Kind::Left | Kind::Right | Kind::Full => LookupKind::Outer,
                Kind::Semi => LookupKind::Semi,
                Kind::Anti => LookupKind::Anti,
                Kind::Any => LookupKind::Any,
                Kind::Only => LookupKind::Only,
            },
            keys: [compile(&keys[0])?, compile(&keys[1])?],
            precedence: as_of.map(|(_, precedence)| precedence),
            condition: condition(rest, source)?,
            table_types: self.table.columns.iter().map(|column| column.data_type.clone()).collect(),
            output: self.join.output.iter().copied().map(source).collect(),
            key_types,
            strict_keys,
        })
    }
}
