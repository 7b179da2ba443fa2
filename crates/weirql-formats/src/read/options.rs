//! The options that say how to read a format.

use encoding_rs::Encoding;
use weirql_types::{Error, OptionSpec, Options, Result, Zone};

use super::Format;
use crate::read::decode::mode::Mode;
use crate::read::text::pattern::Pattern;
use crate::read::text::record_start::RecordStart;
use crate::read::values::rules::ParseRules;

const SPLIT_SIZE: usize = 4 << 20;

/// The text of one split has to fit Arrow's 32-bit string offsets.
const MAX_RECORD_SIZE: usize = 1 << 30;

const MODE: OptionSpec = OptionSpec::choice(
    "mode",
    &["dropmalformed", "failfast", "permissive"],
    "what to do with [malformed rows](accounting.md#malformed-rows)",
);

const LINES: &[OptionSpec] = &[
    MODE,
    OptionSpec::text("encoding", "the character encoding, such as `windows-1252` or `Shift_JIS`")
        .if_unset("see [Encodings](formats.md#encodings)"),
    OptionSpec::integer("skipRows", "the number of lines to skip at the top of each file"),
];

const MULTI_LINE: &[OptionSpec] = &[OptionSpec::boolean(
    "multiLine",
    "can only be `true`: any JSON object may span lines, even if the first one does not. A quoted \
     CSV field can always span lines",
)];

const AMBIGUOUS: &str = "see [Ambiguous values](formats.md#ambiguous-values)";
const VALUES: &[OptionSpec] = &[
    OptionSpec::text(
        "nullValue",
        "text that means null in every column. In CSV, it does not if it is quoted",
    ),
    OptionSpec::choice("decimal", &[".", ","], "the decimal mark").if_unset(AMBIGUOUS),
    OptionSpec::text(
        "thousands",
        "the thousands separator: `,`, `.`, `_`, a space, an apostrophe, or `''` for none",
    )
    .if_unset(AMBIGUOUS),
];

const DATES: &str = "see [Dates and times](formats.md#dates-and-times)";
const TIMES: &[OptionSpec] = &[
    OptionSpec::text(
        "timestampFormat",
        "a Spark pattern, `epoch_seconds`, `epoch_millis` or `epoch_micros`",
    )
    .if_unset(DATES),
    OptionSpec::text("dateFormat", "a Spark pattern").if_unset(DATES),
    OptionSpec::text("timeZone", "the zone of times that have no offset")
        .if_unset("the SQL time zone"),
];

const DIALECT: &[OptionSpec] = &[
    OptionSpec::boolean("header", "whether the first row has the column names")
        .if_unset("see [CSV](formats.md#csv)"),
    OptionSpec::text("sep", r"the separator, of one or more characters. `\t` is a tab")
        .if_unset("detected"),
    OptionSpec::text("delimiter", "another name for `sep`"),
    OptionSpec::text("quote", "the quote character. `''` turns quoting off").with_default("\""),
    OptionSpec::text(
        "escape",
        "a character that escapes a quote inside a quoted field. A doubled quote always works too. \
         CSV written by Spark needs `escape '\\\\'`",
    ),
    OptionSpec::boolean("inferSchema", "with `false`, you must declare the columns")
        .with_default("true"),
];

const PATTERNS: &[OptionSpec] = &[
    OptionSpec::text(
        "pattern",
        "a [regular expression](logs.md#patterns) that splits a line into columns. Only with it \
         does text take the options about nulls, numbers and times",
    ),
    OptionSpec::text(
        RecordStart::OPTION,
        "matches the first line of a [record of several lines](logs.md#records-of-several-lines)",
    ),
];

pub(crate) const JSON: &[&[OptionSpec]] = &[LINES, MULTI_LINE, VALUES, TIMES];
pub(crate) const CSV: &[&[OptionSpec]] = &[DIALECT, LINES, MULTI_LINE, VALUES, TIMES];
pub(crate) const TEXT: &[&[OptionSpec]] = &[PATTERNS, LINES, VALUES, TIMES];
pub(crate) const TYPED: &[&[OptionSpec]] = &[&[MODE], TIMES];

/// The options of files that say nothing about a message.
const OF_FILES: [&str; 5] = ["header", "skipRows", RecordStart::OPTION, "multiLine", "inferSchema"];

/// A format and its checked options.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub(crate) format: Format,
    pub(crate) mode: Option<Mode>,
    pub(crate) rules: ParseRules,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) record_start: Option<RecordStart>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) skip_rows: u64,
    pub(crate) header: Option<bool>,
    pub(crate) is_multi_line: bool,
    pub(crate) separator: Option<Vec<u8>>,
    pub(crate) quote: Option<u8>,
    pub(crate) escape: Option<u8>,
    pub(crate) record_size: usize,
    pub(crate) split_size: usize,
    /// The memory limit under which columns are inferred, if it is known.
    pub(crate) memory_limit: Option<u64>,
    /// Whether a file's folders may fill some columns, so that only then the rest can be checked.
    pub(crate) may_have_folders: bool,
}

impl ReadOptions {
    /// Reads `options`, refusing any that is neither the format's nor one of the `caller`'s.
    ///
    /// Times without an offset are in `zone`, unless the option `timeZone` names another.
    pub fn new(
        format: Format,
        options: &Options,
        caller: &[OptionSpec],
        zone: Zone,
        record_size: usize,
    ) -> Result<Self> {
        let own = Self::declared(format, options);
        let needs_pattern = |it: &&OptionSpec| !own.contains(it) && options.get(it.name).is_some();
        if let Some(OptionSpec { name: key, .. }) =
            VALUES.iter().chain(TIMES).find(needs_pattern).filter(|_| format == Format::Text)
        {
            return Err(Error::query(format!("the option `{key}` has no effect on whole lines"))
                .with_help("leave it out, or add a `pattern` that takes the lines apart")
                .at(options.span(key)));
        }
        options.check(&[caller, &own].concat(), &format!("the {format} source"))?;
        Self::from_checked(format, options, zone, record_size)
    }

    /// As [`Self::new`], for options whose names the caller has checked.
    pub fn from_checked(
        format: Format,
        options: &Options,
        zone: Zone,
        record_size: usize,
    ) -> Result<Self> {
        let count = |value: &str| value.parse().ok();
        let quote = character(options, "quote")?.unwrap_or(Some(b'"'));
        Ok(Self {
            format,
            mode: Mode::from_options(options)?,
            rules: ParseRules::new(options, zone)?,
            pattern: Pattern::from_options(options)?,
            record_start: RecordStart::from_options(options)?,
            encoding: Self::encoding(options)?,
            skip_rows: options.parse("skipRows", "a number of lines", count)?.unwrap_or(0),
            header: options.flag("header")?,
            is_multi_line: is_multi_line(options)?,
            separator: separator(options, quote)?,
            quote,
            escape: character(options, "escape")?.flatten().filter(|byte| Some(*byte) != quote),
            record_size: record_size.min(MAX_RECORD_SIZE),
            split_size: SPLIT_SIZE,
            memory_limit: None,
            may_have_folders: false,
        })
    }

    /// The encoding that `options` name, which is needed to look at text of an unknown format.
    pub fn encoding(options: &Options) -> Result<Option<&'static Encoding>> {
        let expected = "the name of an encoding, such as 'UTF-8', 'UTF-16LE' or 'windows-1252'";
        options
            .parse("encoding", expected, |name| Encoding::for_label_no_replacement(name.as_bytes()))
    }

    /// Aims for splits of this many bytes of input.
    #[must_use]
    pub fn with_split_size(mut self, bytes: usize) -> Self {
        self.split_size = bytes.max(1);
        self
    }

    /// Keeps inference within this memory limit.
    #[must_use]
    pub fn with_memory_limit(self, memory_limit: Option<u64>) -> Self {
        Self { memory_limit, ..self }
    }

    /// Allows for columns that folders named `key=value` fill.
    #[must_use]
    pub fn in_folders(self, may_have_folders: bool) -> Self {
        Self { may_have_folders, ..self }
    }

    /// The fewest lines that show both the names and the types of the columns.
    pub fn lines_to_infer(&self) -> usize {
        let header = self.format == Format::Csv && self.header != Some(false);
        usize::try_from(self.skip_rows)
            .unwrap_or(usize::MAX)
            .saturating_add(1 + usize::from(header))
    }

    /// The format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether each line is a row of one column, so that there is nothing to infer.
    pub fn is_whole_lines(&self) -> bool {
        self.format == Format::Text && self.pattern.is_none()
    }

    /// The options that a format takes beside the given `options`.
    pub fn declared(format: Format, options: &Options) -> Vec<OptionSpec> {
        let mut all = format.read_options();
        if format == Format::Text && options.get("pattern").is_none() {
            all.retain(|option| !VALUES.contains(option) && !TIMES.contains(option));
        }
        all
    }

    /// The same, where the input is separate messages.
    pub fn declared_for_messages(format: Format, options: &Options) -> Vec<OptionSpec> {
        let mut all = Self::declared(format, options);
        all.retain(|option| !OF_FILES.contains(&option.name));
        all.extend_from_slice(format.message_options());
        all
    }
}

fn is_multi_line(options: &Options) -> Result<bool> {
    match options.flag("multiLine")? {
        Some(false) => Err(Error::query("`multiLine` cannot be turned off")
            .with_help("leave the option out; records of one line are read without it")
            .at(options.span("multiLine"))),
        explicit => Ok(explicit.is_some()),
    }
}

/// An option that is one character, or empty to switch its feature off.
fn character(options: &Options, key: &str) -> Result<Option<Option<u8>>> {
    options.parse(key, "one ASCII character, or '' for none", |value| match value.as_bytes() {
        [] | [0] => Some(None),
        [b'\n' | b'\r'] => None,
        [byte] => Some(Some(*byte)),
        _ => None,
    })
}

fn separator(options: &Options, quote: Option<u8>) -> Result<Option<Vec<u8>>> {
    let read = |key| {
        options.parse(key, "one or more characters, with no quote or line break", |value| {
            let bytes = value.replace("\\t", "\t").into_bytes();
            let is_taken = |byte: &u8| matches!(byte, b'\n' | b'\r') || Some(*byte) == quote;
            (!bytes.is_empty() && !bytes.iter().any(is_taken)).then_some(bytes)
        })
    };
    match (read("sep")?, read("delimiter")?) {
        (Some(_), Some(_)) => Err(Error::query("`sep` and `delimiter` are the same option")
            .with_help("keep one of them")
            .at(options.span("delimiter"))),
        (sep, delimiter) => Ok(sep.or(delimiter)),
    }
}
