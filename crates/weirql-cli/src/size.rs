//! Sizes in bytes, as flags give them.

pub(crate) fn parse(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "write a size such as 512MB")
}
