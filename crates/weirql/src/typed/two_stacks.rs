//! A queue that knows the reduction of its values, in order, with no inverse function.
//!
//! A value is combined once on its way in, and at most once more when the stacks are flipped.

/// Each value carries the batch at which its pane ends.
pub(super) struct TwoStacks<T> {
    /// The oldest is on top, and each is reduced with all those beneath it.
    older: Vec<(u64, T)>,
    /// The newest is on top.
    newer: Vec<(u64, T)>,
    newer_total: Option<T>,
}

impl<T> Default for TwoStacks<T> {
    fn default() -> Self {
        Self { older: Vec::new(), newer: Vec::new(), newer_total: None }
    }
}

impl<T: Clone> TwoStacks<T> {
    pub(super) fn len(&self) -> usize {
        self.older.len() + self.newer.len()
    }

    pub(super) fn push(&mut self, end: u64, value: T, reduce: impl Fn(T, T) -> T) {
        self.newer_total = combine(self.newer_total.take(), Some(value.clone()), reduce);
        self.newer.push((end, value));
    }

    /// Drops the values that end at or before `start`, and reduces the rest.
    pub(super) fn slide(&mut self, start: u64, reduce: impl Fn(T, T) -> T) -> Option<T> {
        while self.older.pop_if(|(end, _)| *end <= start).is_some() {}
        // If a newer value has expired, so have all the older ones.
        if self.newer.first().is_some_and(|(end, _)| *end <= start) {
            self.newer_total = None;
            for (end, value) in self.newer.drain(..).rev().take_while(|(end, _)| *end > start) {
                let total = match self.older.last() {
                    Some((_, later)) => reduce(value, later.clone()),
                    None => value,
                };
                self.older.push((end, total));
            }
        }
        let older_total = self.older.last().map(|(_, total)| total.clone());
        combine(older_total, self.newer_total.clone(), reduce)
    }
}

/// Reduces two values, either of which may be missing.
pub(super) fn combine<T>(
    earlier: Option<T>,
    later: Option<T>,
    reduce: impl FnOnce(T, T) -> T,
) -> Option<T> {
    match (earlier, later) {
        (Some(earlier), Some(later)) => Some(reduce(earlier, later)),
        (earlier, later) => earlier.or(later),
    }
}
