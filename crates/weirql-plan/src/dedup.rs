//! Deduplication of whole rows.

use std::sync::Arc;

use weirql_expr::Expr;
use weirql_operators::Distinct;
use weirql_types::Result;

use crate::lag::time_column;
use crate::plan::names;
use crate::prune::prune_input;
use crate::state_signature::NodeKind;
use crate::{
    CompiledOperator, DelayBounds, NodeDescription, Plan, PortSpec, StateSummary, StatefulNode,
    StreamingPlan, TermId, TermTable, UniqueKeys,
};

/// `DISTINCT` over an append-only input. Each row is emitted when it is first seen.
#[derive(Clone, Debug)]
pub(crate) struct Deduplicate(pub(crate) Vec<Expr>);

impl StatefulNode for Deduplicate {
    fn title(&self, plan: &Plan) -> String {
        format!("Distinct {}", names(&plan.columns))
    }

    fn state(&self, plan: &Plan, query: &StreamingPlan) -> StateSummary {
        let contents = format!("one row per distinct ({})", names(&plan.columns));
        StateSummary::new(query, contents, None, "no column has a watermark")
    }

    fn describe(
        &self,
        _plan: &Plan,
        _query: &StreamingPlan,
        inputs: &[Vec<TermId>],
        terms: &mut TermTable,
    ) -> NodeDescription {
        let keys = terms.exprs(&self.0, &inputs[0]);
        NodeDescription::new(NodeKind::Distinct { keys: keys.clone() }, keys)
    }

    fn unique_keys(&self, plan: &Plan) -> UniqueKeys {
        UniqueKeys::of(plan.column_exprs())
    }

    fn delays(
        &self,
        _plan: &Plan,
        _query: &StreamingPlan,
        inputs: Vec<DelayBounds>,
    ) -> DelayBounds {
        inputs[0].select(self.0.iter().map(time_column))
    }

    fn prune(&mut self, inputs: &mut [Plan], _wanted: &[usize]) -> Vec<usize> {
        prune_input(&mut inputs[0], self.0.iter_mut().collect(), &mut []);
        (0..self.0.len()).collect()
    }

    fn exprs(&self) -> Vec<Expr> {
        self.0.clone()
    }

    fn compile(&self, _plan: &Plan, _query: &StreamingPlan) -> Result<CompiledOperator> {
        let port = PortSpec { columns: self.0.clone(), ..PortSpec::default() };
        let spec = Arc::new(Distinct::new(&port.layout(false).types));
        Ok(CompiledOperator { name: "dedupe", spec, ports: vec![port] })
    }
}
