//! The named things of a session. They share one namespace, which ignores case.

use std::collections::BTreeMap;
use std::sync::Arc;

use sqlparser::ast::Ident;
use weirql_connectors::sink::SinkFactory;
use weirql_plan::Plan;
use weirql_syntax::{ObjectKind, name_span};
use weirql_types::{Error, Result, nearest};

#[derive(Clone, Debug, Default)]
pub(super) struct Names(BTreeMap<String, Entry>);

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) kind: ObjectKind,
    pub(super) description: String,
    pub(super) object: Object,
}

#[derive(Clone, Debug)]
pub(super) enum Object {
    Relation(Plan),
    /// None is the console.
    Sink(Option<Arc<dyn SinkFactory>>),
}

impl Names {
    pub(super) fn add(
        &mut self,
        name: &Ident,
        kind: ObjectKind,
        replace: bool,
        description: String,
        object: Object,
    ) -> Result<()> {
        let key = name.value.to_lowercase();
        if let Some(old) = self.0.get(&key).filter(|old| !replace || old.kind != kind) {
            let help = match old.kind == kind {
                true => "write CREATE OR REPLACE, or choose another name",
                false => "choose another name",
            };
            return Err(Error::query(format!("there is already a {} `{}`", old.kind, old.name))
                .with_help(help)
                .at(name_span(name)));
        }
        self.0.insert(key, Entry { name: name.value.clone(), kind, description, object });
        Ok(())
    }

    pub(super) fn remove(&mut self, kind: ObjectKind, name: &Ident, if_exists: bool) -> Result<()> {
        let key = name.value.to_lowercase();
        if if_exists && !self.0.contains_key(&key) {
            return Ok(());
        }
        self.get(name, &[kind])?;
        self.0.remove(&key);
        Ok(())
    }

    pub(super) fn of_kind(&self, kind: ObjectKind) -> impl Iterator<Item = &Entry> {
        self.0.values().filter(move |entry| entry.kind == kind)
    }

    pub(super) fn relation(&self, name: &Ident) -> Result<Plan> {
        match &self.get(name, &[ObjectKind::Stream, ObjectKind::Table, ObjectKind::View])?.object {
            Object::Relation(plan) => Ok(plan.clone()),
            Object::Sink(_) => Err(Error::internal("a sink was filed as a relation")),
        }
    }

    /// The sink's name as declared, and the sink.
    pub(super) fn sink(&self, name: &Ident) -> Result<(String, Option<Arc<dyn SinkFactory>>)> {
        let entry = self.get(name, &[ObjectKind::Sink])?;
        match &entry.object {
            Object::Sink(sink) => Ok((entry.name.clone(), sink.clone())),
            Object::Relation(_) => Err(Error::internal("a relation was filed as a sink")),
        }
    }

    fn get(&self, name: &Ident, kinds: &[ObjectKind]) -> Result<&Entry> {
        let (wanted, spelled) = (kinds[0], &name.value);
        let message = match self.0.get(&spelled.to_lowercase()) {
            Some(entry) if kinds.contains(&entry.kind) => return Ok(entry),
            Some(entry) => format!("`{spelled}` is a {}, not a {wanted}", entry.kind),
            None => format!("there is no {wanted} `{spelled}`"),
        };
        let known = kinds.iter().flat_map(|kind| self.of_kind(*kind));
        let help = match nearest(spelled, known.map(|entry| entry.name.as_str())) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("CREATE {} declares one", wanted.to_string().to_uppercase()),
        };
        Err(Error::query(message).with_help(help).at(name_span(name)))
    }
}
