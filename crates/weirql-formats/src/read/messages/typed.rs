//! Messages in a format with types of its own, which are brought to the declared ones.

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::Schema;
use weirql_types::{Error, Result};

use super::{MessageDecoder, MessageRows, Messages, TypedMessages};
use crate::read::decode::excerpt::list;
use crate::read::decode::fault::Fault;
use crate::read::decode::output::batch_rows;
use crate::read::decode::report::Malformed;
use crate::read::schema::name_index::NameIndex;
use crate::read::typed::Converter;
use crate::read::{RowLocation, SplitReport};

/// The output columns, and the rows in which a value did not fit.
type Converted = (Vec<ArrayRef>, Vec<(usize, Fault)>);

impl MessageDecoder {
    /// Refuses a schema whose rows can never fill the columns.
    pub(super) fn check(&self, stored: &Schema) -> Result<()> {
        let names: Vec<_> = stored.fields().iter().map(|field| field.name().as_str()).collect();
        self.decoder.find_columns("the schema", &names)?;
        self.convert("", &RecordBatch::new_empty(stored.clone().into())).map(drop)
    }

    /// Puts `parts`, which have each of the messages once, in order, and adds them to `report`.
    pub(super) fn decode_typed(
        &self,
        messages: &Messages,
        parts: Vec<TypedMessages>,
        report: &mut SplitReport,
    ) -> Result<MessageRows> {
        let (decoder, count) = (&*self.decoder, messages.offsets.len());
        let nulls = decoder.output.fields().iter().map(|it| new_null_array(it.data_type(), 1));
        let mut sources: Vec<Vec<_>> = vec![nulls.collect()];
        // For each message, its source and its row there. One that is broken has the row of nulls.
        let (mut places, mut faults) = (vec![(0, 0); count], Vec::new());
        for TypedMessages { messages: indices, rows } in parts {
            match rows.and_then(|rows| self.convert(&messages.topic, &rows)) {
                Ok((arrays, type_errors)) => {
                    (0..).zip(&indices).for_each(|(row, it)| places[*it] = (sources.len(), row));
                    faults
                        .extend(type_errors.into_iter().map(|(row, fault)| (indices[row], fault)));
                    sources.push(arrays);
                }
                Err(error) => faults.extend(indices.into_iter().map(|index| {
                    let help = error.help().unwrap_or("check how the producer encodes its values");
                    (index, Fault::new(messages.value(index), error.message(), help))
                })),
            }
        }
        faults.sort_by_key(|(index, _)| *index);
        faults.dedup_by_key(|(index, _)| *index);

        let (mut faults, mut rows) = (faults.into_iter().peekable(), MessageRows::default());
        for index in 0..count {
            if let Some((_, fault)) = faults.next_if(|(faulty, _)| *faulty == index) {
                let place = RowLocation::Message(messages.partition, messages.offsets[index]);
                let malformed = Malformed { input: messages.topic.clone(), place, fault };
                if !report.count_bad_row(decoder, || (malformed, messages.value(index)))? {
                    continue;
                }
            }
            report.rows += 1;
            rows.origins.push(index as u32);
        }
        let row_bytes = decoder.fixed_bytes.max(messages.text.len() / count.max(1));
        for origins in rows.origins.chunks(batch_rows(row_bytes)) {
            let places: Vec<_> = origins.iter().map(|index| places[*index as usize]).collect();
            let column = |column: usize| {
                let arrays: Vec<_> = sources.iter().map(|arrays| &*arrays[column]).collect();
                interleave(&arrays, &places)
            };
            let arrays = (0..decoder.scan.len()).map(column).collect::<Result<_, _>>()?;
            rows.batches.push(decoder.batch(arrays, origins.len())?);
        }
        Ok(rows)
    }

    fn convert(&self, topic: &str, stored: &RecordBatch) -> Result<Converted> {
        let (decoder, fields) = (&*self.decoder, stored.schema_ref().fields());
        let own: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
        decoder.find_columns(&format!("a schema of the topic {topic}"), &own).map_err(|_| {
            Error::data(format!("has none of the columns, but {}", list(&own)))
                .with_help("name the columns as the schema names its fields")
        })?;
        let (names, mut converter) =
            (NameIndex::of(fields), Converter::new(&decoder.options().rules));
        let mut arrays = Vec::new();
        for field in decoder.output.fields() {
            arrays.push(match names.find(field.name()) {
                None => new_null_array(field.data_type(), stored.num_rows()),
                Some(index) => {
                    converter.convert_field(stored.column(index), field).map_err(|it| {
                        it.context(format!("does not fit the column `{}`", field.name()))
                    })?
                }
            });
        }
        Ok((arrays, converter.type_errors))
    }
}
