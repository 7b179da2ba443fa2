//! Keeps a micro-batch's records, so that a transaction that fails can be made again.

use std::collections::BTreeSet;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;
use weirql_types::{Error, QueryContext, Result};

use super::columns::Record;

/// More than this, or a quarter of the sink's memory, goes to a temporary file.
const IN_MEMORY: usize = 16 << 20;
/// The length, or the partition, that stands for null.
const NULL: i32 = -1;

pub(super) struct Spool {
    file: BufWriter<SpooledTempFile>,
    records: u64,
    /// The topics that the records go to.
    pub(super) topics: BTreeSet<String>,
    scratch: Vec<u8>,
}

impl Spool {
    pub(super) fn new(context: &QueryContext) -> Self {
        Self::spilling_at(IN_MEMORY.min(context.buffer_bytes() / 4))
    }

    fn spilling_at(bytes: usize) -> Self {
        let file = BufWriter::new(SpooledTempFile::new(bytes));
        Self { file, records: 0, topics: BTreeSet::new(), scratch: Vec::new() }
    }

    /// A record is stored as its length, its partition, and its parts, each after its own length.
    pub(super) fn add(&mut self, record: &Record) -> Result<()> {
        if !self.topics.contains(record.topic) {
            self.topics.insert(record.topic.to_owned());
        }
        let parts = [Some(record.topic.as_bytes()), record.key, record.value];
        let headers =
            record.headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), *value]);
        self.scratch.clear();
        self.scratch.extend(record.partition.unwrap_or(NULL).to_le_bytes());
        for part in parts.into_iter().chain(headers) {
            let len = part.map_or(Ok(NULL), |part| part.len().try_into());
            self.scratch
                .extend(len.map_err(|_| Error::data("a record is over 2 GiB"))?.to_le_bytes());
            self.scratch.extend_from_slice(part.unwrap_or_default());
        }
        self.records += 1;
        self.file.write_all(&self.scratch.len().to_le_bytes()).map_err(failure)?;
        self.file.write_all(&self.scratch).map_err(failure)
    }

    /// Gives every record to `take`, in order.
    pub(super) fn replay<E: From<Error>>(
        &mut self,
        mut take: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.file.rewind().map_err(failure)?;
        let mut file = BufReader::new(self.file.get_mut());
        for _ in 0..self.records {
            let mut len = [0; size_of::<usize>()];
            file.read_exact(&mut len).map_err(failure)?;
            self.scratch.resize(usize::from_le_bytes(len), 0);
            file.read_exact(&mut self.scratch).map_err(failure)?;
            let damaged = || failure(io::ErrorKind::InvalidData.into());
            take(&decode(&self.scratch).ok_or_else(damaged)?)?;
        }
        Ok(())
    }
}

fn decode(mut bytes: &[u8]) -> Option<Record<'_>> {
    let rest = &mut bytes;
    let text = |part| std::str::from_utf8(part).ok();
    let partition = Some(number(rest)?).filter(|partition| *partition != NULL);
    let (topic, key, value) = (text(part(rest)??)?, part(rest)?, part(rest)?);
    let mut headers = Vec::new();
    while !rest.is_empty() {
        headers.push((text(part(rest)??)?, part(rest)?));
    }
    Some(Record { topic, partition, key, value, headers })
}

fn number(rest: &mut &[u8]) -> Option<i32> {
    rest.split_off(..size_of::<i32>())?.try_into().ok().map(i32::from_le_bytes)
}

fn part<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match number(rest)? {
        NULL => Some(None),
        len => rest.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

fn failure(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::io(format!("cannot keep a batch's records in {}", folder.display()), cause)
        .with_help("make room there, or name another folder in TMPDIR")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_as_often_as_asked_from_memory_or_disk() {
        let headers = vec![("a", None), ("", Some(&b"x"[..]))];
        let records = [
            Record { topic: "t", key: Some(b""), ..Record::default() },
            Record { topic: "u", partition: Some(3), key: None, value: Some(&[7; 9000]), headers },
        ];
        for mut spool in [Spool::new(&QueryContext::default()), Spool::spilling_at(10)] {
            records.iter().for_each(|record| spool.add(record).unwrap());
            for _ in 0..2 {
                let mut wanted = records.iter();
                let check = |record: &Record| {
                    assert_eq!(Some(record), wanted.next());
                    Ok::<_, Error>(())
                };
                spool.replay(check).unwrap();
                assert!(wanted.next().is_none());
            }
        }
    }
}
