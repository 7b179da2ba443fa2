//! Answers `/metrics` and `/healthz`, on a thread of its own.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Metrics;

/// A client has this long to ask and to take its answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// One more client puts the oldest out, so idle ones cannot use up the queries' file descriptors.
const MOST_CLIENTS: usize = 64;
/// The wait after a client could not be accepted.
const PAUSE: Duration = Duration::from_millis(100);

const PLAIN: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Site {
    metrics: Metrics,
    registry: Registry,
}

/// Serves `metrics` for as long as the process lives, and gives the address that it has taken.
pub(crate) fn serve(metrics: &Metrics, address: SocketAddr) -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind(address))?;
    let address = listener.local_addr()?;
    let mut registry = Registry::with_prefix("weirql");
    registry.register_collector(Box::new(metrics.clone()));
    let site = Arc::new(Site { metrics: metrics.clone(), registry });
    let run = move || runtime.block_on(accept(listener, site));
    std::thread::Builder::new().name("metrics".into()).spawn(run)?;
    Ok(address)
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MOST_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
            _ = oldest.await;
        }
        let site = site.clone();
        let service = service_fn(move |request| ready(Ok::<_, Infallible>(site.answer(&request))));
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        clients.push_back(tokio::spawn(timeout(PATIENCE, exchange)));
    }
}

impl Site {
    fn answer(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, kind, body) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "use GET\n".to_owned())
            }
            "/metrics" => self.scrape(request),
            "/healthz" => match self.metrics.health() {
                (true, text) => (StatusCode::OK, PLAIN, text),
                (false, text) => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, text),
            },
            _ => (StatusCode::NOT_FOUND, PLAIN, "there are /metrics and /healthz\n".to_owned()),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }

    fn scrape(&self, request: &Request<Incoming>) -> (StatusCode, &'static str, String) {
        let accepted = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok());
        let mut page = String::new();
        let (kind, written) = match accepted.is_some_and(|it| it.contains("openmetrics-text")) {
            true => (OPEN_METRICS, text::encode(&mut page, &self.registry)),
            false => (PROMETHEUS, prometheus_text::encode(&mut page, &self.registry)),
        };
        match written {
            Ok(()) => (StatusCode::OK, kind, page),
            Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, PLAIN, format!("{cause}\n")),
        }
    }
}
