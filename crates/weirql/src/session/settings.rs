//! `SET`.

use sqlparser::ast::Ident;
use weirql_syntax::name_span;
use weirql_types::{Error, Options, Result, Zone};

const TIME_ZONE: [&str; 2] = ["timeZone", "spark.sql.session.timeZone"];
const RECORD_SIZE: &str = "limits.recordSize";
const WINDOWS_PER_ROW: &str = "limits.windowsPerRow";

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) planning: weirql_plan::Settings<'static>,
    pub(super) record_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        let planning = weirql_plan::Settings { zone: Zone::UTC, windows_per_row: 100_000, registry: Box::leak(Box::default()) };
        Self { planning, record_size: 16 << 20 }
    }
}

impl Settings {
    pub(super) fn set(&mut self, key: &Ident, value: &Ident) -> Result<()> {
        let mut given = Options::default();
        given.insert(&key.value, &value.value, name_span(key))?;
        given.allow_only(&[TIME_ZONE[0], TIME_ZONE[1], RECORD_SIZE, WINDOWS_PER_ROW], "SET")?;
        if let Some(zone) = TIME_ZONE.iter().find_map(|key| given.get(key)) {
            self.planning.zone = Zone::parse(zone).map_err(|e: Error| e.at(name_span(value)))?;
        }
        if let Some(size) =
            given.parse(RECORD_SIZE, "a size up to 1GB, such as '64MB'", byte_size)?
        {
            self.record_size = size;
        }
        let count = |text: &str| text.parse().ok().filter(|count| *count > 0);
        if let Some(count) = given.parse(WINDOWS_PER_ROW, "a whole number above 0", count)? {
            self.planning.windows_per_row = count;
        }
        Ok(())
    }
}

/// As in Spark, the units are powers of 1024 however they are spelled.
fn byte_size(text: &str) -> Option<usize> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits
        .parse::<usize>()
        .ok()?
        .checked_mul(1 << shift)
        .filter(|size| (1..=1 << 30).contains(size))
}
