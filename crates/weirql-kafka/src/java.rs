//! The Java client's spellings of settings, which Spark's users bring along.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use weirql_types::{Error, Result};

/// The Java client's name, and librdkafka's.
const RENAMED: [(&str, &str); 8] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
];

const TRUST: &str = "export the certificates with `keytool -exportcert -rfc`, and name the PEM \
    file in kafka.ssl.ca.location";
const KEYS: &str = "name a PKCS12 file in kafka.ssl.keystore.location, or PEM files in \
    kafka.ssl.key.location and kafka.ssl.certificate.location";
const LOGIN: &str = "give kafka.sasl.mechanism 'PLAIN', 'SCRAM-SHA-256' or 'SCRAM-SHA-512', with \
    kafka.sasl.username and kafka.sasl.password";

/// A setting as librdkafka spells it: as none, one or several.
pub(crate) fn translate(name: &str, value: &str) -> Result<Vec<(String, String)>> {
    let refuse = |why: &str, help: &str| {
        Err(Error::query(format!("the option `kafka.{name}` {why}")).with_help(help))
    };
    let (lower, one) =
        (value.to_lowercase(), |name: &str, value: &str| Ok(vec![(name.into(), value.into())]));
    let is_java_store = lower.ends_with(".jks");
    match name {
        "sasl.jaas.config" => match login(value) {
            Some(settings) => Ok(settings),
            None => refuse(
                "must name PlainLoginModule or ScramLoginModule, with a `username` and a `password`",
                LOGIN,
            ),
        },
        "sasl.mechanism" => one(name, &value.to_uppercase()),
        "ssl.endpoint.identification.algorithm" if value.is_empty() => one(name, "none"),
        "ssl.truststore.type" if lower == "pem" => Ok(Vec::new()),
        "ssl.keystore.type" if lower == "pem" || lower == "pkcs12" => Ok(Vec::new()),
        "ssl.truststore.type" | "ssl.truststore.password" => {
            refuse("is for a Java trust store, which cannot be read", TRUST)
        }
        "ssl.truststore.location" if is_java_store || lower.ends_with(".p12") => {
            refuse("names a Java trust store, which cannot be read", TRUST)
        }
        "ssl.keystore.type" => refuse("must be 'PKCS12' or 'PEM'", KEYS),
        "ssl.keystore.location" if is_java_store => {
            refuse("names a Java key store, which cannot be read", KEYS)
        }
        _ if name.ends_with("serializer") => {
            refuse("names a Java class", "remove it; the option `format` says what values hold")
        }
        _ if name.ends_with(".class") || name.ends_with(".classes") => {
            refuse("names a Java class", "remove it; the client is librdkafka, and runs no Java")
        }
        _ => one(RENAMED.iter().find(|(java, _)| *java == name).map_or(name, |it| it.1), value),
    }
}

/// The user and password in the JAAS entry of a module that needs no more.
fn login(entry: &str) -> Option<Vec<(String, String)>> {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#;
        Regex::new(pair).expect("the pattern is valid")
    });
    let module = entry.split_whitespace().next()?;
    if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
        return None;
    }
    let setting = |pair: regex::Captures| {
        let (_, [key, value]) = pair.extract();
        let is_known = key == "username" || key == "password";
        is_known.then(|| (format!("sasl.{key}"), unescape(value)))
    };
    let settings: BTreeMap<_, _> = PAIR.captures_iter(entry).map(setting).collect::<Option<_>>()?;
    (settings.len() == 2).then(|| settings.into_iter().collect())
}

fn unescape(text: &str) -> String {
    let mut characters = text.chars();
    let next =
        || characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) });
    std::iter::from_fn(next).collect()
}

/// Refuses a login that would go unused, or that this build cannot make.
pub(crate) fn check_security(settings: &BTreeMap<String, String>) -> Result<()> {
    let protocol = settings.get("security.protocol").map(|it| it.to_lowercase());
    if !protocol.is_some_and(|protocol| protocol.starts_with("sasl")) {
        return match settings.contains_key("sasl.password") {
            true => Err(Error::query("a SASL login is given, but the protocol does not use one")
                .with_help("add kafka.security.protocol 'SASL_SSL' or 'SASL_PLAINTEXT'")),
            false => Ok(()),
        };
    }
    match settings.get("sasl.mechanism").map(String::as_str) {
        None => Err(Error::query("SASL needs the option `kafka.sasl.mechanism`")),
        Some(mechanism @ ("GSSAPI" | "OAUTHBEARER" | "AWS_MSK_IAM")) => {
            Err(Error::query(format!("the SASL mechanism {mechanism} is not supported")))
        }
        Some(_) => Ok(()),
    }
    .map_err(|error| error.with_help(LOGIN))
}
