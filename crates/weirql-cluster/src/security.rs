//! Who may call a worker: the token, the version, and TLS.

use std::path::{Path, PathBuf};

use subtle::ConstantTimeEq;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use tonic::{Request, Status};
use weirql_types::{Error, Result};

const TOKEN: &str = "authorization";
const VERSION: &str = "weirql-version";

/// What all the processes of a cluster must agree on.
#[derive(Clone, Default)]
pub struct Security {
    /// Callers of any other are refused.
    pub version: String,
    /// The shared secret.
    pub token: Option<String>,
    /// The PEM file of the authority that has signed the workers' certificates. It turns TLS on.
    pub authority: Option<PathBuf>,
    /// A worker's own certificate and key, as PEM files.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Security {
    /// What goes with every call.
    pub(crate) fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        let version = HeaderValue::from_str(&self.version).expect("a version is plain text");
        headers.insert(HeaderName::from_static(VERSION), version);
        if let Some(token) = &self.token {
            let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
            let value = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| is_plain);
            let mut value = value.ok_or_else(|| {
                Error::query("the token is empty, or has spaces or characters outside ASCII")
                    .with_help("make one with: openssl rand -hex 32")
            })?;
            value.set_sensitive(true);
            headers.insert(HeaderName::from_static(TOKEN), value);
        }
        Ok(headers)
    }

    /// Refuses a call that lacks the token, or comes from another version.
    pub(crate) fn guard(
        &self,
    ) -> Result<impl Fn(Request<()>) -> Result<Request<()>, Status> + Clone + use<>> {
        let (token, version) = (self.headers()?.remove(TOKEN), self.version.clone());
        Ok(move |request: Request<()>| {
            let given = |name| request.metadata().get(name).map_or(&[][..], |it| it.as_bytes());
            if token.as_ref().is_some_and(|token| token.as_bytes().ct_ne(given(TOKEN)).into()) {
                let fault = if given(TOKEN).is_empty() { "missing" } else { "wrong" };
                return Err(Status::unauthenticated(format!("the token is {fault}")));
            }
            if given(VERSION) != version.as_bytes() {
                let caller = given(VERSION).escape_ascii();
                let fault = format!("it runs weirql {version}, and this is {caller}");
                return Err(Status::failed_precondition(fault));
            }
            Ok(request)
        })
    }

    pub(crate) fn client_tls(&self) -> Result<Option<ClientTlsConfig>> {
        let Some(authority) = &self.authority else { return Ok(None) };
        let authority = Certificate::from_pem(read(authority, "CERTIFICATE")?);
        Ok(Some(ClientTlsConfig::new().ca_certificate(authority)))
    }

    pub(crate) fn server_tls(&self) -> Result<Option<ServerTlsConfig>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        let identity =
            Identity::from_pem(read(certificate, "CERTIFICATE")?, read(key, "PRIVATE KEY")?);
        Ok(Some(ServerTlsConfig::new().identity(identity)))
    }
}

/// A PEM file that has a section of this kind.
fn read(path: &Path, kind: &str) -> Result<Vec<u8>> {
    let fail = |cause: String| {
        Error::query(format!("cannot read {}: {cause}", path.display()))
            .with_help(format!("give a PEM file with a {kind} section"))
    };
    let pem = std::fs::read(path).map_err(|cause| fail(cause.to_string()))?;
    match String::from_utf8_lossy(&pem).contains(&format!("{kind}-----")) {
        true => Ok(pem),
        false => Err(fail(format!("it holds no {}", kind.to_lowercase()))),
    }
}
