//! Queries as the embedding program sees them: planned, running, and reported on.

mod handle;
mod link;
mod planned;
mod progress;
mod results;
mod roster;
mod status;

pub use handle::Query;
pub(crate) use link::Link;
pub use planned::PlannedQuery;
pub(crate) use planned::{Blueprint, Destination};
pub use progress::Progress;
pub(crate) use progress::StateProgress;
pub use results::{BlockingResults, Results};
pub(crate) use roster::{NO_SINK, Roster};
pub use status::Status;
