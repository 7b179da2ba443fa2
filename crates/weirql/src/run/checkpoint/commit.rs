//! The commit of the batch that is running.

use weirql_checkpoint::Writer;
use weirql_types::Result;

use crate::run::Record;

pub(super) enum Commit {
    /// Records are written as they come.
    Writing(Writer),
    /// The state is small, so records wait in memory while they take no more than `room` bytes.
    Holding { file: Writer, records: Vec<Record>, room: u64 },
    /// They came to outweigh the state, so a snapshot will commit the batch in their place.
    Outweighed,
}

impl Commit {
    pub(super) fn add(&mut self, record: Record) -> Result<()> {
        match self {
            Self::Writing(file) => write(file, &record)?,
            Self::Holding { records, room, .. } => {
                match room.checked_sub(record.rows.bytes() as u64) {
                    Some(left) => {
                        *room = left;
                        records.push(record);
                    }
                    None => *self = Self::Outweighed,
                }
            }
            Self::Outweighed => {}
        }
        Ok(())
    }

    /// The file with all the records in it, unless a snapshot is to take its place.
    pub(super) fn into_file(self) -> Result<Option<Writer>> {
        match self {
            Self::Writing(file) => Ok(Some(file)),
            Self::Holding { mut file, records, .. } => {
                records.iter().try_for_each(|record| write(&mut file, record))?;
                Ok(Some(file))
            }
            Self::Outweighed => Ok(None),
        }
    }
}

pub(super) fn write(file: &mut Writer, Record { stage, part, rows }: &Record) -> Result<()> {
    file.rows([*stage, *part], &rows.rows, rows.weights.as_ref())
}
