//! Connections to workers, from the coordinator and from other workers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Request};
use tonic::transport::{Channel, ClientTlsConfig};
use tower::ServiceExt;
use url::Url;
use weirql_types::{Error, Result, lock, secret};

use super::Security;

/// A stream that nobody reads must not use up its connection's window, or it would hold up the
/// streams that its reader is waiting for.
const STREAM_WINDOW: u32 = 8 << 20;
pub(super) const CONNECTION_WINDOW: u32 = 1 << 30;
pub(super) const FRAME_BYTES: u32 = 1 << 20;
/// The most that has arrived on a stream and waits for its reader.
const RECEIVED_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Channels {
    pub(super) headers: HeaderMap,
    tls: ClientTlsConfig,
    /// A worker that answers no ping for this long is taken for dead.
    timeout: Duration,
    /// The memory for the buffers of a shuffle, of which each stream may take a part.
    buffer_bytes: usize,
    open: Arc<Mutex<HashMap<Url, Channel>>>,
}

impl Channels {
    pub(super) fn new(security: &Security, timeout: Duration, buffer_bytes: usize) -> Result<Self> {
        let (headers, tls) = (security.headers()?, security.client_tls()?.timeout(timeout));
        Ok(Self { headers, tls, timeout, buffer_bytes, open: Arc::default() })
    }

    /// What may be on its way on one stream.
    pub(super) fn stream_window(&self) -> u32 {
        (self.buffer_bytes / 8).clamp(FRAME_BYTES as usize, STREAM_WINDOW as usize) as u32
    }

    /// What may wait for the reader of one stream.
    pub(super) fn received_bytes(&self) -> usize {
        (self.buffer_bytes / 4).clamp(FRAME_BYTES as usize, RECEIVED_BYTES)
    }

    /// Makes the next call to this worker connect anew.
    pub(super) fn forget(&self, url: &Url) {
        lock(&self.open).remove(url);
    }

    fn channel(&self, url: &Url) -> Result<Channel, Box<dyn std::error::Error + Send + Sync>> {
        let mut open = lock(&self.open);
        if let Some(channel) = open.get(url) {
            return Ok(channel.clone());
        }
        let endpoint = Channel::from_shared(url.to_string())?
            .connect_timeout(self.timeout)
            .http2_keep_alive_interval(self.timeout / 5)
            .keep_alive_timeout(self.timeout)
            .initial_stream_window_size(self.stream_window())
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .tls_config(self.tls.clone())?;
        Ok(open.entry(url.clone()).or_insert(endpoint.connect_lazy()).clone())
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(
        &self,
        url: &Url,
    ) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let headers = self.headers.clone();
        let sign = move |mut request: Request<Body>| {
            request.headers_mut().extend(headers.clone());
            request
        };
        let channel = self.channel(url).map_err(DataFusionError::External)?;
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel.map_request(sign))))
    }
}

/// Refuses all but `HOST:PORT`, and a bare port for loopback.
pub fn check_address(address: &str) -> Result<()> {
    url(address).map(drop)
}

pub(super) fn url(address: &str) -> Result<Url> {
    let (host, port) = address.rsplit_once(':').unwrap_or(("127.0.0.1", address));
    let is_plain = !host.contains(['/', '@', '?', '#']) && port.parse::<u16>().is_ok();
    Url::parse(&format!("https://{host}:{port}")).ok().filter(|_| is_plain).ok_or_else(|| {
        let shown = secret::hide_in_addresses(address);
        Error::query(format!("'{shown}' is not the address of a worker"))
            .with_help("write HOST:PORT, such as 10.0.0.7:7077")
    })
}
