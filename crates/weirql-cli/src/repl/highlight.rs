//! Syntax highlighting at the prompt.

use reedline::{Color, Highlighter, StyledText};

use crate::lexer::{self, TokenKind};

/// The words that are coloured and completed. Ordinary names such as `day` and `value` are left out.
pub(super) const KEYWORDS: &str = "ALL ANALYZE AND APPEND ARRAY AS ASC BETWEEN BIGINT BINARY BOOLEAN \
    BY CASE CAST CHANGES COMPLETE COPY CREATE CUBE DATE DECIMAL DELAY DESC DESCRIBE DISTINCT DOUBLE DROP \
    ELSE EMIT END EXISTS EXPLAIN FALSE FILTER FLOAT FOR FROM FUNCTIONS GROUP GROUPING HAVING ILIKE IN \
    INSERT INT INTERVAL INTO IS LATERAL LIKE LIMIT MAP NOT NULL NULLS OF OPTIONS OR ORDER OVERWRITE \
    PARTITIONED QUERIES QUERY REPLACE RLIKE ROLLUP SELECT SET SETS SHOW SINK SINKS SMALLINT STOP \
    STREAM STREAMS STRING STRUCT SUMMARIZE TABLE TABLES TEMPORARY THEN TIMESTAMP TIMESTAMP_NTZ \
    TINYINT TRUE UNION UPDATE USING VALUES VIEW WATERMARK WHEN WHERE WITH ZONE";

pub(super) struct SqlHighlighter;

impl Highlighter for SqlHighlighter {
    fn highlight(&self, line: &str, _cursor: usize) -> StyledText {
        let styled = lexer::tokens(line).map(|token| {
            let is_called = line[token.start + token.text.len()..].starts_with('(');
            let style = match token.kind {
                TokenKind::Word if KEYWORDS.split(' ').any(|word| token.is(word)) => {
                    Color::Green.bold()
                }
                TokenKind::Word if is_called => Color::Cyan.normal(),
                TokenKind::DotCommand => Color::Green.normal(),
                TokenKind::String => Color::Yellow.normal(),
                TokenKind::Number => Color::Magenta.normal(),
                TokenKind::Comment => Color::Default.dimmed(),
                TokenKind::Word | TokenKind::QuotedName | TokenKind::Space | TokenKind::Symbol => {
                    Default::default()
                }
            };
            (style, token.text.to_owned())
        });
        StyledText { buffer: styled.collect() }
    }
}
