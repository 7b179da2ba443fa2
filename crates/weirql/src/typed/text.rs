//! The `text` source, as a stream of strings.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema};
use weirql_connectors::registry::Registry;
use weirql_connectors::source::{self, Scan, ScanColumn, SourceSpec};
use weirql_types::{Error, Options, Result, Zone};

use super::compiler::{CompiledSource, Consumer, StageInput};
use weirql_runtime::{Feed, SplitProcessor};
use weirql_runtime::{RuntimeOptions, Until};

pub(super) fn open(
    path: &Path,
    consumer: Consumer<String>,
    run: &RuntimeOptions,
) -> Result<CompiledSource> {
    let path = path.to_str().ok_or_else(|| {
        Error::query(format!("the path '{}' is not UTF-8", path.display()))
            .with_help("rename it, or give the path of a link to it")
    })?;
    let mut options = Options::default();
    options.insert("path", path, None)?;
    let spec = SourceSpec {
        format: Some("text".to_owned()),
        columns: Some(Arc::new(Schema::new(vec![Field::new("value", DataType::Utf8, true)]))),
        options,
        base_dir: PathBuf::new(),
        zone: Zone::UTC,
        is_table: false,
        record_size: source::DEFAULT_RECORD_SIZE,
        inferred: None,
        context: Default::default(),
    };
    // A batch takes all the new files, or a long interval would cap the rate of reading. A pipe
    // refuses the option.
    let mut whole = spec.clone();
    whole.options.insert("maxFilesPerTrigger", &usize::MAX.to_string(), None)?;
    let define = |spec| Registry::BUILT_IN.define_source(spec);
    let factory = define(&whole).or_else(|_| define(&spec))?;
    let source = factory.open(Scan {
        columns: vec![ScanColumn { index: 0, dictionary: false }],
        filter: None,
        available_now: run.until != Until::Stopped,
        keep_rejects: run.keeps_rejects(),
        decodes_on_workers: false,
        context: run.context.clone(),
    })?;
    let processor: SplitProcessor<Vec<StageInput>> = Arc::new(move |split, _| {
        let mut parts = Vec::new();
        let report = split.decode(&mut |rows| {
            let lines = rows.column(0).as_string::<i32>().iter();
            consumer(lines.map(|line| line.unwrap_or_default().to_owned()).collect(), 0, &mut parts)
        })?;
        Ok((Some(report), parts))
    });
    let name = Some("text_file_stream".to_owned());
    Ok((Feed { name, description: factory.describe(), source, idle_timeout: None }, processor))
}
