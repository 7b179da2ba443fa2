//! Finds the struct fields that only a file has, or only its source.

use arrow::datatypes::{DataType, Field, Fields};
use weirql_types::{Error, Result, nearest};

use crate::read::Decoder;
use crate::read::decode::excerpt::list;
use crate::read::schema::map_entries::entry_fields;
use crate::read::schema::name_index::NameIndex;

/// Treats a struct's fields as columns are treated, where the file has `column` as `stored`.
pub(super) fn check(
    decoder: &Decoder,
    file: &str,
    column: &Field,
    stored: &DataType,
) -> Result<()> {
    for missing in unmatched(column.name(), column.data_type(), stored) {
        let fault = format!("{file} has no field {}", list(&[&missing.path]));
        let others = || missing.others.iter().map(|field| field.name().as_str());
        let help = || match nearest(missing.name, others()) {
            Some(near) if !decoder.layout.is_inferred => format!("did you mean {}?", list(&[near])),
            _ => format!("its fields there are {}", list(&Vec::from_iter(others()))),
        };
        if decoder.read_context.has_one_input {
            return Err(Error::data(fault).with_help(help()));
        }
        decoder.warn(&format!("missing {}", missing.path), || {
            format!("{fault}, which is null wherever a file lacks it; {}", help())
        });
    }
    if decoder.layout.is_inferred {
        let new = unmatched(column.name(), stored, column.data_type());
        new.iter().for_each(|field| decoder.warn_of_new(file, "field", &field.path));
    }
    Ok(())
}

/// A field that one type has and another lacks.
struct Unmatched<'a> {
    /// Its name after those of the fields around it, with dots between.
    path: String,
    name: &'a str,
    /// The fields that the other type has at that place.
    others: &'a Fields,
}

/// The fields of `own`, at any depth, that `other` lacks. Both are SQL types of the column `path`.
fn unmatched<'a>(path: &str, own: &'a DataType, other: &'a DataType) -> Vec<Unmatched<'a>> {
    match (own, other) {
        (DataType::List(own), DataType::List(other)) => {
            unmatched(path, own.data_type(), other.data_type())
        }
        (DataType::Map(own, _), DataType::Map(other, _)) => {
            let parts = entry_fields(own).iter().zip(entry_fields(other).iter());
            parts
                .flat_map(|(own, other)| unmatched(path, own.data_type(), other.data_type()))
                .collect()
        }
        (DataType::Struct(own), DataType::Struct(other)) => {
            let (names, mut found) = (NameIndex::of(other), Vec::new());
            for field in own {
                let path = format!("{path}.{}", field.name());
                match names.find(field.name()) {
                    Some(at) => {
                        found.extend(unmatched(&path, field.data_type(), other[at].data_type()))
                    }
                    None => found.push(Unmatched { path, name: field.name(), others: other }),
                }
            }
            found
        }
        _ => Vec::new(),
    }
}
