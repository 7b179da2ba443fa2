//! The layout that all of a checkpoint's files share: a header, and frames up to an end frame.

use std::io::{self, Read, Write};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::sections::Section;

/// The version of the format that this build writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 2;
const MAGIC: [u8; 8] = *b"weirql\r\n";

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// JSON.
    Note,
    /// Rows, and the label that identifies the operator that owns them.
    Rows([u32; 2]),
    /// JSON that names a file of rows, which are read as if they were here.
    Part,
    /// JSON that names the file of a run.
    Run,
    /// Bytes of a run.
    Block,
    End,
}

/// Why a file cannot be read.
#[derive(Debug)]
pub(crate) enum ReadError {
    Cut,
    Damaged,
    Newer(u32),
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Cut } else { Self::Io(error) }
    }
}

/// A file's frames so far. Each checksum is seeded with the one before it, and the first with the
/// file's name, so a frame or a file in the wrong place counts as damaged.
pub(crate) struct Frames<T> {
    file: T,
    seed: u64,
    bytes: u64,
    /// Where they end, if they are only a section of their file.
    end: Option<u64>,
}

impl<T> Frames<T> {
    fn after_header(file: T, name: &str) -> Self {
        Self { file, seed: xxh3_64(name.as_bytes()), bytes: 20, end: None }
    }

    /// The frames of a section, at whose start `file` stands. An end frame seems to follow them.
    pub(crate) fn of_section(file: T, section: &Section) -> Self {
        Self { file, seed: section.seed, bytes: section.bytes.start, end: Some(section.bytes.end) }
    }

    /// The frames from one whose checksum has this `seed`, at whose start `file` stands.
    pub(crate) fn from_seed(file: T, seed: u64) -> Self {
        Self { file, seed, bytes: 0, end: None }
    }

    /// What the next frame's checksum is seeded with.
    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn file(&mut self) -> &mut T {
        &mut self.file
    }

    /// The checksum of a frame's head, which the chain goes on from.
    fn seal(&mut self, head: &[u8], length: u64) -> u64 {
        self.seed = xxh3_64_with_seed(head, self.seed);
        self.bytes = self.bytes.saturating_add(36).saturating_add(length);
        self.seed
    }
}

impl<W: Write> Frames<W> {
    pub(crate) fn create(mut file: W, name: &str) -> io::Result<Self> {
        file.write_all(&header(VERSION))?;
        Ok(Self::after_header(file, name))
    }

    pub(crate) fn write(&mut self, kind: Kind, body: &[u8]) -> io::Result<()> {
        let words = match kind {
            Kind::End => [0; 3],
            Kind::Note => [1, 0, 0],
            Kind::Rows([stage, part]) => [2, stage, part],
            Kind::Part => [3, 0, 0],
            Kind::Run => [4, 0, 0],
            Kind::Block => [5, 0, 0],
        };
        let length = body.len() as u64;
        let mut head = words.map(u32::to_le_bytes).concat();
        head.extend([length, xxh3_64(body)].map(u64::to_le_bytes).as_flattened());
        head.extend(self.seal(&head, length).to_le_bytes());
        self.file.write_all(&head)?;
        self.file.write_all(body)
    }
}

impl<R: Read> Frames<R> {
    pub(crate) fn open(mut file: R, name: &str) -> Result<Self, ReadError> {
        let mut found = [0; 20];
        file.read_exact(&mut found)?;
        match word(&found, 8) {
            version if found[..] != header(version) => Err(ReadError::Damaged),
            version if version > VERSION => Err(ReadError::Newer(version)),
            _ => Ok(Self::after_header(file, name)),
        }
    }

    pub(crate) fn read(&mut self) -> Result<(Kind, Vec<u8>), ReadError> {
        if self.end == Some(self.bytes) {
            return Ok((Kind::End, Vec::new()));
        }
        let mut head = [0; 36];
        self.file.read_exact(&mut head)?;
        let length = long(&head, 12);
        // The head has a checksum of its own, so that a damaged length allocates nothing.
        if self.seal(&head[..28], length) != long(&head, 28) {
            return Err(ReadError::Damaged);
        }
        let mut body = vec![0; length as usize];
        self.file.read_exact(&mut body)?;
        let kind = match word(&head, 0) {
            _ if xxh3_64(&body) != long(&head, 20) => return Err(ReadError::Damaged),
            0 => Kind::End,
            1 => Kind::Note,
            2 => Kind::Rows([word(&head, 4), word(&head, 8)]),
            3 => Kind::Part,
            4 => Kind::Run,
            5 => Kind::Block,
            _ => return Err(ReadError::Damaged),
        };
        Ok((kind, body))
    }
}

fn header(version: u32) -> Vec<u8> {
    let mut header = [&MAGIC[..], &version.to_le_bytes()].concat();
    header.extend(xxh3_64(&header).to_le_bytes());
    header
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAMES: [(Kind, &[u8]); 3] =
        [(Kind::Note, b"{}"), (Kind::Rows([3, 1]), b"rows"), (Kind::End, b"")];

    fn written() -> Vec<u8> {
        let mut frames = Frames::create(Vec::new(), "7.commit").unwrap();
        FRAMES.iter().for_each(|(kind, body)| frames.write(*kind, body).unwrap());
        assert_eq!(frames.bytes(), frames.file.len() as u64);
        frames.file
    }

    fn read(bytes: &[u8], name: &str) -> Result<Vec<(Kind, Vec<u8>)>, ReadError> {
        let mut frames = Frames::open(bytes, name)?;
        FRAMES.iter().map(|_| frames.read()).collect()
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let whole = written();
        assert_eq!(read(&whole, "7.commit").unwrap(), FRAMES.map(|(kind, b)| (kind, b.to_vec())));
        assert!(matches!(read(&whole, "8.commit"), Err(ReadError::Damaged)));
        for bit in 0..whole.len() * 8 {
            let mut flipped = whole.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(read(&flipped, "7.commit"), Err(ReadError::Damaged)), "bit {bit}");
            assert!(
                matches!(read(&whole[..bit / 8], "7.commit"), Err(ReadError::Cut)),
                "bit {bit}"
            );
        }
    }

    #[test]
    fn a_newer_version_is_not_taken_for_damage() {
        assert!(matches!(read(&header(VERSION + 1), "manifest"), Err(ReadError::Newer(3))));
    }
}
