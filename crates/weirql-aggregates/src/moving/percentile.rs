//! Percentiles over a moving frame, read from an order-statistic B-tree. They are exact.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullBufferBuilder};
use arrow::datatypes::Int64Type;
use weirql_types::{Error, Result};

use super::{FrameMoves, Move, MovingAggregate};
use crate::multiset_state::read_state;
use crate::order_statistics::{Config, FREQUENCY, negative_frequency};
use crate::sort_key::NormalizedKey;

/// A node is split when it has more entries than this.
const NODE_SIZE: usize = 31;

pub(crate) struct MovingPercentile<K> {
    config: Arc<Config>,
    root: Node<K>,
    /// The number of different keys, and the sum of their counts.
    keys: usize,
    rows: i64,
}

/// Only the root may be empty. A node that has shrunk is not merged with its neighbour.
#[derive(Default)]
struct Node<K> {
    /// In a leaf, keys and their counts. In a branch, for each child, a key that none of its own
    /// exceeds, and the sum of its counts.
    entries: Vec<(K, i64)>,
    children: Vec<Self>,
}

impl<K: NormalizedKey> Node<K> {
    /// Changes a key's count, and the number of `keys`. Returns its upper half, if it has grown too
    /// large.
    fn add(&mut self, key: K, times: i64, keys: &mut usize) -> Option<Self> {
        let at = self.entries.partition_point(|(other, _)| *other < key);
        if self.children.is_empty() {
            match self.entries.get_mut(at).filter(|(other, _)| *other == key) {
                Some((_, count)) if *count != -times => *count += times,
                Some(_) => {
                    *keys -= 1;
                    self.entries.remove(at);
                    self.entries.shrink_to(4 * self.entries.len());
                }
                None => {
                    *keys += 1;
                    self.entries.insert(at, (key, times));
                }
            }
        } else {
            let at = at.min(self.entries.len() - 1);
            self.entries[at] = (key.max(self.entries[at].0), self.entries[at].1 + times);
            if let Some(upper) = self.children[at].add(key, times, keys) {
                self.entries[at] = self.children[at].summary();
                self.entries.insert(at + 1, upper.summary());
                self.children.insert(at + 1, upper);
            } else if self.children[at].entries.is_empty() {
                self.entries.remove(at);
                self.children.remove(at);
            }
        }
        (self.entries.len() > NODE_SIZE).then(|| Self {
            entries: self.entries.split_off(NODE_SIZE.div_ceil(2)),
            children: self.children.split_off(self.children.len() / 2),
        })
    }

    /// Its entry in its parent.
    fn summary(&self) -> (K, i64) {
        let (last, _) = self.entries[self.entries.len() - 1];
        (last, self.entries.iter().map(|(_, count)| count).sum())
    }

    /// The key at a position, which is less than the sum of the counts.
    fn select(&self, mut position: i64) -> K {
        let mut at = 0;
        while self.entries[at].1 <= position {
            position -= self.entries[at].1;
            at += 1;
        }
        self.children.get(at).map_or(self.entries[at].0, |child| child.select(position))
    }
}

impl<K: NormalizedKey> MovingPercentile<K> {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self { config, root: Node::default(), keys: 0, rows: 0 }
    }

    fn add(&mut self, key: K, times: i64) -> Result<()> {
        self.rows = self.rows.checked_add(times).ok_or_else(|| {
            Error::data("the frequencies of a percentile add up to more than a BIGINT holds")
                .with_help("divide the frequencies by a constant")
        })?;
        if let Some(upper) = self.root.add(key, times, &mut self.keys) {
            let children = vec![std::mem::take(&mut self.root), upper];
            self.root = Node { entries: children.iter().map(Node::summary).collect(), children };
        }
        Ok(())
    }
}

impl<K: NormalizedKey> MovingAggregate for MovingPercentile<K> {
    fn merge(&mut self, state: &[ArrayRef]) -> Result<()> {
        let mut outcome = Ok(());
        read_state(state, &[0], |_, keys: &[K], counts| {
            outcome = keys.iter().zip(counts).try_for_each(|(key, count)| self.add(*key, *count));
        });
        outcome
    }

    fn apply(&mut self, moves: FrameMoves<'_>) -> Result<ArrayRef> {
        let keys = K::encode(&moves.arguments[0]);
        let frequencies = moves.arguments.get(FREQUENCY).map(|it| it.as_primitive::<Int64Type>());
        let (mut found, mut nulls) = (Vec::new(), NullBufferBuilder::new(moves.reads.len()));
        let (mut row_counts, mut positions, mut error) = (Vec::new(), Vec::new(), None);
        moves.visit(moves.arguments, |step| match step {
            _ if error.is_some() => {}
            Move::Row { row, weight } => match frequencies.map_or(1, |all| all.value(row)) {
                0 => {}
                times @ 1.. => error = self.add(keys[row], weight * times).err(),
                times => error = Some(negative_frequency(times)),
            },
            Move::Read => {
                row_counts.push(self.rows as f64);
                positions.clear();
                self.config.function.positions(self.rows as f64, &mut positions);
                for position in &positions {
                    nulls.append(self.rows > 0);
                    found.push(match self.rows {
                        0 => K::default(),
                        rows => self.root.select((*position as i64).clamp(0, rows - 1)),
                    });
                }
            }
        });
        error.map_or(Ok(()), Err)?;
        let values = K::decode(found, nulls.finish(), &self.config.value_type)?;
        self.config.function.finish(values, &row_counts)
    }

    /// A node is about half empty.
    fn size(&self) -> usize {
        self.keys * (2 * size_of::<(K, i64)>() + 4)
    }
}
