//! Values that arrive as separate messages, so that no broken one can run into the next.

mod codec;
mod framing;
mod layout;
mod schema_registry;
mod text;
mod typed;
mod values;

use std::sync::Arc;

use arrow::array::RecordBatch;
use weirql_types::{MAX_CHUNK_BYTES, QueryContext, Result};

pub use self::codec::MessageContext;
pub(crate) use self::codec::{MessageCodec, MessageFormat, TypedMessages};
pub(crate) use self::framing::group_by_schema;
pub use self::layout::MessageLayout;
pub use self::schema_registry::{RegisteredSchema, SchemaRegistry};
pub use self::values::Messages;
use crate::read::{Decoder, SplitReport};

/// What messages were decoded to.
#[derive(Debug, Default)]
pub struct MessageRows {
    /// The rows, in order.
    pub batches: Vec<RecordBatch>,
    /// For each row, the index of its message.
    pub origins: Vec<u32>,
}

/// Decodes messages into the columns of a [`Decoder`].
#[derive(Debug)]
pub struct MessageDecoder {
    decoder: Arc<Decoder>,
    /// A format of text has none.
    codec: Option<Arc<dyn MessageCodec>>,
    context: QueryContext,
}

impl MessageDecoder {
    /// Decodes messages, and adds them to `report`.
    pub fn decode(&self, messages: &Messages, report: &mut SplitReport) -> Result<MessageRows> {
        match &self.codec {
            Some(codec) => {
                self.decode_typed(messages, codec.decode(messages, &self.context)?, report)
            }
            None => self.decode_text(messages, report),
        }
    }

    /// The most messages to decode in one call. A short message may fill many columns with nulls.
    pub fn max_messages(&self) -> usize {
        (4 * MAX_CHUNK_BYTES / self.decoder.fixed_bytes.max(1)).max(1)
    }

    /// The warnings raised since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.decoder.take_warnings()
    }
}
