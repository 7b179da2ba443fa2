//! What is said of a query that has stopped.

use weirql::Status;

/// What became of its rows and, on a second line, how the late ones could have been kept.
pub(crate) fn summary(status: &Status) -> String {
    match status.late_hint() {
        Some(hint) => format!("{status}\nhelp: {hint}"),
        None => status.to_string(),
    }
}
