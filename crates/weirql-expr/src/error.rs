//! Converts between DataFusion's errors and ours.

use datafusion_common::DataFusionError;
use weirql_types::Error;

/// Recovers our own error from DataFusion's wrapping.
pub(crate) fn from_datafusion(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) => match cause.downcast_ref::<Error>() {
            Some(ours) => ours.clone(),
            None => Error::data(cause.to_string()),
        },
        DataFusionError::Internal(message) => Error::internal(message),
        other => Error::data(other.message()),
    }
}

/// Wraps our error so that [`from_datafusion`] recovers it.
pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
