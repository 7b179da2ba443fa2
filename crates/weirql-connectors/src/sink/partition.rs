//! `PARTITIONED BY`: sorting rows into folders named `column=value`, as Hive does.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use weirql_types::{
    Blob, Error, LazySpillFile, Result, Zone, display, nearest, packed_bytes, type_name,
};

/// The folder's value for null and for the empty string.
const NO_VALUE: &[u8] = b"__HIVE_DEFAULT_PARTITION__";
/// The rows that are copied together when a folder's rows are gathered.
const ROWS_AT_A_TIME: usize = 8192;
/// About what a column costs beyond its values.
const COLUMN_OVERHEAD: usize = 256;

/// Buffers rows and knows each one's folder.
///
/// Rows wait here so that folders can be written one after another. However many folders a
/// micro-batch has, and however its rows are mixed, one file is open and files are not tiny.
pub(super) struct Partitions {
    /// The place of each partition column, and the start of its folders' names.
    keys: Vec<(usize, Vec<u8>)>,
    /// The places and schema of the other columns, which go in the files.
    kept: Vec<usize>,
    file_schema: SchemaRef,
    zone: Zone,
    batches: Vec<RecordBatch>,
    /// By their relative paths.
    folders: HashMap<Vec<u8>, FolderRows>,
    size: usize,
    /// How much of that size has gone to the file.
    spilled_size: usize,
    file: LazySpillFile,
}

#[derive(Default)]
struct FolderRows {
    spilled: Vec<Blob>,
    /// The later rows, each as a batch and a place in it.
    places: Vec<(usize, usize)>,
}

impl Partitions {
    pub(super) fn new(names: &[String], schema: &Schema, zone: Zone) -> Result<Self> {
        let mut keys: Vec<(usize, Vec<u8>)> = Vec::new();
        for name in names {
            let place = find(name, schema)?;
            if keys.iter().any(|(earlier, _)| *earlier == place) {
                return Err(Error::query(format!("PARTITIONED BY names `{name}` twice"))
                    .with_help("keep one of them"));
            }
            if name.is_empty() {
                return Err(Error::query("a folder cannot be named after a column with no name")
                    .with_help("name the column with AS"));
            }
            let mut prefix = if keys.is_empty() { Vec::new() } else { vec![b'/'] };
            escape(schema.field(place).name().as_bytes(), &mut prefix);
            prefix.push(b'=');
            keys.push((place, prefix));
        }
        let kept: Vec<_> = (0..schema.fields().len())
            .filter(|place| keys.iter().all(|(key, _)| key != place))
            .collect();
        if kept.is_empty() {
            return Err(Error::query("no column is left to write in the files")
                .with_help("select a column that is not in PARTITIONED BY"));
        }
        let file_schema = Arc::new(schema.project(&kept)?);
        Ok(Self {
            keys,
            kept,
            file_schema,
            zone,
            batches: Vec::new(),
            folders: HashMap::new(),
            size: 0,
            spilled_size: 0,
            file: LazySpillFile::default(),
        })
    }

    pub(super) fn is_partitioned(&self) -> bool {
        !self.keys.is_empty()
    }

    pub(super) fn file_schema(&self) -> &SchemaRef {
        &self.file_schema
    }

    /// About how many bytes are buffered.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// About how many of them are in memory.
    pub(super) fn memory_size(&self) -> usize {
        self.size - self.spilled_size
    }

    /// Moves the rows to a temporary file, so that a small memory limit does not make small files.
    pub(super) fn spill(&mut self) -> Result<()> {
        let file = self.file.get()?;
        let batches: Vec<_> = self.batches.iter().collect();
        for folder in self.folders.values_mut() {
            for places in std::mem::take(&mut folder.places).chunks(ROWS_AT_A_TIME) {
                let rows = interleave_record_batch(&batches, places)?;
                folder.spilled.push(file.write_rows(&rows, None)?);
            }
        }
        self.batches.clear();
        self.spilled_size = self.size;
        Ok(())
    }

    pub(super) fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        let keys = self.keys.iter().map(|(place, prefix)| {
            let column = rows.column(*place);
            Ok((prefix, column.logical_nulls(), display::text(column, self.zone)?))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let (mut path, mut value) = (Vec::new(), Vec::new());
        for row in 0..rows.num_rows() {
            path.clear();
            for (prefix, nulls, text) in &keys {
                value.clear();
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    text(row, &mut value);
                }
                path.extend_from_slice(prefix);
                match &value[..] {
                    [] => path.extend_from_slice(NO_VALUE),
                    // Readers look for the name of null before they undo escapes.
                    NO_VALUE => path.extend([b"%5F", &NO_VALUE[1..]].concat()),
                    value => escape(value, &mut path),
                }
            }
            let place = (self.batches.len(), row);
            self.size += size_of_val(&place);
            match self.folders.get_mut(&path) {
                Some(folder) => folder.places.push(place),
                None => {
                    self.size += path.len();
                    self.folders.entry(path.clone()).or_default().places.push(place);
                }
            }
        }
        let batch = rows.project(&self.kept)?;
        for column in batch.columns() {
            self.size += packed_bytes(column) + COLUMN_OVERHEAD;
        }
        self.batches.push(batch);
        Ok(())
    }

    /// Calls `write` with each folder's path and rows, and then forgets them.
    pub(super) fn drain(
        &mut self,
        mut write: impl FnMut(&str, &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()>,
    ) -> Result<()> {
        let batches: Vec<_> = self.batches.iter().collect();
        for (path, FolderRows { spilled, places }) in &self.folders {
            let gather = |places| Ok(interleave_record_batch(&batches, places)?);
            let spilled = spilled.iter().map(|blob| Ok(blob.read_rows()?.0));
            let mut rows = spilled.chain(places.chunks(ROWS_AT_A_TIME).map(gather));
            write(&String::from_utf8_lossy(path), &mut rows)?;
        }
        self.clear();
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.batches.clear();
        self.folders.clear();
        (self.size, self.spilled_size) = (0, 0);
    }
}

/// The place of a column that can name folders.
fn find(name: &str, schema: &Schema) -> Result<usize> {
    let names = schema.fields().iter().map(|field| field.name().as_str());
    let Some(place) = names.clone().position(|known| known.to_lowercase() == name.to_lowercase())
    else {
        let help = match nearest(name, names.clone()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("its columns are {}", names.collect::<Vec<_>>().join(", ")),
        };
        return Err(Error::query(format!("the query has no column `{name}` to partition by"))
            .with_help(help));
    };
    let t = schema.field(place).data_type();
    if t.is_nested() || *t == DataType::Binary {
        return Err(Error::query(format!("cannot partition by `{name}` of type {}", type_name(t)))
            .with_help("partition by a string, number or date, such as to_date(window.start)"));
    }
    Ok(place)
}

/// Writes as `%XX` each byte that means something in a path, a glob or a URL.
fn escape(text: &[u8], out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    for &byte in text {
        if byte.is_ascii_control() || br##""#%'*/:<=>?[\]^{|"##.contains(&byte) {
            out.extend_from_slice(&[
                b'%',
                HEX[usize::from(byte >> 4)],
                HEX[usize::from(byte & 15)],
            ]);
        } else {
            out.push(byte);
        }
    }
}
