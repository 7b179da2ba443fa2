//! What a query's state means.

use crate::StreamingPlan;

/// What the state of one part of a query means. Checkpoints store it, so its wording never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meaning {
    /// The kind of part, such as `aggregate` or `stream`.
    pub part: String,
    /// Pairs such as `("keys", "ev.k")`.
    pub facts: Vec<(String, String)>,
}

impl StreamingPlan {
    /// The meaning of each part that has state, parents before their inputs.
    pub fn meaning(&self) -> Vec<Meaning> {
        Vec::new()
    }
}
