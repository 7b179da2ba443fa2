//! Which of a file's columns fill which of a query's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_empty_array, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Fields};
use arrow::util::display::array_value_to_string;
use weirql_types::display::json_string;
use weirql_types::{Error, Result};

use super::{Converter, inferred_type, nested_fields, sql_type};
use crate::read::decode::report::Malformed;
use crate::read::location::locator::NumberedRows;
use crate::read::{Decoder, OpenFile, RowLocation, SplitReport};

/// Converts the batches of one file.
pub(crate) struct ColumnMapping {
    pub(crate) decoder: Arc<Decoder>,
    pub(crate) file: OpenFile,
    /// The file's columns that are read, in order.
    pub(crate) read: Vec<usize>,
    /// For each output column, its place among those read.
    pub(crate) sources: Vec<Option<usize>>,
}

impl ColumnMapping {
    /// Refuses `stored` columns that cannot fill the query's. `type_of` gives the type in which the
    /// column at an index is decoded.
    pub(crate) fn new(
        decoder: &Arc<Decoder>,
        file: &OpenFile,
        stored: &Fields,
        type_of: impl Fn(usize) -> Result<DataType>,
    ) -> Result<Self> {
        let names: Vec<_> = stored.iter().map(|field| field.name().as_str()).collect();
        let places = decoder.find_columns(&file.name, &names)?;
        let roots: Vec<_> = decoder.scan.iter().map(|column| places[column.index]).collect();
        for (field, root) in decoder.output.fields().iter().zip(&roots) {
            let Some(root) = root else { continue };
            let own = type_of(*root)?;
            converter(decoder)
                .convert(&new_empty_array(&own), field.data_type())
                .map_err(|error| in_column(error, file, field))?;
            nested_fields::check(decoder, &file.name, field, &sql_type(&own))?;
        }
        let mut read: Vec<_> = roots.iter().flatten().copied().collect();
        read.sort_unstable();
        read.dedup();
        let sources = roots.iter().map(|root| read.binary_search(root.as_ref()?).ok()).collect();
        Ok(Self { decoder: decoder.clone(), file: file.clone(), read, sources })
    }

    /// For each column that the query receives, its value as one row, if no stored column fills it.
    pub(crate) fn constants(&self) -> Vec<Option<ArrayRef>> {
        self.decoder.constants(|place| self.sources[place].is_none())
    }

    /// Brings a batch of the columns that are read to the output's types, and adds its rows to the
    /// `report` of a split that has `before` rows of the file before it.
    ///
    /// `unconverted` is offered each output column, and returns those that stay as they are.
    pub(crate) fn convert(
        &self,
        stored: &RecordBatch,
        before: u64,
        report: &mut SplitReport,
        mut unconverted: impl FnMut(usize, &ArrayRef) -> Option<ArrayRef>,
    ) -> Result<(RecordBatch, NumberedRows)> {
        let Self { decoder, file, sources, .. } = self;
        let len = stored.num_rows();
        let before = before + report.rows + report.malformed;
        let mut converter = converter(decoder);
        let mut arrays = Vec::new();
        for (index, field) in decoder.output.fields().iter().enumerate() {
            let Some(array) = sources[index].map(|source| stored.column(source)) else {
                arrays.push(new_null_array(field.data_type(), len));
                continue;
            };
            arrays.push(if let Some(kept) = unconverted(index, array) {
                kept
            } else {
                let earlier = converter.type_errors.len();
                let converted = converter.convert_field(array, field);
                if let Some((row, _)) = converter.type_errors.get(earlier) {
                    let number = before + *row as u64 + 1;
                    inferred_type::check(decoder, field, array, *row).map_err(|error| {
                        error.context(format!(
                            "{}, row {number}, column `{}`",
                            file.name,
                            field.name()
                        ))
                    })?;
                }
                converted.map_err(|error| in_column(error, file, field))?
            });
        }
        let batch = decoder.batch(arrays, len)?;

        let mut type_errors = converter.type_errors;
        type_errors.sort_by_key(|(row, _)| *row);
        type_errors.dedup_by_key(|(row, _)| *row);
        let mut kept = vec![true; if type_errors.is_empty() { 0 } else { len }];
        let mut counted = 0;
        for (row, fault) in type_errors {
            report.rows += (row - counted) as u64;
            let place = RowLocation::Row(before + row as u64 + 1);
            let describe =
                || (Malformed { input: file.name.clone(), place, fault }, raw(stored, row));
            kept[row] = report.count_bad_row(decoder, describe)?;
            counted = row + usize::from(!kept[row]);
        }
        report.rows += (len - counted) as u64;
        let locator = NumberedRows { file: file.name.clone(), before, kept: kept.clone() };
        if kept.is_empty() {
            return Ok((batch, locator));
        }
        Ok((filter_record_batch(&batch, &BooleanArray::from(kept))?, locator))
    }
}

fn converter(decoder: &Decoder) -> Converter<'_> {
    Converter::for_types(&decoder.options().rules, decoder.layout.is_inferred)
}

fn in_column(error: Error, file: &OpenFile, column: &Field) -> Error {
    error.context(format!("{}, column `{}`", file.name, column.name()))
}

/// The stored values of a row, as a JSON object of strings.
fn raw(stored: &RecordBatch, row: usize) -> Vec<u8> {
    let mut json = vec![b'{'];
    for (field, array) in stored.schema_ref().fields().iter().zip(stored.columns()) {
        if json.len() > 1 {
            json.push(b',');
        }
        json_string(field.name(), &mut json);
        json.push(b':');
        match array_value_to_string(array, row) {
            Ok(value) if array.is_valid(row) => json_string(&value, &mut json),
            _ => json.extend_from_slice(b"null"),
        }
    }
    json.push(b'}');
    json
}
