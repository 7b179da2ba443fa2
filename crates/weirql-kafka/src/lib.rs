//! The Kafka source and sink, on librdkafka.

mod client;
mod java;
mod settings;
pub mod sink;
pub mod source;
mod topic;
