//! The HTTP sink: a request for each row or for several, in order and at least once.

mod body;
mod client;
mod options;

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, mem};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weirql_connectors::registry::{SinkConnector, SinkKind};
use weirql_connectors::sink::{
    BatchInfo, ResumeContext, Sink, SinkFactory, SinkSpec, WriteMode, new_owner,
    publish_committable,
};
use weirql_formats::write::{Naming, renamed};
use weirql_types::{Error, QueryContext, Result, Zone};
use xxhash_rust::xxh3::xxh3_128;

use self::body::Body;
use self::client::Endpoint;
use self::options::{OPTIONS, Settings};

/// A request is sent once its body has this many bytes. It does not follow from the memory limit, so
/// that a batch which is run again makes the same requests.
const FULL_BYTES: usize = 4 << 20;

/// `USING http`.
pub const CONNECTOR: SinkConnector =
    SinkConnector { name: "http", options: || OPTIONS.to_vec(), kind: SinkKind::Factory(define) };

struct Http {
    settings: Arc<Settings>,
    zone: Zone,
}

fn define(spec: &SinkSpec) -> Result<Arc<dyn SinkFactory>> {
    let settings = Arc::new(Settings::read(&spec.options)?);
    if !spec.partitioned_by.is_empty() {
        return Err(Error::query("the http sink has no folders to partition")
            .with_help("remove PARTITIONED BY"));
    }
    Ok(Arc::new(Http { settings, zone: spec.zone }))
}

impl SinkFactory for Http {
    fn describe(&self) -> String {
        format!("http {} to {}, at least once", self.settings.method, self.settings.server())
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        self.settings.format.check(schema)
    }

    fn open(
        &self,
        schema: SchemaRef,
        _: WriteMode,
        context: &QueryContext,
    ) -> Result<Box<dyn Sink>> {
        self.check(&schema)?;
        Ok(Box::new(HttpSink {
            endpoint: Endpoint::new(self.settings.clone(), context),
            settings: self.settings.clone(),
            schema: Naming::Json.unique(&schema),
            zone: self.zone,
            body: Body::default(),
            owner: new_owner(),
            batch: 0,
            sent: HashMap::new(),
        }))
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())
    }
}

/// Sends rows as they come, and commits a batch when the server has accepted them all.
///
/// It gives no committable. One would let the driver run ahead of the disk, and requests would be
/// out before the intent of their batch is durable.
struct HttpSink {
    settings: Arc<Settings>,
    endpoint: Endpoint,
    schema: SchemaRef,
    zone: Zone,
    body: Body,
    /// What tells the checkpoint, or else the run, from all others.
    owner: String,
    batch: u64,
    /// How often each body has been sent in this batch, by half of its hash.
    sent: HashMap<u64, u64>,
}

impl HttpSink {
    fn send(&mut self) -> Result<()> {
        let body = mem::take(&mut self.body).finish(self.settings.format);
        // A batch that is run again may have its rows in another order. So the key goes by content,
        // since a number would come back on another row, which the server would then drop.
        let hash = xxh3_128(&body);
        let count = self.sent.entry(hash as u64).and_modify(|count| *count += 1).or_default();
        let key = xxh3_128(format!("{}-{}-{hash}-{count}", self.owner, self.batch).as_bytes());
        self.endpoint.send(&body, &format!("{key:032x}"))
    }
}

impl Sink for HttpSink {
    fn begin(&mut self, batch: &BatchInfo) -> Result<()> {
        (self.batch, self.body, self.sent) = (batch.id, Body::default(), HashMap::new());
        Ok(())
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let (format, most) = (self.settings.format, self.settings.rows_per_request);
        format.for_each(&renamed(rows, &self.schema)?, self.zone, |row| {
            self.body.push(format, row);
            let is_full = self.body.rows == most || self.body.size() >= FULL_BYTES;
            if is_full { self.send() } else { Ok(()) }
        })
    }

    fn commit(&mut self) -> Result<()> {
        if self.body.rows > 0 { self.send() } else { Ok(()) }
    }

    fn resume(&mut self, from: &ResumeContext) -> Result<()> {
        self.owner.clone_from(&from.owner);
        // The sink may have been one of files in the run before.
        from.committable.iter().try_for_each(|it| publish_committable(from, it))
    }

    fn is_closed(&self) -> bool {
        false
    }
}
