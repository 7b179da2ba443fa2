//! Decides what the plan of a query's joins may depend on, and gathers the statistics for it.

use weirql_plan::{JoinPlanning, Node, Plan, Statistics};
use weirql_runtime::checkpoint::Checkpoint;

use super::Planner;
use crate::RunOptions;

impl Planner<'_> {
    /// For the query `name`, which has just been bound as `plan`, and writes to a sink if `has_sink`.
    pub(super) fn join_planning(
        &self,
        plan: &Plan,
        name: &str,
        has_sink: bool,
        options: &RunOptions,
    ) -> JoinPlanning {
        if !plan.has_join() {
            return JoinPlanning::AsWritten;
        }
        if options.checkpoint.is_some() && (has_sink || plan.any(&Node::is_stream_scan)) {
            return Checkpoint::join_planning(&options.for_runtime(), name);
        }
        let of_table = |id: usize| {
            // A table that is read again has to stay on the side that is hashed.
            let table = self.dependencies.sources.get(&id).filter(|it| it.refresh.is_none())?;
            let mut statistics = table.factory.statistics()?;
            statistics.can_rescan &= options.rejects.is_none();
            Some((id, statistics))
        };
        let statistics: Statistics =
            plan.joined_tables().into_iter().filter_map(of_table).collect();
        if statistics.is_empty() { JoinPlanning::ByRules } else { JoinPlanning::ByCost(statistics) }
    }
}
