//! Lets a query that restarts see its sources as they were inferred when it first ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use weirql_connectors::source::SourceSpec;
use weirql_plan::{Node, Plan};
use weirql_types::{Result, secret};

use crate::RunOptions;
use crate::connect::define_source;
use crate::dataflow::NamedSource;
use crate::run::{Checkpoint, Inferred};

/// Options that have no bearing on columns or dialects, in lower case.
const UNRELATED: [&str; 6] =
    ["endpoint", "follow", "idletimeout", "maxfilespertrigger", "mode", "refresh"];

/// A declaration's key, and what was inferred for it.
pub(super) type Finding = (String, Value);

#[derive(Clone, Debug, Default)]
pub(super) struct Inference {
    /// What the checkpoint of the script that is being planned has.
    stored: Arc<Inferred>,
    /// By source id.
    pub(super) findings: BTreeMap<usize, Finding>,
}

impl Inference {
    pub(super) fn recall(&mut self, options: &RunOptions) {
        self.stored = Arc::new(Checkpoint::inferred(options));
    }

    /// Defines the source of this name or path, with what is stored for it if anything is.
    pub(super) fn define(
        &self,
        name: &str,
        spec: SourceSpec,
    ) -> Result<(NamedSource, Option<Finding>)> {
        let key = key(name, &spec);
        let spec = SourceSpec { inferred: self.stored.get(&key).cloned(), ..spec };
        let factory = define_source(spec.clone())?;
        let inferred = spec.inferred.clone().or_else(|| factory.inferred());
        let spec = Some(Arc::new(SourceSpec { inferred: inferred.clone(), ..spec }));
        Ok((NamedSource { spec, ..NamedSource::new(name, factory) }, inferred.map(|it| (key, it))))
    }

    /// What a checkpoint must keep for the sources of this plan.
    pub(super) fn of(&self, plan: &Plan) -> Inferred {
        let mut inferred: Inferred = plan.inputs.iter().flat_map(|input| self.of(input)).collect();
        if let Node::Scan { source, .. } = &plan.node {
            inferred.extend(self.findings.get(&source.id).cloned());
        }
        inferred
    }
}

/// Secrets have no part in it: a digest lets them be guessed, and they change with no effect on columns.
fn key(name: &str, spec: &SourceSpec) -> String {
    let options = spec.options.pairs().filter(|(key, _)| !secret::is_secret(key));
    let options = options.map(|(key, value)| (key.to_lowercase(), secret::hide_in_urls(value)));
    let options: BTreeMap<_, _> = options.filter(|(key, _)| !UNRELATED.contains(&&**key)).collect();
    let declaration = json!([name.to_lowercase(), spec.format, spec.columns.is_some(), options]);
    weirql_checkpoint::digest(&declaration.to_string())
}

#[cfg(test)]
mod tests {
    use weirql_types::{Options, Zone};

    use super::*;

    fn key_of(pairs: &[(&str, &str)]) -> String {
        let mut options = Options::default();
        pairs.iter().for_each(|(key, value)| options.insert(key, value, None).unwrap());
        let (format, columns, base_dir, inferred) = Default::default();
        let (zone, is_table, record_size) = (Zone::UTC, false, 1);
        key(
            "s",
            &SourceSpec {
                format,
                columns,
                options,
                base_dir,
                zone,
                is_table,
                record_size,
                inferred,
            },
        )
    }

    #[test]
    fn a_key_does_not_depend_on_secrets() {
        let stored = weirql_checkpoint::digest(r#"["s",null,false,{"path":"in"}]"#);
        assert_eq!(key_of(&[("path", "in")]), stored);
        assert_eq!(key_of(&[("path", "in"), ("sasl.password", "new")]), stored);
        assert_eq!(key_of(&[("url", "a://u:old@h")]), key_of(&[("url", "a://u:new@h")]));
    }
}
