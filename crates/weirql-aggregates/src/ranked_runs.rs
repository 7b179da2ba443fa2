//! A large group's values as a few sorted runs, so that a percentile is read after every
//! micro-batch without a pass over all of them.

use crate::sort_key::NormalizedKey;
use crate::unsorted_multiset::UnsortedMultiset;

/// Keys and their counts, which are positive. Each run is over twice as long as the next.
#[derive(Default)]
pub(crate) struct RankedRuns<K> {
    runs: Vec<Run<K>>,
}

struct Run<K> {
    /// In ascending order.
    entries: Vec<(K, i64)>,
    /// For each entry, the number of rows up to and including it.
    ends: Vec<f64>,
}

impl<K: NormalizedKey> RankedRuns<K> {
    pub(crate) fn len(&self) -> usize {
        self.runs.iter().map(|run| run.entries.len()).sum()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.len() * (size_of::<(K, i64)>() + size_of::<f64>())
    }

    pub(crate) fn rows(&self) -> f64 {
        self.runs.iter().filter_map(|run| run.ends.last()).sum()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (K, i64)> {
        self.runs.iter().flat_map(|run| run.entries.iter().copied())
    }

    pub(crate) fn add(&mut self, mut multiset: UnsortedMultiset<K>) {
        while let Some(run) = self.runs.pop_if(|run| run.entries.len() <= 2 * multiset.len()) {
            multiset.extend_counted(run.entries);
        }
        let (entries, mut rows) = (multiset.into_consolidated(), 0.0);
        let ends = entries.iter().map(|(_, count)| {
            rows += *count as f64;
            rows
        });
        if !entries.is_empty() {
            self.runs.push(Run { ends: ends.collect(), entries });
        }
    }

    /// The key at a position, which counts from 0. One that is out of range stands for the nearest.
    pub(crate) fn find(&self, position: f64) -> K {
        let first_past = |run: &Run<K>| {
            let at = run.entries.partition_point(|(key, _)| self.rows_up_to(*key) <= position);
            run.entries.get(at).map(|(key, _)| *key)
        };
        let greatest = self.runs.iter().filter_map(|run| run.entries.last()).map(|(key, _)| *key);
        self.runs.iter().filter_map(first_past).min().or_else(|| greatest.max()).unwrap_or_default()
    }

    fn rows_up_to(&self, most: K) -> f64 {
        let rows = |run: &Run<K>| {
            run.ends[..run.entries.partition_point(|(key, _)| *key <= most)].last().copied()
        };
        self.runs.iter().filter_map(rows).sum()
    }
}
