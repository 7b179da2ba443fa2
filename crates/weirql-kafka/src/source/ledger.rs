//! How far each partition is read, and how a checkpoint keeps that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};
use weirql_connectors::source::{Moves, Position, recall, unreadable};
use weirql_types::Result;

use super::Partition;
use super::loss::{Loss, Losses};
use super::subscription::{Start, Subscription};
use super::survey::Extent;

/// The entry which says that `startingOffsets` has had its say, even if no partition was there.
const STARTED: &str = "started";

/// The offsets of one partition that a batch reads.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) partition: Partition,
    pub(super) from: i64,
    pub(super) to: i64,
    /// The offsets in a piece.
    pub(super) step: i64,
}

/// A span's topic, partition, `from`, `to` and `step`, and the topic's id.
type StoredSpan<'a> = (&'a str, i32, i64, i64, i64, Option<&'a str>);

#[derive(Default)]
pub(super) struct Ledger {
    places: BTreeMap<Partition, Place>,
    /// The places that the checkpoint has yet to be given.
    moved: BTreeSet<Partition>,
    /// Whether there are starting offsets, and whether the checkpoint knows that.
    is_started: bool,
    is_start_saved: bool,
    /// The partitions whose absence has been reported.
    gone: BTreeSet<Partition>,
}

#[derive(Clone, PartialEq)]
struct Place {
    next: i64,
    topic_id: Option<Arc<str>>,
}

impl Ledger {
    pub(super) fn resume(&mut self, position: &Position) -> Result<()> {
        (self.is_started, self.is_start_saved) = (!position.is_empty(), !position.is_empty());
        for (key, stored) in position.iter().filter(|(key, _)| *key != STARTED) {
            let parts = key.split_once('/').and_then(|(topic, n)| Some((topic, n.parse().ok()?)));
            let (topic, number) =
                parts.ok_or_else(|| unreadable(format!("`{key}` is no partition")))?;
            let (next, id): (_, Option<&str>) = recall(stored)?;
            let place = Place { next, topic_id: id.map(Arc::from) };
            self.places.insert(Partition { topic: topic.into(), number }, place);
        }
        Ok(())
    }

    /// Moves past the batch that had these [`Self::ranges`], and gives its spans.
    pub(super) fn redo(&mut self, ranges: &Value) -> Result<Vec<Span>> {
        let ranges: Vec<StoredSpan> = recall(ranges)?;
        self.is_started = true;
        let mut spans = Vec::new();
        for (topic, number, from, to, step, id) in ranges {
            let partition = Partition { topic: topic.into(), number };
            self.set(&partition, Place { next: to, topic_id: id.map(Arc::from) });
            spans.extend((from < to).then_some(Span { partition, from, to, step: step.max(1) }));
        }
        Ok(spans)
    }

    /// The batch of these spans, and with it every other move that no commit has yet.
    pub(super) fn ranges<'a>(&self, spans: impl Iterator<Item = &'a Span>) -> Value {
        let spans: BTreeMap<_, _> = spans.map(|span| (&span.partition, span)).collect();
        let range = |partition: &Partition| {
            let Place { next, topic_id } = &self.places[partition];
            let (from, to, step) =
                spans.get(partition).map_or((*next, *next, 1), |it| (it.from, it.to, it.step));
            json!([&*partition.topic, partition.number, from, to, step, topic_id.as_deref()])
        };
        let all: BTreeSet<_> = self.moved.iter().chain(spans.keys().copied()).collect();
        all.into_iter().map(range).collect()
    }

    pub(super) fn take_moves(&mut self) -> Moves {
        let entry = |partition: Partition| {
            let Place { next, topic_id } = &self.places[&partition];
            let key = format!("{}/{}", partition.topic, partition.number);
            (key, Some(json!([next, topic_id.as_deref()])))
        };
        let mut moves: Moves = std::mem::take(&mut self.moved).into_iter().map(entry).collect();
        if !std::mem::replace(&mut self.is_start_saved, true) {
            moves.push((STARTED.to_owned(), Some(true.into())));
        }
        moves
    }

    /// Whether a restart would begin elsewhere than this run did.
    pub(super) fn would_start_anew(&self, start: &Start) -> bool {
        !self.is_start_saved && *start != Start::Earliest
    }

    /// Gives each partition a place within its extent. One that is new is read from its beginning.
    ///
    /// It has moved past the `pending` spans, which are cut down to the records that Kafka still has.
    pub(super) fn reconcile(
        &mut self,
        extents: &[Extent],
        pending: &mut VecDeque<Span>,
        start: &Start,
        subscription: &Subscription,
        losses: &Losses,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.is_started, true) {
            for (extent, next) in extents.iter().zip(start.offsets(extents)?) {
                self.set(&extent.partition, Place { next, topic_id: extent.topic_id.clone() });
            }
        }
        for Extent { partition, topic_id, earliest, end } in extents {
            let known = self.places.get(partition);
            let mut next = known.map_or(*earliest, |place| place.next);
            let known_id = known.and_then(|place| place.topic_id.as_ref());
            let loss = match known_id.zip(topic_id.as_ref()) {
                Some((known, now)) if known != now => Some(Loss::Recreated),
                _ if next > *end => Some(Loss::Shortened(*end)),
                _ => (next < *earliest).then_some(Loss::Deleted(*earliest)),
            };
            if let Some(loss) = loss {
                let is_shortened = matches!(loss, Loss::Shortened(_));
                // Without an id, a shorter partition is more likely a new topic's than a cut one.
                let is_cut = is_shortened && known_id.is_some();
                let unread = withdraw(pending, partition, if is_cut { *end } else { 0 });
                losses.report(partition, unread.filter(|_| !is_shortened).unwrap_or(next), loss)?;
                next = if is_cut { *end } else { *earliest };
            }
            let topic_id = topic_id.as_ref().or(known_id).cloned();
            self.set(partition, Place { next, topic_id });
            self.gone.remove(partition);
        }
        for (partition, place) in &mut self.places {
            if extents.binary_search_by(|it| it.partition.cmp(partition)).is_err()
                && subscription.has(partition)
                && self.gone.insert(partition.clone())
            {
                if let Some(unread) = withdraw(pending, partition, 0) {
                    place.next = unread;
                    self.moved.insert(partition.clone());
                }
                losses.report(partition, place.next, Loss::Gone)?;
            }
        }
        Ok(())
    }

    /// The offsets of a reconciled extent that are yet to be read.
    pub(super) fn unread(&self, extent: &Extent) -> u64 {
        let next = self.places.get(&extent.partition).map_or(extent.end, |place| place.next);
        (extent.end - next).try_into().unwrap_or(0)
    }

    /// Moves on by `count` offsets, and gives them.
    pub(super) fn advance(&mut self, partition: &Partition, count: u64, step: i64) -> Span {
        let place = self.places[partition].clone();
        let (from, to) = (place.next, place.next.saturating_add_unsigned(count));
        self.set(partition, Place { next: to, ..place });
        Span { partition: partition.clone(), from, to, step }
    }

    fn set(&mut self, partition: &Partition, place: Place) {
        if self.places.get(partition) != Some(&place) {
            self.places.insert(partition.clone(), place);
            self.moved.insert(partition.clone());
        }
    }
}

/// Takes the offsets from `end` on out of the partition's span, if it has one, and says where that
/// began.
fn withdraw(spans: &mut VecDeque<Span>, partition: &Partition, end: i64) -> Option<i64> {
    let span = spans.iter_mut().find(|span| span.partition == *partition)?;
    let from = span.from;
    span.to = span.to.min(end);
    spans.retain(|span| span.from < span.to);
    Some(from)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is left of a redone batch of the offsets 10 to 19, and the offset that follows it, once
    /// the partition has these `offsets`.
    fn redone(id: Option<&str>, offsets: std::ops::Range<i64>) -> (Vec<(i64, i64)>, i64) {
        let (mut ledger, losses) = (Ledger::default(), Losses::new(false));
        let mut spans = ledger.redo(&json!([["t", 0, 10, 20, 64, id]])).unwrap().into();
        let partition = Partition { topic: "t".into(), number: 0 };
        let (topic_id, earliest, end) = (id.map(Arc::from), offsets.start, offsets.end);
        let extents = [Extent { partition: partition.clone(), topic_id, earliest, end }];
        let topics = Subscription::Topics(["t".to_owned()].into());
        ledger.reconcile(&extents, &mut spans, &Start::Earliest, &topics, &losses).unwrap();
        assert_eq!(losses.take_warnings().len(), 1);
        (spans.iter().map(|it| (it.from, it.to)).collect(), ledger.places[&partition].next)
    }

    #[test]
    fn a_partition_that_was_cut_short_is_read_on_from_its_end() {
        assert_eq!(redone(Some("a"), 0..15), (vec![(10, 15)], 15));
        assert_eq!(redone(Some("a"), 0..7), (vec![], 7));
    }

    #[test]
    fn a_partition_that_is_read_from_its_beginning_leaves_the_redone_batch() {
        assert_eq!(redone(None, 0..15), (vec![], 0));
        assert_eq!(redone(Some("a"), 25..30), (vec![], 25));
    }
}
