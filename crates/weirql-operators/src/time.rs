//! Event time as operators see it.

/// The event time, in microseconds, up to which the input counts as complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watermark {
    /// Nothing is known yet.
    #[default]
    Unset,
    /// Windows that end at or before this instant are complete.
    At(i64),
    /// All input has ended.
    End,
}

impl Watermark {
    /// The instant, if the watermark is one.
    pub fn instant(self) -> Option<i64> {
        match self {
            Self::At(instant) => Some(instant),
            Self::Unset | Self::End => None,
        }
    }
}

/// The watermarks of one micro-batch.
///
/// As in Spark, lateness trails eviction by one batch, so a row can still join a group in the
/// batch that closes it.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchTime {
    /// The previous batch's watermark: what it closed takes no more rows.
    pub late: Watermark,
    /// This batch's watermark: what it closes is emitted and freed when the batch ends.
    pub evict: Watermark,
}
