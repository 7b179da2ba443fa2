//! The `socket` source, which reads the lines that a TCP server sends.

mod connection;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use serde_json::{Value, json};
use weirql_formats::read::{
    Decoder, Encoding, Format, Inference, Inferred, Layout, ReadContext, ReadOptions,
};
use weirql_types::outage::Outage;
use weirql_types::{Error, OptionSpec, Options, Result, lock};

use self::connection::Connection;
use super::pipe_source::PipeSource;
use super::{
    Availability, Backlog, Scan, Source, SourceConnector, SourceFactory, SourceSpec, Split,
};

pub(crate) const CONNECTOR: SourceConnector = SourceConnector {
    name: "socket",
    options: || {
        let formats = FORMAT.choices().iter().filter_map(|name| Format::named(name));
        OPTIONS.iter().copied().chain(formats.flat_map(Format::read_options)).collect()
    },
    define,
};

const OPTIONS: &[OptionSpec] = &[
    OptionSpec::text("host", "the server. The name is looked up again for each connection")
        .required(),
    OptionSpec::integer("port", "its port").required(),
    FORMAT,
    super::IDLE_TIMEOUT,
];
const FORMAT: OptionSpec = OptionSpec::choice(
    "format",
    &["text", "json", "csv"],
    "`text` has the column `value`, or the groups of a `pattern`. `json` and `csv` have their own \
     columns",
)
.with_default("text");

/// Columns are inferred from at most this much text, which has to come within this time.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Socket {
    server: Arc<Server>,
    layout: Layout,
    inferred: Option<Value>,
}

#[derive(Debug)]
struct Server {
    address: String,
    encoding: Option<&'static Encoding>,
    /// The connection of the queries that are being planned. It is theirs once one of them starts.
    next: Mutex<Option<Arc<Connection>>>,
}

fn define(spec: &SourceSpec) -> Result<Arc<dyn SourceFactory>> {
    let options = &spec.options;
    let format = Format::named(options.choice(&FORMAT)?).expect("each choice is a format");
    let known = [OPTIONS, &ReadOptions::declared(format, options)].concat();
    options.check(&known, &format!("the socket source of {format}"))?;
    let read = ReadOptions::from_checked(format, options, spec.zone, spec.record_size)?
        .with_memory_limit(spec.context.memory_limit());
    if spec.is_table {
        return Err(Error::query("a socket never ends, so it cannot be a table")
            .with_help("use CREATE STREAM"));
    }
    let (address, encoding) = (address(options)?, ReadOptions::encoding(options)?);
    let server = Arc::new(Server { address, encoding, next: Mutex::default() });
    let has_fixed_columns = read.is_whole_lines();
    let layout = match (&spec.columns, &spec.inferred) {
        (Some(columns), _) => Layout::declared(read, columns.clone())?,
        _ if options.flag("inferSchema")? == Some(false) => {
            return Err(Error::query("`inferSchema` is 'false', but no columns are declared")
                .with_help("declare the columns, or leave it out")
                .at(options.span("inferSchema")));
        }
        (None, Some(earlier)) => super::from_checkpoint::<Inferred>(earlier)?.into_layout(read)?,
        (None, None) => server.infer(read)?,
    };
    let inferred = Inferred::of(&layout)?.filter(|_| !has_fixed_columns).map(|it| json!(it));
    Ok(Arc::new(Socket { server, layout, inferred }))
}

fn address(options: &Options) -> Result<String> {
    let host = options.parse("host", "a name or an IP address, without the port", |host| {
        let bare = host.trim_start_matches('[').trim_end_matches(']');
        if bare.parse::<std::net::Ipv6Addr>().is_ok() {
            return Some(format!("[{bare}]"));
        }
        let is_in_name = |c: char| c.is_alphanumeric() || "-._".contains(c);
        (!host.is_empty() && host.chars().all(is_in_name)).then(|| host.to_owned())
    })?;
    let port = options.parse("port", "a number from 1 to 65535", |port| {
        port.parse::<std::num::NonZeroU16>().ok()
    })?;
    host.zip(port).map(|(host, port)| format!("{host}:{port}")).ok_or_else(|| {
        Error::query("the socket source needs the options `host` and `port`")
            .with_help("add OPTIONS (host 'localhost', port '9999')")
    })
}

impl Server {
    fn next(&self) -> MutexGuard<'_, Option<Arc<Connection>>> {
        lock(&self.next)
    }

    fn connection(&self) -> Arc<Connection> {
        let new = || Arc::new(Connection::new(&self.address, self.encoding));
        self.next().get_or_insert_with(new).clone()
    }

    /// The queries still get the rows that it looks at.
    fn infer(&self, read: ReadOptions) -> Result<Layout> {
        let (is_whole_lines, lines) = (read.is_whole_lines(), read.lines_to_infer());
        let mut inference = Inference::new(read)?;
        if !is_whole_lines {
            let connection = self.connection();
            connection.open()?;
            let (text, _) = connection.pipe.peek_within(SAMPLE_BYTES, lines, SAMPLE_TIME)?;
            inference.add_text(&self.address, &text, text.ends_with(b"\n"))?;
        }
        inference.finish().ok_or_else(|| {
            let (address, seconds) = (&self.address, SAMPLE_TIME.as_secs());
            Error::query(format!(
                "{address} sent no well-formed rows to infer columns from, within {seconds} s"
            ))
            .with_help(
                "declare them, as in CREATE STREAM events (ts TIMESTAMP, n BIGINT) USING ...",
            )
        })
    }
}

impl SourceFactory for Socket {
    fn schema(&self) -> SchemaRef {
        self.layout.schema().clone()
    }

    fn ends(&self) -> bool {
        false
    }

    fn reads_stdin(&self) -> bool {
        false
    }

    fn format_name(&self) -> String {
        "socket".to_owned()
    }

    fn describe(&self) -> String {
        format!("socket {} as {}", self.server.address, self.layout.format())
    }

    fn inferred(&self) -> Option<Value> {
        self.inferred.clone()
    }

    fn open(&self, scan: Scan) -> Result<Box<dyn Source>> {
        let read_context = ReadContext {
            has_one_input: true,
            keeps_rejects: scan.keep_rejects,
            is_pipe: true,
            ..ReadContext::default()
        };
        let decoder = Decoder::new(self.layout.clone(), scan.columns, read_context)?;
        let connection = self.server.connection();
        Ok(Box::new(SocketSource {
            text: PipeSource::new(&connection.pipe, decoder, &scan.context)?,
            outage: Outage::new(&scan.context, format!("the server at {}", self.server.address)),
            server: self.server.clone(),
            connection,
            available_now: scan.available_now,
            warnings: Vec::new(),
            has_warned_of_blocking: false,
        }))
    }
}

struct SocketSource {
    text: PipeSource,
    outage: Outage,
    server: Arc<Server>,
    connection: Arc<Connection>,
    available_now: bool,
    warnings: Vec<String>,
    has_warned_of_blocking: bool,
}

impl SocketSource {
    /// Reports lost and restored connections, and warns if another query blocks this one.
    fn report_connection_changes(&mut self) -> Result<()> {
        let address = &self.server.address;
        for change in self.text.connection_changes.drain(..) {
            match change {
                Some(fault) if self.available_now => {
                    self.warnings.push(format!("the server at {address}: {}", fault.message()));
                }
                Some(fault) => self.outage.failed(fault)?,
                None => self.outage.succeeded(),
            }
        }
        if self.outage.is_ongoing() && self.outage.pause().is_zero() {
            self.connection.last_fault().map_or(Ok(()), |fault| self.outage.failed(fault))?;
        }
        if !self.has_warned_of_blocking && self.text.subscription.is_blocked_by_unstarted_reader() {
            self.has_warned_of_blocking = true;
            self.warnings.push(format!(
                "{address} is paused until another query that reads it has started; if that \
                 one waits for this one to end, have both INSERT INTO sinks"
            ));
        }
        Ok(())
    }
}

impl Source for SocketSource {
    fn start(&mut self) -> Result<()> {
        self.server.next().take_if(|next| Arc::ptr_eq(next, &self.connection));
        self.connection.start(self.available_now)
    }

    fn begin_batch(&mut self, now_micros: i64) -> Result<Availability> {
        let availability = self.text.begin_batch(now_micros)?;
        self.report_connection_changes()?;
        Ok(if availability == Availability::Ended { Availability::CaughtUp } else { availability })
    }

    fn next_split(&mut self) -> Result<Option<Box<dyn Split>>> {
        self.text.next_split()
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.warnings.drain(..).chain(self.text.take_warnings()).collect()
    }

    fn has_unread(&self) -> bool {
        self.text.has_unread() || self.text.untaken_bytes() > 0
    }

    fn can_wait(&self) -> bool {
        self.text.can_wait()
    }

    fn backlog(&self) -> Backlog {
        self.text.backlog()
    }
}
