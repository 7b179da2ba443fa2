//! The events of the Nexmark benchmark.

use std::sync::Arc;

use weirql_types::{Error, Result};

use super::{SourceFactory, SourceSpec};

pub(super) fn define(_spec: &SourceSpec) -> Result<Arc<dyn SourceFactory>> {
    Err(Error::query("the nexmark source is not supported yet"))
}
