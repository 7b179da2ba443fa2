//! The called side: listens, and gives each call to the worker's sessions.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use weirql_types::{Error, Result};

use super::channels::{CONNECTION_WINDOW, Channels, FRAME_BYTES};
use super::node::Codec;
use super::sessions::{Host, Sessions};
use super::{Runtime, Security, root_message};

/// The sessions of a coordinator that answers no ping for this long are closed. It is generous,
/// since it only frees memory: it is the coordinator that decides who is dead.
const PEER_TIMEOUT: Duration = Duration::from_secs(60);

/// A listening worker. Dropping it ends all its sessions.
pub struct Server {
    address: SocketAddr,
    _runtime: Runtime,
}

impl Server {
    /// Listens at `HOST:PORT`, or at a bare port on loopback.
    pub(crate) fn start(
        listen: &str,
        security: &Security,
        threads: usize,
        buffer_bytes: usize,
        host: impl Host,
    ) -> Result<Self> {
        let listener = bind(listen)?;
        let cannot = |cause| Error::io(format_args!("cannot listen on {listen}"), cause);
        let address = listener.local_addr().map_err(cannot)?;
        let runtime = Runtime::new(threads.div_ceil(4))?;
        let _inside = runtime.handle().enter();
        listener.set_nonblocking(true).map_err(cannot)?;
        let listener = tokio::net::TcpListener::from_std(listener).map_err(cannot)?;

        let sessions = Arc::new(Sessions::new(host));
        let channels = Channels::new(security, PEER_TIMEOUT, buffer_bytes)?;
        let stream_window = channels.stream_window();
        let worker = Worker::from_session_builder(move |mut query: WorkerQueryContext| {
            let config = (query.builder.config().take().unwrap_or_default())
                .with_extension(sessions.clone())
                .with_distributed_channel_resolver(channels.clone())
                .with_distributed_user_codec(Codec)
                .with_distributed_worker_connection_buffer_budget_bytes(channels.received_bytes());
            // Our plans call none of the functions and formats that `query.builder` would register.
            let builder = config.map(|config| SessionStateBuilder::new().with_config(config));
            let shared = query.builder.runtime_env().take().unwrap_or_default();
            std::future::ready(builder.map(|builder| builder.with_runtime_env(shared).build()))
        });
        let mut server = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PEER_TIMEOUT / 5))
            .http2_keepalive_timeout(Some(PEER_TIMEOUT))
            .initial_stream_window_size(stream_window)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .tls_config(security.server_tls()?.timeout(PEER_TIMEOUT))
            .map_err(|cause| {
                Error::query(format!(
                    "cannot use the certificate and key: {}",
                    root_message(&cause)
                ))
                .with_help("give a certificate and the key that it was made for")
            })?;
        let service = InterceptedService::new(worker.into_worker_server(), security.guard()?);
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        runtime.handle().spawn(server.add_service(service).serve_with_incoming(incoming));
        Ok(Self { address, _runtime: runtime })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn bind(listen: &str) -> Result<TcpListener> {
    let found = match listen.parse::<u16>() {
        Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
        Err(_) => listen.to_socket_addrs(),
    };
    let found: Vec<_> = found.map(Vec::from_iter).map_err(|cause| {
        Error::query(format!("cannot listen on '{listen}': {cause}"))
            .with_help("write HOST:PORT, or only a port for loopback")
    })?;
    TcpListener::bind(&found[..]).map_err(|cause| {
        Error::io(format_args!("cannot listen on {listen}"), cause)
            .with_help("choose a free port, on an address of this machine")
    })
}
