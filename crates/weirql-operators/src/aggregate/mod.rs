//! Global, keyed and windowed aggregation.
//!
//! [`PreAggregate`] reduces one split of input to a row of state per pane and key. [`Aggregate`]
//! owns a set of key groups: it merges those rows into one table per pane, and reads windows off
//! the panes when a micro-batch ends.

mod accumulators;
mod changed_groups;
mod compact;
mod key_lookup;
mod output;
mod pane_runs;
mod panes;
mod partial;
mod pre_aggregate;
mod shard;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod two_stacks;

pub use pre_aggregate::PreAggregate;
pub use shard::Aggregate;
pub use spec::{AggregateCall, AggregateSpec, Closing, Emission, Timing};
