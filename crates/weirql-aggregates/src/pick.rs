//! Functions that give the value of one row: `first`, `last`, `min_by` and `max_by`.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::{DataType, UInt64Type};
use smallvec::SmallVec;
use weirql_types::Result;

use crate::call::Call;
use crate::codec::{Codec, bytes_at};
use crate::function::Kernel;
use crate::selection::{grow, select};
use crate::{Accumulator, Ordinals, Rows};

/// The row whose place in the input is `wanted` in comparison with all others.
pub(crate) fn by_arrival(call: &Call<'_>, wanted: Ordering) -> Result<Kernel> {
    call.takes(1..=2, "value [, ignore_nulls]")?;
    kernel(call.type_of(0), None, wanted, call.flag(1)?)
}

/// The row whose key is `wanted` in comparison with all others; of several, the last to arrive.
pub(crate) fn by_key(call: &Call<'_>, wanted: Ordering) -> Result<Kernel> {
    call.takes(2..=2, "value, ordering")?;
    kernel(call.type_of(0), Some((call.comparable(1)?, wanted)), Ordering::Greater, false)
}

fn kernel(
    value: &DataType,
    key: Option<(&DataType, Ordering)>,
    wanted_ordinal: Ordering,
    ignore_nulls: bool,
) -> Result<Kernel> {
    let rule = Arc::new(Rule {
        values: Codec::new(value)?,
        keys: key.map(|(t, _)| Codec::new(t)).transpose()?,
        wanted_key: key.map_or(Ordering::Equal, |(_, wanted)| wanted),
        wanted_ordinal,
        ignore_nulls,
    });
    let input_types: Vec<_> = [value].into_iter().chain(key.map(|(t, _)| t)).cloned().collect();
    let arguments = ["value", "key"].into_iter().zip(input_types.clone());
    Ok(Kernel {
        input_types,
        data_type: value.clone(),
        state: [("ordinal", DataType::UInt64)].into_iter().chain(arguments).collect(),
        accumulator: Box::new(move || {
            Box::new(Picking { rule: Arc::clone(&rule), picks: Vec::new(), held: 0 })
        }),
    })
}

struct Rule {
    values: Codec,
    keys: Option<Codec>,
    wanted_key: Ordering,
    wanted_ordinal: Ordering,
    ignore_nulls: bool,
}

#[derive(Default)]
struct Pick {
    /// The row's place in the input; none until the group has a row.
    ordinal: Option<u64>,
    /// The key and then the value, in one buffer that a better row reuses.
    bytes: SmallVec<[u8; 24]>,
    key_length: usize,
    has_value: bool,
}

impl Pick {
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_length]
    }

    fn value(&self) -> Option<&[u8]> {
        self.has_value.then(|| &self.bytes[self.key_length..])
    }
}

struct Picking {
    rule: Arc<Rule>,
    picks: Vec<Pick>,
    /// The bytes of all keys and values.
    held: usize,
}

impl Picking {
    /// Considers the rows that are not null in `required`.
    fn consider(
        &mut self,
        rows: Rows<'_>,
        required: &[ArrayRef],
        ordinal: impl Fn(usize) -> u64,
    ) -> Result<()> {
        let rule = &*self.rule;
        let values = rule.values.encode(&rows.arguments[0])?;
        let keys =
            rule.keys.as_ref().map(|codec| codec.encode_keys(&rows.arguments[1])).transpose()?;
        rows.visit(required, |row, group| {
            let (pick, ordinal) = (&mut self.picks[group], ordinal(row));
            let key = keys.as_ref().map_or(&[][..], |keys| keys.value(row));
            let is_better = pick.ordinal.is_none_or(|held| match key.cmp(pick.key()) {
                Ordering::Equal => ordinal.cmp(&held) == rule.wanted_ordinal,
                order => order == rule.wanted_key,
            });
            if is_better {
                let value = bytes_at(&values, row);
                pick.ordinal = Some(ordinal);
                pick.key_length = key.len();
                pick.has_value = value.is_some();
                self.held -= pick.bytes.len();
                pick.bytes.clear();
                pick.bytes.extend_from_slice(key);
                pick.bytes.extend_from_slice(value.unwrap_or_default());
                self.held += pick.bytes.len();
            }
        });
        Ok(())
    }
}

impl Accumulator for Picking {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.picks, groups, Pick::default);
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let required = if self.rule.ignore_nulls { rows.arguments } else { &rows.arguments[1..] };
        self.consider(rows, required, |row| rows.ordinals.of(row))
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let ordinals = state[0].as_primitive::<UInt64Type>();
        let rows = Rows {
            arguments: &state[1..],
            groups,
            filter: None,
            weights: None,
            ordinals: Ordinals::From(0),
        };
        self.consider(rows, &state[..1], |row| ordinals.value(row))
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let picks = select(&self.picks, groups);
        let ordinals: UInt64Array = picks.clone().map(|pick| pick.ordinal).collect();
        let mut state = vec![Arc::new(ordinals) as ArrayRef, self.evaluate(groups)?];
        if let Some(codec) = &self.rule.keys {
            state.push(codec.decode(picks.map(|pick| pick.ordinal.map(|_| pick.key())))?);
        }
        Ok(state)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        self.rule.values.decode(select(&self.picks, groups).map(Pick::value))
    }

    fn size(&self) -> usize {
        size_of_val(&self.picks[..]) + self.held
    }
}
