//! Finds the groups that given keys have, in every pane.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use weirql_types::Result;

use super::panes::Panes;
use super::spec::NULL_TIME_PANE;
use super::table::Table;
use super::{AggregateSpec, Timing};
use crate::lateness::times_of;
use crate::state::{ABSENT, KeyTable};

/// Takes a pane, its table, the positions of some keys, and the ids of their groups in that table.
type Found<'a> = &'a mut dyn FnMut(i64, &Table, &[u32], &[u32]) -> Result<()>;

/// Passes on the groups of `keys`, pane by pane in order. A key that is given more than once may be
/// found at only its first position.
pub(super) fn find_groups(
    spec: &AggregateSpec,
    panes: &Panes,
    keys: &[ArrayRef],
    to: Found<'_>,
) -> Result<()> {
    let len = keys.first().map_or(0, |key| key.len());
    let mut found = |pane: i64, table: &Table, pairs: &mut dyn Iterator<Item = (u32, u32)>| {
        let (rows, ids): (Vec<_>, Vec<_>) = pairs.filter(|(_, id)| *id != ABSENT).unzip();
        if ids.is_empty() { Ok(()) } else { to(pane, table, &rows, &ids) }
    };
    if let (Timing::Key(column), 2..) = (&spec.timing, panes.len()) {
        let mut rows_by_pane = BTreeMap::<i64, Vec<u32>>::new();
        for (time, row) in times_of(&keys[*column]).iter().zip(0..) {
            let pane = if let Some(time) = time { spec.locate(time)?.0 } else { NULL_TIME_PANE };
            rows_by_pane.entry(pane).or_default().push(row);
        }
        for (pane, rows) in rows_by_pane {
            let (Some(table), rows) = (panes.get(&pane), UInt32Array::from(rows)) else { continue };
            let ids = table.keys.find(&take_arrays(keys, &rows, None)?, rows.len())?;
            found(pane, table, &mut rows.values().iter().copied().zip(ids))?;
        }
        return Ok(());
    }
    // With many panes, those with few keys are looked up in an index of `keys` instead.
    let is_small = |table: &Table| panes.len() > 2 && 2 * table.keys.len() < len;
    let (mut index, mut first_rows) = (KeyTable::new(&spec.layout), Vec::new());
    if panes.values().any(is_small) {
        for (id, row) in index.intern(keys, len)?.into_iter().zip(0..) {
            first_rows.extend((id as usize == first_rows.len()).then_some(row));
        }
    }
    for (pane, table) in panes.iter() {
        if !is_small(table) {
            found(*pane, table, &mut (0..).zip(table.keys.find(keys, len)?))?;
            continue;
        }
        for ids in table.keys.id_chunks() {
            let wanted = index.find(&table.keys.columns(&ids)?, ids.len())?;
            let pairs = wanted.into_iter().zip(ids).filter(|(wanted, _)| *wanted != ABSENT);
            found(*pane, table, &mut pairs.map(|(wanted, id)| (first_rows[wanted as usize], id)))?;
        }
    }
    Ok(())
}
