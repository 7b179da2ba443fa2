//! A client for a bucket, from the `AWS_*` variables and the option `endpoint`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use url::Url;
use weirql_types::{Error, Result, lock};

/// The library tries again only for a moment. Longer outages are for the query to sit out.
const RETRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_millis(1500);
const CONNECT_TIME: Duration = Duration::from_secs(3);

/// The variables whose values no message may show.
const SECRETS: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_TOKEN",
    "AWS_SSE_CUSTOMER_KEY_BASE64",
];

/// The variables that may name the server, of which the first that is set counts.
const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

type Variables = BTreeMap<String, String>;

/// It holds secrets, so it has no `Debug`.
pub(crate) struct Client {
    pub(crate) store: AmazonS3,
    /// What messages call the server.
    pub(crate) peer: String,
    /// Whether requests need credentials, which they do not for a public bucket.
    pub(crate) signs: bool,
    secrets: Vec<String>,
}

impl Client {
    /// Clients are shared, since each has connections and credentials that take time to get.
    pub(crate) fn shared(bucket: &str, endpoint: Option<&str>) -> Result<Arc<Self>> {
        static CLIENTS: Mutex<BTreeMap<(String, Variables), Arc<Client>>> =
            Mutex::new(BTreeMap::new());
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let all = all.map(|(name, value)| (name, value.trim().to_owned()));
        let mut variables: Variables =
            all.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()).collect();
        variables.extend(endpoint.map(|given| (ENDPOINTS[0].to_owned(), given.to_owned())));
        let key = (bucket.to_owned(), variables);
        let mut clients = lock(&CLIENTS);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let client = Arc::new(Self::new(bucket, &key.1)?);
        clients.insert(key, client.clone());
        Ok(client)
    }

    fn new(bucket: &str, variables: &Variables) -> Result<Self> {
        check(variables)?;
        let endpoint = ENDPOINTS.iter().find_map(|name| variables.get(*name));
        let endpoint = endpoint.map(|text| parse_endpoint(text)).transpose()?;
        let options =
            ClientOptions::new().with_timeout_disabled().with_connect_timeout(CONNECT_TIME);
        let backoff = BackoffConfig::default();
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options)
            .with_retry(RetryConfig { backoff, max_retries: RETRIES, retry_timeout: RETRY_TIME });
        for (name, value) in variables {
            if let Ok(key) = name.to_ascii_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        if let Some(endpoint) = &endpoint {
            let is_plain = endpoint.starts_with("http:");
            builder = builder.with_config(Key::S3Endpoint, endpoint).with_allow_http(is_plain);
        }
        let region = builder.get_config_value(&Key::Region);
        let peer = match endpoint {
            Some(endpoint) => format!("the store at {endpoint}"),
            None => format!("S3 in {}", region.as_deref().unwrap_or("us-east-1")),
        };
        let is_on =
            |value: String| ["1", "true", "on", "yes", "y"].contains(&&*value.to_lowercase());
        let signs = !builder.get_config_value(&Key::SkipSignature).is_some_and(is_on);
        let secrets: Vec<_> =
            SECRETS.iter().filter_map(|name| variables.get(*name)).cloned().collect();
        let store = builder.with_bucket_name(bucket).build().map_err(|cause| {
            let cause = hide(&secrets, cause.to_string().replace("Generic S3 error: ", ""));
            Error::query(format!("the AWS_* variables cannot be used: {cause}"))
                .with_help("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are set together")
        })?;
        Ok(Self { store, peer, signs, secrets })
    }

    /// `text` without any secret, whatever the server has put in it.
    pub(crate) fn hide(&self, text: String) -> String {
        hide(&self.secrets, text)
    }
}

fn hide(secrets: &[String], text: String) -> String {
    // A very short one is a stand-in for a test, and would match within words.
    secrets.iter().filter(|it| it.len() >= 6).fold(text, |text, secret| text.replace(secret, "***"))
}

/// Refuses values that the library would panic on when it puts them in a header or an address.
fn check(variables: &Variables) -> Result<()> {
    let is_wrong = |(name, value): &(&String, &String)| match name.as_str() {
        "AWS_REGION" | "AWS_DEFAULT_REGION" => {
            !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        }
        name => SECRETS.contains(&name) && value.contains(char::is_control),
    };
    variables.iter().find(is_wrong).map_or(Ok(()), |(name, _)| {
        Err(Error::query(format!("{name} holds a character that it cannot have"))
            .with_help("set it again, with no spaces or line breaks in it"))
    })
}

/// The error leaves the text out, since it may hold a password.
fn parse_endpoint(text: &str) -> Result<String> {
    let is_bare = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment())
                == ("", None, None, None)
            && url
                .as_str()
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._:/[]".contains(&byte))
    };
    let url = Url::parse(text).ok().filter(is_bare).ok_or_else(|| {
        Error::query("the S3 endpoint is not the plain address of a server").with_help(
            "write `endpoint` or AWS_ENDPOINT_URL as in https://host:port; \
             keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
