//! Statements to checked streaming plans.
//!
//! Binding resolves names and gives every expression Spark's type. Two rewrites follow: filters
//! move below watermarks as Spark moves them, and unused columns go. Last, the output mode is
//! checked against what the plan can promise.

mod bind;
mod budget;
mod explain;
mod join;
mod lookup;
mod meaning;
mod modes;
mod operation;
mod over;
mod plan;
mod prune;
mod push_filters;
mod rank;
mod retract;
mod session;
#[cfg(test)]
mod tests;

pub use bind::{
    Catalog, GENERATOR_FUNCTIONS, GROUPING_FUNCTIONS, Registry, Settings, bind_query, bind_source,
    rename_columns,
};
pub use meaning::Meaning;
pub use modes::{Request, StreamingPlan};
pub use operation::{BoxedClone, Compiled, Operation, Port, State};
pub use plan::{Aggregate, Call, Column, Generate, Node, Plan, SourceRef, WindowKey, reads};
