//! Spark's aggregate functions as mergeable column kernels.

mod accumulator;
mod bag;
mod call;
mod cardinality;
mod codec;
mod collect;
mod exact_sum;
mod extreme;
mod fold;
mod function;
mod histogram;
mod logic;
mod percentile;
mod pick;
mod regression;
mod selection;
mod signed;
mod statistics;
mod sum;
mod thinning;
mod user;
mod word_bag;

pub use accumulator::{Accumulator, Ordinals, Rows};
pub use call::Argument;
pub use function::AggregateFunction;

#[cfg(test)]
mod tests;
