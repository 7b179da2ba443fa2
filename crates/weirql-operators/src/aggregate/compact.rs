//! Merges a batch's partial aggregates, so that a checkpoint stores each group once.

use weirql_types::{Result, has_floats};

use super::panes::Panes;
use super::{AggregateSpec, Emission};
use crate::Changes;

/// Whether compaction leaves exactly the same state. Float rounding depends on the order of
/// merging, which compaction preserves only where a batch's input is merged separately anyway.
pub(super) fn is_exact(spec: &AggregateSpec) -> bool {
    let mut fields = spec.calls.iter().flat_map(|call| call.function.state_fields());
    matches!(spec.emission, Emission::Changes { .. })
        || !fields.any(|field| has_floats(field.data_type()))
}

pub(super) fn compact_input(spec: &AggregateSpec, chunks: &[Changes]) -> Result<Vec<Changes>> {
    let (mut panes, mut merged) = (Panes::default(), Vec::new());
    chunks.iter().try_for_each(|chunk| panes.merge(spec, chunk))?;
    panes.partials(spec, &mut |rows| {
        merged.push(rows);
        Ok(())
    })?;
    Changes::coalesce(merged)
}
