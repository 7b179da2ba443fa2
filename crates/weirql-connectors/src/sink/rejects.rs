//! The folder in which rows that were set aside are kept.

use std::io::Write;
use std::path::{Path, PathBuf};

use weirql_types::{Error, Result};

use super::names::REJECTS;
use super::staging::{StagedFile, Staging};

/// One query's `*.jsonl` files of rejects. Dropping it forgets what is not committed.
pub struct Rejects {
    dir: PathBuf,
    open: Option<StagedFile>,
    staging: Staging,
    batch: u64,
}

/// Starts to keep rejects in `dir`, which is created if it is missing, and may be shared.
pub fn rejects(dir: &Path) -> Result<Rejects> {
    let staging = Staging::new(dir, None, REJECTS.to_owned(), false)?;
    Ok(Rejects { dir: dir.to_owned(), open: None, staging, batch: 0 })
}

impl Rejects {
    /// Adds whole lines of JSON to the micro-batch.
    pub fn write(&mut self, json_lines: &[u8]) -> Result<()> {
        if json_lines.is_empty() {
            return Ok(());
        }
        self.open.take_if(|_| self.staging.is_full());
        let file = match &mut self.open {
            Some(file) => file,
            none => none.insert(self.staging.create("")?),
        };
        file.write_all(json_lines).map_err(|cause| {
            Error::io(format_args!("cannot write in {}", self.dir.display()), cause)
        })
    }

    /// As [`super::Sink::resume`].
    pub fn resume(&mut self, from: &super::Resumption) -> Result<()> {
        // The folder may be shared, so the files of others are nothing to warn of.
        self.staging.resume(from)?;
        self.batch = from.next_batch;
        self.staging.begin(self.batch);
        Ok(())
    }

    /// As [`super::Sink::receipt`].
    pub fn receipt(&self) -> serde_json::Value {
        self.staging.receipt()
    }

    /// As [`super::Sink::publish`].
    pub fn publish(&mut self) -> Result<()> {
        self.staging.publish()
    }

    /// As [`super::Sink::commit`], once for every micro-batch.
    pub fn commit(&mut self) -> Result<()> {
        self.open = None;
        self.staging.commit()?;
        self.batch += 1;
        self.staging.begin(self.batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_commit_with_rejects_adds_a_file_of_its_own() {
        let dir = tempfile::tempdir().unwrap();
        let shown = || {
            let paths = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
            let paths = paths.filter(|path| path.extension().unwrap() == "jsonl");
            let mut texts: Vec<_> = paths.map(|path| fs::read_to_string(path).unwrap()).collect();
            texts.sort();
            texts
        };
        let [mut first, mut second] = [(); 2].map(|()| rejects(dir.path()).unwrap());
        first.write(b"1\n").unwrap();
        first.write(b"2\n").unwrap();
        second.write(b"3\n").unwrap();
        assert!(shown().is_empty());
        second.commit().unwrap();
        for lines in ["", "", "4\n"] {
            first.write(lines.as_bytes()).unwrap();
            first.commit().unwrap();
        }
        first.write(b"5\n").unwrap();
        drop(first);
        assert_eq!(shown(), ["1\n2\n", "3\n", "4\n"]);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 3);
    }
}
