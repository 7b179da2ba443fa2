//! Opening a file of blocks, and the errors of one that is damaged.

use std::io::{self, Read};

use weirql_types::display::printable;
use weirql_types::{Error, Result, catch_panic};

use super::file::{Block, BlockFile, FileFault};
use crate::read::input::open_file::{cut_short, too_large};
use crate::read::{Format, OpenFile};

impl FileFault {
    /// Runs a library's code, which panics on some damaged files.
    pub(super) fn guard<T>(read: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        catch_panic(read).unwrap_or_else(|_| Err("its data contradicts itself".into()))
    }

    pub(super) fn into_error(self, format: Format, file: &OpenFile) -> Error {
        let remedy = "write the file in smaller blocks or batches";
        match self {
            Self::TooLarge(bytes) => too_large(&file.name, "one block", bytes, remedy),
            Self::Huge => {
                Error::data(format!("{} has a block of over 2 GiB", file.name)).with_help(remedy)
            }
            Self::CutShort(sign) => cut_short(&file.name, sign),
            Self::Io(cause) => Error::from_io(format!("cannot read {}", file.name), cause),
            Self::Invalid(cause) => {
                let (name, title, cause) = (&file.name, format.title(), printable(&cause));
                Error::data(format!("cannot read {name} as {title}: {cause:.300}")).with_help(
                    "if the file is damaged, write it again or move it out of the source",
                )
            }
        }
    }
}

impl BlockFile {
    /// Opens a file of `format`. The inner error is that of a file which only lacks its end.
    pub(crate) fn open(format: Format, file: &OpenFile) -> Result<Result<Self>> {
        let own = match format {
            Format::Typed(spec) => spec.files.as_ref(),
            _ => None,
        };
        let own = own.ok_or_else(|| Error::internal(format!("{format} has no reader of files")))?;
        let start = start_of(file).map_err(|cause| file.error(cause))?;
        let opened = if own.magic.iter().any(|magic| start.starts_with(magic)) {
            FileFault::guard(|| (own.open)(file))
        } else if own.magic.iter().any(|magic| magic.starts_with(&start)) {
            Err(FileFault::CutShort("it lacks its header"))
        } else {
            return Err(Error::data(format!("{} is not {}", file.name, format.a_file()))
                .with_help(
                    "name its format after USING; if it is compressed as a whole, unpack it",
                ));
        };
        let is_huge = |block: &Block| block.rows > i32::MAX as u64;
        match opened {
            Ok(opened) if opened.blocks.iter().any(is_huge) => {
                Err(FileFault::Huge.into_error(format, file))
            }
            Ok(opened) => Ok(Ok(opened)),
            Err(fault @ FileFault::CutShort(_)) => Ok(Err(fault.into_error(format, file))),
            Err(fault) => Err(fault.into_error(format, file)),
        }
    }
}

/// As many of a file's first bytes as tell its format.
pub(crate) fn start_of(file: &OpenFile) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.reader(0).take(8).read_to_end(&mut start)?;
    Ok(start)
}
