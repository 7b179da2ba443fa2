//! The names that Kafka allows a topic.

/// What [`is_topic`] asks for, to complete "it must be ...".
pub(crate) const TOPIC_NAMES: &str =
    "a name of up to 249 letters, digits, dots, dashes and underscores";

pub(crate) fn is_topic(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !matches!(name, "" | "." | "..") && name.len() <= 249 && name.bytes().all(is_legal)
}
