//! Drawing on a terminal, for both query files and the REPL.

mod screen;
mod status;
pub(crate) mod text;

use std::time::Duration;

pub(crate) use screen::{Screen, Size};
pub(crate) use status::status_lines;

/// The time between two drawings of the footer. A query that ends sooner never shows one.
pub(crate) const FRAME: Duration = Duration::from_millis(100);
/// The longest wait between two looks at the keyboard, the signals and the queries.
pub(crate) const TICK: Duration = Duration::from_millis(50);
