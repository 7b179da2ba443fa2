//! Lets a query that restarts see its sources as they were inferred when it first ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use weirql_connectors::source::{self, SourceFactory, SourceSpec};
use weirql_plan::{Node, Plan};
use weirql_types::Result;

use crate::RunOptions;
use crate::run::{Checkpoint, Inferred};

/// Options that have no bearing on columns or dialects, in lower case.
const UNRELATED: [&str; 5] = ["follow", "idletimeout", "maxfilespertrigger", "mode", "refresh"];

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
    ) -> Result<(Arc<dyn SourceFactory>, Option<Finding>)> {
        let key = key(name, &spec);
        let stored = self.stored.get(&key).cloned();
        let factory = source::define(SourceSpec { inferred: stored.clone(), ..spec })?;
        let inferred = stored.or_else(|| factory.inferred());
        Ok((factory, inferred.map(|inferred| (key, inferred))))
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

/// It is a digest, since an option's value may be a secret.
fn key(name: &str, spec: &SourceSpec) -> String {
    let options = spec.options.pairs().map(|(key, value)| (key.to_lowercase(), value));
    let options: BTreeMap<_, _> = options.filter(|(key, _)| !UNRELATED.contains(&&**key)).collect();
    let declaration = json!([name.to_lowercase(), spec.format, spec.columns.is_some(), options]);
    weirql_checkpoint::digest(&declaration.to_string())
}
