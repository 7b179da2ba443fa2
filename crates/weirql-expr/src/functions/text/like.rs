//! Matches `LIKE` patterns such as `'%special%requests%'`, for which Arrow would compile a regular
//! expression for every batch.

use memchr::memmem::Finder;

/// A pattern of plain text with `%` in between.
pub(super) struct Segments {
    prefix: String,
    inner: Vec<Finder<'static>>,
    suffix: String,
}

impl Segments {
    /// None unless the pattern has a `%`, and neither `_` nor a backslash.
    pub(super) fn of(pattern: &str) -> Option<Self> {
        if pattern.contains(['_', '\\']) {
            return None;
        }
        let (prefix, rest) = pattern.split_once('%')?;
        let (inner, suffix) = rest.rsplit_once('%').unwrap_or(("", rest));
        let inner = inner.split('%').filter(|segment| !segment.is_empty());
        let inner = inner.map(|segment| Finder::new(segment).into_owned()).collect();
        Some(Self { prefix: prefix.into(), inner, suffix: suffix.into() })
    }

    #[inline]
    pub(super) fn matches(&self, text: &[u8]) -> bool {
        let (prefix, suffix) = (self.prefix.as_bytes(), self.suffix.as_bytes());
        let Some(end) = text.len().checked_sub(suffix.len()) else { return false };
        let Some(middle) = text.get(prefix.len()..end) else { return false };
        // Most rows differ at the first byte, which a call of `memcmp` would be slow to find.
        let agree = |(a, b): (&u8, &u8)| a == b;
        let after = |from: usize, segment: &Finder| {
            Some(from + segment.find(&middle[from..])? + segment.needle().len())
        };
        prefix.iter().zip(text).all(agree)
            && suffix.iter().zip(&text[end..]).all(agree)
            && self.inner.iter().try_fold(0, after).is_some()
    }
}
