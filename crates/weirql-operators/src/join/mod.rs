//! Joins: of two streams, of each row with the version in force at its time, and with a table.

mod as_of;
mod lookup;
mod pairs;
mod side;
mod spilling;
mod streams;

pub use as_of::{AsOfMatch, AsOfSpec};
pub use lookup::{Lookup, LookupKind, Table, TableBuilder};
pub use pairs::{Condition, JoinColumn};
pub use side::{Side, TimeBound};
pub use streams::JoinSpec;
