//! Finding a column by the name that the input gives it.

use arrow::datatypes::Fields;
use foldhash::HashMap;

/// Positions by name, ignoring case. Of names that differ only in case, the exact one wins.
#[derive(Debug, Default)]
pub(crate) struct NameIndex {
    exact: HashMap<Box<str>, usize>,
    /// The names that are not in lower case already, in lower case.
    folded: HashMap<Box<str>, usize>,
}

impl NameIndex {
    pub(crate) fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut all = Self::default();
        for (position, name) in names.into_iter().enumerate() {
            all.add(name, position);
        }
        all
    }

    pub(crate) fn of(fields: &Fields) -> Self {
        Self::new(fields.iter().map(|field| field.name().as_str()))
    }

    /// Positions have to be added in ascending order.
    pub(crate) fn add(&mut self, name: &str, position: usize) {
        self.exact.entry(name.into()).or_insert(position);
        if !is_lower_ascii(name) {
            self.folded.entry(name.to_lowercase().into()).or_insert(position);
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.find_exact(name).or_else(|| {
            if is_lower_ascii(name) {
                return self.folded.get(name).copied();
            }
            let lower = name.to_lowercase();
            self.find_exact(&lower).into_iter().chain(self.folded.get(&*lower).copied()).min()
        })
    }

    pub(crate) fn find_exact(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied()
    }
}

fn is_lower_ascii(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
}
