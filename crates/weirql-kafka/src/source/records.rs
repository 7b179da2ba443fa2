//! Fetched records, copied out of librdkafka's buffers: their values, and the metadata that is used.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, Int32Array, Int32Builder, Int64Builder, ListArray, NullBufferBuilder,
    StringArray, StringBuilder, StructArray, TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use weirql_formats::read::Messages;
use weirql_types::{MAX_TIMESTAMP, array_type, timestamp_type};

use super::native::Message;
use super::partition::Partition;

/// A split with more than this is decoded in parts.
const FULL_BYTES: usize = 4 << 20;

/// What Kafka keeps of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metadata {
    Key,
    Value,
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Headers,
}

impl Metadata {
    /// Spark's columns, in Spark's order.
    pub(super) fn columns(has_headers: bool) -> impl Iterator<Item = (Self, Field)> {
        let columns = [
            (Self::Key, "key", DataType::Binary),
            (Self::Value, "value", DataType::Binary),
            (Self::Topic, "topic", DataType::Utf8),
            (Self::Partition, "partition", DataType::Int32),
            (Self::Offset, "offset", DataType::Int64),
            (Self::Timestamp, "timestamp", timestamp_type()),
            (Self::TimestampType, "timestampType", DataType::Int32),
            (Self::Headers, "headers", array_type(DataType::Struct(header_fields()))),
        ];
        let columns = columns.into_iter().filter(move |it| has_headers || it.0 != Self::Headers);
        columns.map(|(it, name, data_type)| (it, Field::new(name, data_type, true)))
    }
}

fn header_fields() -> Fields {
    let fields = [("key", DataType::Utf8), ("value", DataType::Binary)];
    fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

pub(super) struct Records {
    /// The values, if they are to be decoded. A record without one is then only counted.
    pub(super) values: Option<Messages>,
    /// The offsets, if there are no `values` to hold them.
    pub(super) offsets: Vec<u64>,
    pub(super) tombstones: u64,
    /// How many are kept, and their size.
    pub(super) len: usize,
    pub(super) bytes: usize,
    /// It is full with this many, however small they are.
    pub(super) max_len: usize,
    pub(super) partition: Partition,
    columns: Vec<Column>,
}

enum Column {
    Key(BinaryBuilder),
    Value(BinaryBuilder),
    Topic,
    Partition,
    Offset(Int64Builder),
    Timestamp(TimestampMicrosecondBuilder),
    TimestampType(Int32Builder),
    Headers(Box<Headers>),
}

struct Headers {
    keys: StringBuilder,
    values: BinaryBuilder,
    counts: Vec<usize>,
}

impl Records {
    pub(super) fn new(partition: &Partition, metadata: &[Metadata], is_decoded: bool) -> Self {
        let column = |metadata: &Metadata| match metadata {
            Metadata::Key => Column::Key(BinaryBuilder::new()),
            Metadata::Value => Column::Value(BinaryBuilder::new()),
            Metadata::Topic => Column::Topic,
            Metadata::Partition => Column::Partition,
            Metadata::Offset => Column::Offset(Int64Builder::new()),
            Metadata::Timestamp => Column::Timestamp(TimestampMicrosecondBuilder::new()),
            Metadata::TimestampType => Column::TimestampType(Int32Builder::new()),
            Metadata::Headers => {
                let (keys, values) = (StringBuilder::new(), BinaryBuilder::new());
                Column::Headers(Box::new(Headers { keys, values, counts: Vec::new() }))
            }
        };
        Self {
            values: is_decoded.then(|| Messages::new(partition.topic.clone(), partition.number)),
            offsets: Vec::new(),
            tombstones: 0,
            len: 0,
            bytes: 0,
            max_len: usize::MAX,
            partition: partition.clone(),
            columns: metadata.iter().map(column).collect(),
        }
    }

    /// Drops all that has been added.
    pub(super) fn clear(&mut self) {
        let metadata = self.columns.iter().map(|column| match column {
            Column::Key(_) => Metadata::Key,
            Column::Value(_) => Metadata::Value,
            Column::Topic => Metadata::Topic,
            Column::Partition => Metadata::Partition,
            Column::Offset(_) => Metadata::Offset,
            Column::Timestamp(_) => Metadata::Timestamp,
            Column::TimestampType(_) => Metadata::TimestampType,
            Column::Headers(_) => Metadata::Headers,
        });
        let empty = Self::new(&self.partition, &Vec::from_iter(metadata), self.values.is_some());
        *self = Self { max_len: self.max_len, ..empty };
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.len >= self.max_len
    }

    #[inline]
    pub(super) fn add(&mut self, message: &Message) {
        let (key, value) = (message.key(), message.value());
        match (&mut self.values, value) {
            (Some(values), Some(value)) => values.push(message.offset() as u64, value),
            (Some(_), None) => return self.tombstones += 1,
            (None, _) => self.offsets.push(message.offset() as u64),
        }
        self.len += 1;
        self.bytes += key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        for column in &mut self.columns {
            match column {
                Column::Key(keys) => keys.append_option(key),
                Column::Value(values) => values.append_option(value),
                Column::Topic | Column::Partition => {}
                Column::Offset(offsets) => offsets.append_value(message.offset()),
                Column::Timestamp(times) => {
                    let micros = message.timestamp().0.saturating_mul(1000);
                    times.append_option((0..=MAX_TIMESTAMP).contains(&micros).then_some(micros));
                }
                Column::TimestampType(kinds) => kinds.append_value(message.timestamp().1),
                Column::Headers(headers) => self.bytes += headers.add(message),
            }
        }
    }

    /// The columns of metadata, with a row for each record that is kept.
    pub(super) fn finish(self) -> Vec<ArrayRef> {
        let Self { partition, len, columns, .. } = self;
        let finish = |column| -> ArrayRef {
            match column {
                Column::Key(mut bytes) | Column::Value(mut bytes) => Arc::new(bytes.finish()),
                Column::Topic => Arc::new(StringArray::new_repeated(&*partition.topic, len)),
                Column::Partition => Arc::new(Int32Array::from_value(partition.number, len)),
                Column::Offset(mut offsets) => Arc::new(offsets.finish()),
                Column::Timestamp(mut it) => Arc::new(it.finish().with_data_type(timestamp_type())),
                Column::TimestampType(mut kinds) => Arc::new(kinds.finish()),
                Column::Headers(headers) => headers.finish(),
            }
        };
        columns.into_iter().map(finish).collect()
    }
}

impl Headers {
    /// Gives the size of what it adds.
    fn add(&mut self, message: &Message) -> usize {
        let (mut count, mut bytes) = (0, 0);
        for (key, value) in message.headers() {
            self.keys.append_value(String::from_utf8_lossy(key));
            self.values.append_option(value);
            (count, bytes) = (count + 1, bytes + key.len() + value.map_or(0, <[u8]>::len));
        }
        self.counts.push(count);
        bytes
    }

    /// A record with no headers has null, as in Spark.
    fn finish(mut self) -> ArrayRef {
        let mut nulls = NullBufferBuilder::new(self.counts.len());
        self.counts.iter().for_each(|count| nulls.append(*count > 0));
        let pairs = vec![Arc::new(self.keys.finish()) as _, Arc::new(self.values.finish()) as _];
        let pairs = Arc::new(StructArray::new(header_fields(), pairs, None));
        let item = Arc::new(Field::new("item", DataType::Struct(header_fields()), true));
        Arc::new(ListArray::new(
            item,
            OffsetBuffer::from_lengths(self.counts),
            pairs,
            nulls.finish(),
        ))
    }
}
