//! Finds by trial how many rows a step can take at once.

/// After this many slices that fit, twice as many rows are tried.
const FITS_BEFORE_GROWING: u32 = 16;

/// The most rows to give a step. It follows from the rows alone, so it is the same in every run.
#[derive(Clone, Copy)]
pub(super) struct SliceSize {
    pub(super) rows: usize,
    fits: u32,
}

impl SliceSize {
    pub(super) const UNLIMITED: Self = Self { rows: usize::MAX, fits: 0 };

    /// Records that the step has made too much of so many `rows`.
    pub(super) fn halve(&mut self, rows: usize) {
        *self = Self { rows: rows.div_ceil(2), fits: 0 };
    }

    /// Records that a slice has fitted. One large row thus slows only the rows near it.
    pub(super) fn record_fit(&mut self) {
        self.fits += 1;
        if self.fits == FITS_BEFORE_GROWING {
            *self = Self { rows: self.rows.saturating_mul(2), fits: 0 };
        }
    }
}
