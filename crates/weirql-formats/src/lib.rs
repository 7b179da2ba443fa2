//! Bytes to Arrow batches and back.

pub mod read;
pub mod write;

/// Whether a character is a control, or one of the marks that break a line or reverse it.
fn upsets_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
