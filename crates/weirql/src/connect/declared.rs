//! The connectors of this build, which can stand after `USING`.

#[cfg(all(test, feature = "http", feature = "kafka"))]
mod manual;

use std::sync::{Arc, LazyLock};

use weirql_connectors::registry::{Declaration, Registry, SinkKind};
use weirql_connectors::sink::{SinkFactory, SinkSpec};
use weirql_connectors::source::{SourceFactory, SourceSpec};
use weirql_types::{Error, OptionSpec, Result};

/// The connectors that have a crate of their own. One line adds another.
const REGISTRY: Registry = Registry {
    sources: &[
        #[cfg(feature = "kafka")]
        weirql_kafka::source::CONNECTOR,
    ],
    sinks: &[
        #[cfg(feature = "kafka")]
        weirql_kafka::sink::CONNECTOR,
        #[cfg(feature = "http")]
        weirql_http::sink::CONNECTOR,
    ],
};

/// The cargo features that a build lacks, each named as its connector is, and what they bring.
const LACKING: &[(&str, &str)] = &[
    #[cfg(not(feature = "kafka"))]
    ("kafka", "Kafka"),
    #[cfg(not(feature = "http"))]
    ("http", "HTTP sink"),
];

/// A word that can follow `USING`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Connector {
    /// The word.
    pub name: &'static str,
    /// Whether it is for `CREATE SINK`, and not for a stream or a table.
    pub is_sink: bool,
    /// Its options, with those of all its formats.
    pub options: Vec<ConnectorOption>,
}

/// An option of a [`Connector`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectorOption {
    /// Its name. One that ends in `*` stands for all that begin with the rest.
    pub name: &'static str,
    /// The values that it can have, if they can be listed.
    pub choices: &'static [&'static str],
}

/// The sources and sinks of this build.
///
/// ```
/// assert!(weirql::connectors().iter().any(|it| it.name == "parquet" && it.is_sink));
/// ```
pub fn connectors() -> Vec<Connector> {
    let connector = |(name, options): Declaration, is_sink| {
        let option = |it: &OptionSpec| ConnectorOption { name: it.name, choices: it.choices() };
        Connector { name, is_sink, options: options.iter().map(option).collect() }
    };
    let sources = REGISTRY.source_declarations().into_iter().map(|it| connector(it, false));
    sources.chain(REGISTRY.sink_declarations().into_iter().map(|it| connector(it, true))).collect()
}

/// The declarations of all sources and sinks.
static DECLARATIONS: LazyLock<Vec<Declaration>> = LazyLock::new(|| {
    REGISTRY.source_declarations().into_iter().chain(REGISTRY.sink_declarations()).collect()
});

/// Whether some connector declares the option `key` as a secret.
pub(crate) fn is_secret_option(key: &str) -> bool {
    let mut options = DECLARATIONS.iter().flat_map(|(_, options)| options);
    options.any(|option| option.is_secret && option.matches(key))
}

/// As [`is_secret_option`], for SQL that may be wrong. If a connector has a secret that its name does
/// not give away, such as a webhook's `url`, any option that it lacks may be meant as that one.
pub(crate) fn may_be_secret_option(connector: &str, key: &str) -> bool {
    let is_secret_despite_name =
        |it: &OptionSpec| it.is_secret && !weirql_types::secret::is_secret(it.name);
    let may_be_misnamed = || {
        let own = DECLARATIONS.iter().filter(|(name, _)| name.eq_ignore_ascii_case(connector));
        let mut options = own.flat_map(|(_, options)| options);
        options.clone().any(is_secret_despite_name) && !options.any(|option| option.matches(key))
    };
    is_secret_option(key) || !connector.is_empty() && may_be_misnamed()
}

pub(crate) fn define_source(spec: SourceSpec) -> Result<Arc<dyn SourceFactory>> {
    spec.format.as_deref().map_or(Ok(()), check_is_built)?;
    REGISTRY.define_source(&spec)
}

pub(crate) fn sink_kind(name: &str) -> Result<SinkKind> {
    check_is_built(name)?;
    REGISTRY.sink_kind(name)
}

pub(crate) fn define_sink(spec: SinkSpec) -> Result<Arc<dyn SinkFactory>> {
    check_is_built(&spec.format)?;
    REGISTRY.define_sink(&spec)
}

fn check_is_built(name: &str) -> Result<()> {
    match LACKING.iter().find(|(feature, _)| *feature == name) {
        None => Ok(()),
        Some((feature, title)) => Err(Error::query(format!("this build of weirql has no {title}"))
            .with_help(format!("build it with the cargo feature `{feature}`"))),
    }
}
