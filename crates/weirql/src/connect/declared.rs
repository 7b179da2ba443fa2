//! The source or sink that stands after `USING`.

use std::sync::Arc;

use weirql_connectors::sink::{self, SinkFactory, SinkSpec};
use weirql_connectors::source::{self, SourceFactory, SourceSpec};
use weirql_types::Result;

pub(crate) fn define_source(spec: SourceSpec) -> Result<Arc<dyn SourceFactory>> {
    match spec.format.as_deref() {
        #[cfg(feature = "kafka")]
        Some("kafka") => weirql_kafka::source::define(&spec),
        #[cfg(not(feature = "kafka"))]
        Some("kafka") => Err(no_kafka()),
        _ => source::define(spec),
    }
}

pub(crate) fn define_sink(spec: SinkSpec) -> Result<Arc<dyn SinkFactory>> {
    match spec.format.as_str() {
        #[cfg(feature = "kafka")]
        "kafka" => weirql_kafka::sink::define(&spec),
        #[cfg(not(feature = "kafka"))]
        "kafka" => Err(no_kafka()),
        _ => sink::define(spec),
    }
}

#[cfg(not(feature = "kafka"))]
fn no_kafka() -> weirql_types::Error {
    weirql_types::Error::query("this build of weirql has no Kafka")
        .with_help("build it with the cargo feature `kafka`")
}
