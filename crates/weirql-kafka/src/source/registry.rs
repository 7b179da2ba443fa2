//! Gets schemas by their ids from a registry with Confluent's interface.

use std::collections::{HashMap, HashSet};
use std::error::Error as _;
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;
use weirql_types::outage::{self, Fault};
use weirql_types::{Error, Options, Result, lock};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A new schema takes a moment to reach each of a registry's servers. It is asked for again at
/// this pace, until its records have waited this long.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(1);
/// Values that are not Avro can spell any number of ids, so the answers are forgotten at this many.
const MOST_KEPT: usize = 10_000;
/// Schemas refer to others no deeper than this.
const MOST_NESTED: usize = 32;

pub(super) struct Registry {
    url: Url,
    login: Option<(String, Option<String>)>,
    /// It is held while the registry is asked, so that many pieces ask once.
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    client: Option<Client>,
    /// Each answer, and when it was asked for.
    schemas: HashMap<u32, (Found, Instant)>,
}

/// A schema, or what the registry lacks of it.
type Found = Result<Value, Lack>;

#[derive(Clone)]
pub(super) enum Lack {
    Schema,
    Reference { subject: String, version: i64 },
}

/// The registry's answer about a schema.
#[derive(Deserialize)]
struct Entry {
    schema: String,
    #[serde(default)]
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Registry {
    pub(super) fn read(options: &Options) -> Result<Option<Self>> {
        let [url, user, password] = ["Url", "User", "Password"]
            .map(|part| options.get(&format!("schemaRegistry{part}")).map(str::to_owned));
        if url.is_none() && user.is_some() || user.is_none() && password.is_some() {
            let lacking = if url.is_none() { "schemaRegistryUrl" } else { "schemaRegistryUser" };
            return Err(Error::query(format!("the registry's login needs the option `{lacking}`"))
                .with_help("add it, or remove the login"));
        }
        let Some(url) = url else { return Ok(None) };
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                // A slash in a password makes a path of the rest of the login.
                && !url.path().contains('@')
                && url.fragment().is_none()
        };
        // The value is not repeated, since it may hold a password.
        let url = Url::parse(&url).ok().filter(is_plain).ok_or_else(|| {
            Error::query("the option `schemaRegistryUrl` must be like 'http://localhost:8081'")
                .with_help("give a login in schemaRegistryUser and schemaRegistryPassword")
                .at(options.span("schemaRegistryUrl"))
        })?;
        Ok(Some(Self { url, login: user.map(|user| (user, password)), known: Mutex::default() }))
    }

    /// Checks that it answers as a registry does, and accepts the login.
    pub(super) fn check(&self) -> Result<()> {
        let mut known = lock(&self.known);
        self.entry(&mut known, &["schemas", "ids", &i32::MAX.to_string()]).map(drop)
    }

    /// The schema with this id, with those that it refers to written out, for records that were
    /// `fetched` then. An answer from before that cannot show that their schema is lacking.
    pub(super) fn schema(&self, id: u32, fetched: Instant) -> Result<Found> {
        let mut known = lock(&self.known);
        let is_new = match known.schemas.get(&id) {
            Some((found, asked)) if found.is_ok() || *asked > fetched => return Ok(found.clone()),
            earlier => earlier.is_none(),
        };
        let (found, asked) = loop {
            let (asked, found) = (Instant::now(), self.look_up(&mut known, id)?);
            if found.is_ok() || !is_new || asked >= fetched + PATIENCE {
                break (found, asked);
            }
            std::thread::sleep(RETRY_PAUSE);
        };
        if known.schemas.len() == MOST_KEPT {
            known.schemas.clear();
        }
        known.schemas.insert(id, (found.clone(), asked));
        Ok(found)
    }

    fn look_up(&self, known: &mut Known, id: u32) -> Result<Found> {
        let entry = match i32::try_from(id) {
            Ok(id) => self.entry(known, &["schemas", "ids", &id.to_string()])?,
            Err(_) => None,
        };
        let Some(entry) = entry else { return Ok(Err(Lack::Schema)) };
        let mut named = HashMap::new();
        Ok(self.parse(known, entry, &mut named, 0)?.map(|mut schema| {
            write_out(&mut schema, "", &named, &mut HashSet::new());
            schema
        }))
    }

    /// Parses an entry, and adds all that it refers to to the `named` schemas.
    fn parse(
        &self,
        known: &mut Known,
        entry: Entry,
        named: &mut HashMap<String, Value>,
        depth: usize,
    ) -> Result<Found> {
        for Reference { name, subject, version } in entry.references.into_iter().flatten() {
            if depth >= MOST_NESTED || named.contains_key(&name) {
                continue;
            }
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let Some(entry) = self.entry(known, &path)? else {
                return Ok(Err(Lack::Reference { subject, version }));
            };
            named.insert(name.clone(), Value::Null);
            match self.parse(known, entry, named, depth + 1)? {
                Ok(schema) => named.insert(name, schema),
                lack => return Ok(lack),
            };
        }
        // What is not JSON, such as Protobuf, is refused with all else that is not Avro.
        Ok(Ok(serde_json::from_str(&entry.schema).unwrap_or_default()))
    }

    fn entry(&self, known: &mut Known, path: &[&str]) -> Result<Option<Entry>> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
        // The client must not wait on a thread that belongs to the embedding program's runtime.
        outage::persist(&format!("{self:?}"), || {
            let asked = std::thread::scope(|scope| scope.spawn(|| self.get(known, &url)).join());
            asked.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn get(&self, known: &mut Known, url: &Url) -> Result<Option<Entry>, Fault> {
        let failure = |cause: &dyn fmt::Display, help: &str| {
            Fault::Passing(Error::io(format!("cannot ask {self:?}"), cause).with_help(help))
        };
        let unreachable = |error: reqwest::Error| {
            let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
            failure(&root.unwrap_or(&error), "check schemaRegistryUrl, and that the registry runs")
        };
        let client = match &mut known.client {
            Some(client) => client,
            none => none.insert(Client::builder().timeout(TIMEOUT).build().map_err(unreachable)?),
        };
        let mut request = client.get(url.clone());
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, password.as_ref());
        }
        let response = request.send().map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().map_err(unreachable)?);
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Any server says 404 to a wrong path. Only a registry has its own codes, such as 40403.
        let is_absent = body["error_code"].as_i64().is_some_and(|code| code / 100 == 404);
        match (status, Entry::deserialize(body)) {
            (StatusCode::OK, Ok(entry)) => Ok(Some(entry)),
            (StatusCode::NOT_FOUND, _) if is_absent => Ok(None),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                Err(failure(&status, "check schemaRegistryUser and schemaRegistryPassword"))
            }
            _ if status.is_server_error() => Err(failure(&status, "see the registry's log")),
            _ => Err(failure(
                &format!("it does not answer as a registry does ({status})"),
                "check schemaRegistryUrl",
            )),
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the schema registry at {}", self.url.as_str().trim_end_matches('/'))
    }
}

/// It completes "has the schema id 1, ...".
impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Reference { subject, version } = self {
            write!(f, "whose schema refers to version {version} of the subject `{subject}`, ")?;
        }
        f.write_str("which the registry lacks")
    }
}

/// Puts each of the `named` schemas in the place of the first use of its name.
fn write_out(
    schema: &mut Value,
    namespace: &str,
    named: &HashMap<String, Value>,
    written: &mut HashSet<String>,
) {
    match schema {
        Value::String(name) => {
            let full = [format!("{namespace}.{name}"), name.clone()];
            if let Some((name, own)) = full.iter().find_map(|name| named.get_key_value(name))
                && written.insert(name.clone())
            {
                *schema = own.clone();
                write_out(schema, "", named, written);
            }
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| write_out(item, namespace, named, written));
        }
        Value::Object(members) => {
            let text = |key: &str| members.get(key).and_then(Value::as_str);
            let of_name = text("name").and_then(|name| Some(name.rsplit_once('.')?.0));
            let namespace = of_name.or(text("namespace")).unwrap_or(namespace).to_owned();
            for key in ["type", "fields", "items", "values"] {
                let parts = members.get_mut(key).into_iter();
                parts.for_each(|part| write_out(part, &namespace, named, written));
            }
        }
        _ => {}
    }
}
