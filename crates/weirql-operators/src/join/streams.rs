//! The join of two streams. Each row looks for partners among the other input's rows so far, and is
//! then kept for those to come.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::UInt32Type;
use weirql_expr::Moment;
use weirql_types::Result;

use super::pairs::{Pairs, Rows, has_values};
use super::side::{Arrival, SideState, Slot};
use super::{Condition, Side, Source};
use crate::changes::in_pieces;
use crate::keys::{ABSENT, KeyMap};
use crate::ordered_set::OrderedSet;
use crate::row_store::set_slot;
use crate::timers::AT_END;
use crate::{
    BatchTime, Changes, Flow, Held, INSTALMENT_ROWS, Measure, Operator, OperatorSpec, Saved,
    Watermark,
};

/// A join whose inputs start with their keys. It saves each input's rows, as the table of that
/// number, with the count of their partners.
#[derive(Debug)]
pub struct JoinSpec {
    /// The number of keys.
    pub keys: usize,
    /// The keys in which null equals nothing.
    pub strict_keys: Vec<usize>,
    /// The inputs.
    pub sides: [Side; 2],
    /// What else a pair must meet.
    pub condition: Option<Condition>,
    /// Whether pairs are given. In a semi or anti join they are not.
    pub gives_pairs: bool,
    /// Whether rows may be taken back. If not, one with no partner waits until it expires.
    pub retracts: bool,
    /// The columns that are given.
    pub output: Vec<Source>,
}

/// Per input, the time and id of one key's rows.
type Members = [OrderedSet<(i64, u32)>; 2];

struct Join {
    spec: Arc<JoinSpec>,
    keys: KeyMap<Members>,
    sides: [SideState; 2],
    moment: Moment,
    piece: Option<Piece>,
}

/// A piece of input that is being joined.
struct Piece {
    side: usize,
    arrival: Arrival,
    keys: Vec<u32>,
    /// Per row, the id that it is kept under, if any, and whether it can have a partner.
    ids: Vec<u32>,
    can_match: Vec<bool>,
    next: usize,
}

impl OperatorSpec for JoinSpec {
    fn keys(&self) -> usize {
        self.keys
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Join::new(self))
    }
}

impl JoinSpec {
    /// Whether the rows of this input wait to be given, if they expire without a partner.
    fn holds(&self, side: usize) -> bool {
        self.sides[side].gives_unmatched && !self.retracts
    }

    /// Whether all that matters of the second input is which keys it has.
    fn is_by_key_alone(&self) -> bool {
        let is_open = |side: &Side| side.from.is_empty() && side.to.is_empty();
        !self.gives_pairs && self.condition.is_none() && self.sides.iter().all(is_open)
    }
}

impl Join {
    fn new(spec: Arc<JoinSpec>) -> Self {
        Self {
            keys: KeyMap::new(&spec.sides[0].layout.types[..spec.keys]),
            sides: spec.sides.each_ref().map(SideState::new),
            moment: Moment::default(),
            piece: None,
            spec,
        }
    }

    fn open(&mut self, side: usize, input: Changes) -> Result<Piece> {
        let has_key = has_values(input.rows.columns(), &self.spec.strict_keys);
        let keys = self.keys.open(&input.rows.columns()[..self.spec.keys], input.len())?;
        let arrival = self.spec.sides[side].arrival(input);
        let is_eligible = &arrival.is_eligible;
        let can_match: Vec<_> =
            (0..keys.len()).map(|row| is_eligible[row] && has_key(row)).collect();
        // As in Spark, a row with a null key waits its turn like any other.
        let is_kept = if self.spec.holds(side) { is_eligible } else { &can_match };
        let ids = self.sides[side].kept.apply(&arrival.input, |row| is_kept[row])?;
        Ok(Piece { side, arrival, keys, ids, can_match, next: 0 })
    }

    fn remember(&mut self, piece: &Piece, row: usize, matches: u32) {
        let (id, key, state) = (piece.ids[row], piece.keys[row], &mut self.sides[piece.side]);
        let (time, expiry) = (piece.arrival.times[row], piece.arrival.expiry[row]);
        set_slot(&mut state.slots, id, Slot { key, matches, time, expiry });
        self.keys[key][piece.side].insert((time, id));
        if expiry != AT_END || self.spec.holds(piece.side) {
            state.timers.set(expiry, id);
        }
    }

    /// Gives the row's key, which may now have no rows.
    fn forget(&mut self, side: usize, id: u32) -> u32 {
        let slot = &mut self.sides[side].slots[id as usize];
        let key = std::mem::replace(&mut slot.key, ABSENT);
        self.keys[key][side].remove(&(slot.time, id));
        self.sides[side].kept.remove(id);
        key
    }

    fn release(&mut self, key: u32) {
        self.keys.remove_if(key, |members| members.iter().all(OrderedSet::is_empty));
    }

    /// Takes in the piece's next rows, and gives the pairs that they may be in.
    fn candidates(&mut self, piece: &mut Piece) -> Pairs {
        let (side, by_key, mut pairs) = (piece.side, self.spec.is_by_key_alone(), Pairs::default());
        let JoinSpec { gives_pairs, retracts, condition, .. } = &*self.spec;
        let needs_one = side == 0 && (by_key || !gives_pairs && !retracts && condition.is_none());
        while piece.next < piece.keys.len() && pairs.len() < INSTALMENT_ROWS {
            let (row, weight) = (piece.next, piece.arrival.input.weight(piece.next));
            piece.next += 1;
            match piece.ids[row] {
                ABSENT => continue,
                id if weight < 0 => _ = self.forget(side, id),
                _ => self.remember(piece, row, 0),
            }
            let members = &self.keys[piece.keys[row]];
            let (from, to) = (piece.arrival.from[row], piece.arrival.to[row]);
            let is_news = !(by_key && side == 1) || members[1].len() == usize::from(weight > 0);
            if piece.can_match[row] && from <= to && is_news {
                let partners = members[1 - side].range((from, 0)..=(to, u32::MAX));
                for (_, partner) in partners.take(if needs_one { 1 } else { usize::MAX }) {
                    pairs.push(side, row as u32, *partner, weight);
                }
            }
        }
        pairs
    }

    /// Joins the piece's next rows.
    fn advance(&mut self, piece: &mut Piece, out: &mut Vec<Changes>) -> Result<()> {
        let (spec, side, first) = (self.spec.clone(), piece.side, piece.next);
        let candidates = self.candidates(piece);
        let passes = candidates.test(spec.condition.as_ref(), self.rows(piece), self.moment)?;
        let (own, other) = (&spec.sides[side], &spec.sides[1 - side]);
        // A row of a semi or anti join is done with at its first partner, unless that may go.
        let is_spent = |side| side == 0 && !spec.gives_pairs && !spec.retracts;
        let (mut results, mut spent, mut pair) = (Pairs::default(), Vec::new(), 0);
        for row in first..piece.next {
            let (weight, mut matches) = (piece.arrival.input.weight(row), 0);
            while candidates.rows[side].get(pair) == Some(&(row as u32)) {
                let partner = candidates.rows[1 - side][pair];
                pair += 1;
                if !passes(pair - 1) {
                    continue;
                }
                matches += 1;
                let theirs = &mut self.sides[1 - side].slots[partner as usize].matches;
                *theirs = theirs.saturating_add_signed(weight);
                let is_turned = *theirs == u32::from(weight > 0);
                if is_turned && other.gives_unmatched && spec.retracts {
                    results.push(side, ABSENT, partner, -weight);
                }
                if spec.gives_pairs {
                    results.push(side, row as u32, partner, weight);
                } else if is_turned && other.gives_matched {
                    results.push(side, ABSENT, partner, weight);
                }
                spent.extend((is_turned && is_spent(1 - side)).then_some(partner));
            }
            let id = piece.ids[row];
            let is_final = spec.retracts || id == ABSENT;
            if if matches > 0 { own.gives_matched } else { own.gives_unmatched && is_final } {
                results.push(side, row as u32, ABSENT, weight);
            }
            if id != ABSENT && weight > 0 {
                self.sides[side].slots[id as usize].matches = matches;
                spent.extend((matches > 0 && is_spent(side)).then_some(id));
            }
        }
        results.emit(&spec.output, self.rows(piece), out)?;
        spent.into_iter().for_each(|id| _ = self.forget(0, id));
        Ok(())
    }

    fn rows<'a>(&'a self, piece: &'a Piece) -> [Rows<'a>; 2] {
        let mut rows = self.stored();
        rows[piece.side] = Rows::Given(piece.arrival.input.rows.columns());
        rows
    }

    fn stored(&self) -> [Rows<'_>; 2] {
        self.sides.each_ref().map(|side| Rows::Stored(&side.kept.store))
    }
}

impl Operator for Join {
    fn begin_batch(&mut self, time: BatchTime) {
        self.moment = time.moment();
    }

    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        self.piece = Some(self.open(port, input)?);
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Vec<Changes>) -> Result<Flow> {
        let Some(mut piece) = self.piece.take() else { return Ok(Flow::Done) };
        self.advance(&mut piece, out)?;
        if piece.next < piece.keys.len() {
            self.piece = Some(piece);
            return Ok(Flow::More);
        }
        piece.keys.into_iter().for_each(|key| self.release(key));
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        for side in 0..2 {
            let (mut unmatched, mut expired) = (Pairs::default(), Vec::new());
            while unmatched.len() < INSTALMENT_ROWS
                && let Some((due, id)) = self.sides[side].timers.pop(time.evict)
            {
                let slot = &mut self.sides[side].slots[id as usize];
                if slot.key != ABSENT && slot.expiry == due {
                    // An id that is used again may have two reminders.
                    slot.expiry = i64::MIN;
                    expired.push(id);
                    if slot.matches == 0 && self.spec.holds(side) {
                        unmatched.push(side, id, ABSENT, 1);
                    }
                }
            }
            unmatched.emit(&self.spec.output, self.stored(), out)?;
            for id in expired {
                let key = self.forget(side, id);
                self.release(key);
            }
            if unmatched.len() >= INSTALMENT_ROWS {
                return Ok(Flow::More);
            }
        }
        if time.evict == Watermark::End {
            *self = Self::new(self.spec.clone());
        }
        self.sides.iter_mut().try_for_each(|side| side.kept.store.tidy())?;
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        self.sides.iter().enumerate().try_for_each(|(table, side)| {
            in_pieces(side.live(), |rows| {
                let (ids, matches): (Vec<_>, Vec<_>) =
                    rows.iter().map(|(id, slot)| (*id, slot.matches)).unzip();
                let rows = Changes::from_columns(side.kept.store.gather(&ids)?, ids.len())?;
                to(Saved {
                    table,
                    rows: rows.and_columns([Arc::new(UInt32Array::from(matches)) as _])?,
                })
            })
        })
    }

    fn load(&mut self, Saved { table, rows }: Saved) -> Result<()> {
        let width = self.spec.sides[table].layout.types.len();
        let piece = self.open(table, rows.first_columns(width)?)?;
        let matches = rows.rows.column(width).as_primitive::<UInt32Type>();
        (0..rows.len()).for_each(|row| self.remember(&piece, row, matches.value(row)));
        Ok(())
    }

    fn measure(&self, _time: BatchTime) -> Measure {
        let sides = self.sides.iter().map(|side| Measure {
            rows: side.kept.store.len() as u64,
            bytes: side.bytes() as u64,
            next_by_watermark: side.timers.next(),
            next_by_clock: None,
        });
        sides.chain([Measure { bytes: self.keys.bytes() as u64, ..Measure::default() }]).sum()
    }

    fn held(&self, _time: BatchTime) -> Held {
        let waiting =
            (0..2).filter(|side| self.spec.holds(*side)).flat_map(|side| self.sides[side].live());
        Held {
            rows: waiting.filter(|(_, slot)| slot.matches == 0).count() as u64,
            ..Held::default()
        }
    }
}
