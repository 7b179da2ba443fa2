//! Finding the columns of CSV.

use weirql_types::Result;

use super::header_guess;
use super::sniffer::{SniffedHead, refuse_json};
use super::tokenizer::{Dialect, Quoting, RecordEnd, Records};
use super::totals::TotalsDetector;
use crate::read::ReadOptions;
use crate::read::inference::column_limit::check_columns;
use crate::read::inference::evidence::FormatEvidence;
use crate::read::inference::field_profiles::FieldProfiles;
use crate::read::inference::infer::Dialects;
use crate::read::inference::observed_type::ColumnProfile;
use crate::read::schema::name_index::NameIndex;
use crate::read::text::lines;
use crate::read::values::field;
use crate::read::values::rules::ParseRules;

/// The columns of one input, before they have types.
pub(crate) struct UntypedColumns {
    dialect: Dialect,
    /// One for each field of the header, even the empty ones at its end.
    names: Vec<String>,
    /// How many of them a row cannot lack. The rest are columns only if a row fills them.
    least_width: usize,
    /// The header's line, without its line break.
    header: Option<Vec<u8>>,
    totals: TotalsDetector,
}

impl UntypedColumns {
    /// Detects the dialect and header of `input` from the `text` it starts with, unless that is
    /// blank.
    ///
    /// Also returns the evidence in its first rows, and the number of bytes before them.
    pub(crate) fn detect(
        input: &str,
        text: &[u8],
        options: &ReadOptions,
        dialects: &mut Dialects,
    ) -> Result<Option<(Self, FormatEvidence, usize)>> {
        refuse_json(input, text)?;
        let Some(head) = SniffedHead::detect(text, options, None) else { return Ok(None) };
        check_columns(head.named_width(), options)?;
        let last = format!("_c{}", head.header.as_ref().map_or(1, Vec::len) - 1);
        let names = head.names(input, text, &NameIndex::new([last.as_str()]))?;
        let mut evidence = FormatEvidence::default();
        for index in 0..names.len() {
            let mut profile = ColumnProfile::default();
            let values = head.rows.iter().filter_map(|row| row.get(index));
            values.for_each(|value| field::observe(value, &options.rules, &mut profile));
            evidence.add(profile.evidence());
        }

        match header_guess::warning(input, text, &head, options, None) {
            Some(_) if head.header.is_none() => {
                return Err(header_guess::refusal(input, text, &head));
            }
            ambiguity => dialects.add_first_row(&names, ambiguity, head.header.is_some()),
        }
        dialects.has_rows |= !text[head.len..].trim_ascii().is_empty();
        dialects.separators.insert(head.dialect.separator.clone());
        let separator = String::from_utf8_lossy(&head.dialect.separator).into_owned();
        let above = lines::count_breaks(&text[..head.first.start]);
        // No option says that a space may follow the separator.
        let is_expressible = !head.dialect.is_padded;
        dialects.note("header", Some(head.header.is_some().to_string()));
        dialects.note("sep", is_expressible.then_some(separator));
        dialects
            .note("skipRows", (is_expressible && head.title_rows > 0).then(|| above.to_string()));

        let line = lines::without_break(&text[head.first.clone()]);
        let (header, least_width) =
            (head.header.as_ref().map(|_| line.to_vec()), head.named_width());
        let totals = TotalsDetector::of(&head, false, &options.rules);
        Ok(Some((
            Self { dialect: head.dialect, names, least_width, header, totals },
            evidence,
            head.len,
        )))
    }

    pub(crate) fn whole_records(&self, text: &[u8]) -> usize {
        self.dialect.whole_records(text)
    }

    /// Widens `members` to hold the rows of `text`. Malformed rows are ignored.
    pub(crate) fn observe(&self, text: &[u8], rules: &ParseRules, members: &mut FieldProfiles) {
        let mut profiles: Vec<_> = self.names.iter().map(|_| ColumnProfile::default()).collect();
        let mut width = self.least_width;
        let mut records = Records::new(text, &self.dialect);
        let mut unescaped = Vec::new();
        loop {
            let at = records.at;
            let Some(ending) = records.advance() else { break };
            let fields = &records.fields;
            let filled = fields.iter().rposition(|it| !it.range.is_empty()).map_or(0, |at| at + 1);
            if ending != RecordEnd::Whole
                || fields.len() < self.least_width
                || filled > profiles.len()
                || self.totals.matches(text, fields)
                || (self.names.len() > 1
                    && self.header.as_deref() == Some(lines::without_break(&text[at..records.at])))
            {
                continue;
            }
            width = width.max(filled);
            for (profile, field) in profiles.iter_mut().zip(fields).filter(|it| !it.0.is_text()) {
                let mut value = &text[field.range.clone()];
                if field.quoting == Quoting::Escaped {
                    self.dialect.unescape(value, &mut unescaped);
                    value = &unescaped;
                }
                field::observe(value, rules, profile);
            }
        }
        members.start_object();
        for (name, profile) in self.names.iter().zip(profiles).take(width) {
            members.member(name).merge(profile);
        }
    }
}
