//! `--progress`: a file with one line of JSON for each micro-batch.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use weirql::PlannedQuery;

/// Shared by all queries. It holds no file without the flag, or after a write has failed.
pub(crate) struct ProgressFile(Option<Arc<Mutex<Option<File>>>>);

impl ProgressFile {
    pub(crate) fn create(path: Option<&Path>) -> Result<Self, String> {
        let Some(path) = path else { return Ok(Self(None)) };
        let file = File::create(path).map_err(|cause| {
            let help = "give --progress a file in a directory that exists and can be written";
            format!("cannot create {}: {cause}\nhelp: {help}", path.display())
        })?;
        Ok(Self(Some(Arc::new(Mutex::new(Some(file))))))
    }

    /// Sends the query's progress to the file, and its warnings to `warn`.
    pub(crate) fn observe(
        &self,
        query: PlannedQuery,
        warn: impl Fn(&str) + Clone + Send + 'static,
    ) -> PlannedQuery {
        let query = query.on_warning(warn.clone());
        let Some(shared) = self.0.clone() else { return query };
        query.on_progress(move |progress| {
            let line = progress.to_json() + "\n";
            let mut file = shared.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(Err(cause)) = file.as_mut().map(|file| file.write_all(line.as_bytes())) {
                *file = None;
                warn(&format!("the progress file ends here, as it cannot be written: {cause}"));
            }
        })
    }
}
