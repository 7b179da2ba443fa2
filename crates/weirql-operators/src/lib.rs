//! Incremental operators and their state.
//!
//! Everything here is a synchronous state machine with no clock, thread or I/O of its own.

mod aggregate;
mod changes;
mod generate;
pub mod join;
mod keys;
mod lateness;
mod limit;
pub mod lookup;
mod operator;
pub mod over;
pub mod rank;
pub mod retract;
mod row_store;
pub mod session;
mod sort;
mod step;
mod time;
mod window;

pub use aggregate::{
    Aggregate, AggregateCall, AggregateSpec, Closing, Emission, PreAggregate, Timing,
};
pub use changes::Changes;
pub use generate::Generator;
pub use keys::{KEY_GROUPS, can_be_key, key_hashes, split_by_key};
pub use lateness::{Lateness, LeftOut};
pub use limit::Limit;
pub use operator::{Flow, Held, Measure, Operator, OperatorSpec, Saved};
pub use sort::{Sort, SortKey};
pub use step::{Projection, Step};
pub use time::{BatchTime, Watermark, latest_until};
pub use window::{Windows, window_type};

/// The number of rows that operators aim to give at a time.
const PIECE_ROWS: usize = 8192;
