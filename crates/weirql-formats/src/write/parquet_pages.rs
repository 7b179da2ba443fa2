//! Keeps the pages of a Parquet row group until it is whole, on disk if they outgrow their memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parquet::column::page_store::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::{ParquetError, Result};
use weirql_types::{Blob, SpillFile};

/// Makes the stores of one file's columns, which share its memory.
#[derive(Clone, Debug)]
pub(super) struct SpillingPages(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    max_bytes: usize,
    bytes: AtomicUsize,
    file: OnceLock<weirql_types::Result<Arc<SpillFile>>>,
}

struct ColumnPages {
    shared: Arc<Shared>,
    pages: Vec<Option<Page>>,
}

enum Page {
    InMemory(Bytes),
    Spilled(Blob),
}

impl SpillingPages {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self(Arc::new(Shared { max_bytes, bytes: AtomicUsize::new(0), file: OnceLock::new() }))
    }
}

impl PageStoreFactory for SpillingPages {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(ColumnPages { shared: self.0.clone(), pages: Vec::new() }))
    }
}

impl PageStore for ColumnPages {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        let Shared { max_bytes, bytes, file } = &*self.shared;
        self.pages.push(Some(if bytes.load(Relaxed) + page.len() <= *max_bytes {
            bytes.fetch_add(page.len(), Relaxed);
            Page::InMemory(page)
        } else {
            let file = file.get_or_init(SpillFile::create).clone();
            Page::Spilled(file.and_then(|file| file.write(&page)).map_err(external)?)
        }));
        Ok(PageKey::new(self.pages.len() as u64 - 1))
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        match self.pages.get_mut(key.get() as usize).and_then(Option::take) {
            Some(Page::InMemory(page)) => {
                self.shared.bytes.fetch_sub(page.len(), Relaxed);
                Ok(page)
            }
            Some(Page::Spilled(blob)) => Ok(blob.read(0..blob.size()).map_err(external)?.into()),
            None => Err(ParquetError::General("a page is taken twice".to_owned())),
        }
    }
}

fn external(error: weirql_types::Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}
