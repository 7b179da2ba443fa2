//! Makes an Avro schema fit for the library that decodes by it.

use std::collections::HashSet;

use arrow_avro::schema::AvroSchema;
use serde_json::Value;

/// The schema as the library takes it, or why it cannot be used.
pub(super) fn prepare(mut schema: Value) -> Result<AvroSchema, String> {
    simplify(&mut schema);
    takes_no_bytes(&schema, "", &mut HashSet::new())?;
    Ok(AvroSchema::new(schema.to_string()))
}

/// Makes UUIDs plain strings, which the library would turn into bytes, and splits each full name in
/// two, since the library would not find it again.
fn simplify(part: &mut Value) {
    if part["type"] == "string" && part["logicalType"] == "uuid" {
        part.as_object_mut().map(|members| members.remove("logicalType"));
    }
    if ["record", "enum", "fixed"].iter().any(|kind| part["type"] == *kind)
        && let Some((namespace, name)) = part["name"].as_str().and_then(|it| it.rsplit_once('.'))
    {
        (part["namespace"], part["name"]) = (namespace.into(), name.into());
    }
    match part {
        Value::Object(members) => members.values_mut().for_each(simplify),
        Value::Array(items) => items.iter_mut().for_each(simplify),
        _ => {}
    }
}

/// Whether a value of this type is written as nothing. The full names of such types go in `empty`.
///
/// It refuses an array of them, in which a few bytes stand for billions of items to decode.
fn takes_no_bytes(
    part: &Value,
    namespace: &str,
    empty: &mut HashSet<String>,
) -> Result<bool, String> {
    let namespace = part["namespace"].as_str().unwrap_or(namespace);
    let mut is_empty = |part: &Value| takes_no_bytes(part, namespace, empty);
    let is_so = match (part, part["type"].as_str()) {
        (Value::String(name), _) => {
            let names = [format!("{namespace}.{name}"), format!(".{name}"), name.clone()];
            return Ok(name == "null" || names.iter().any(|name| empty.contains(name)));
        }
        (Value::Array(branches), _) => {
            return branches.iter().try_for_each(|it| is_empty(it).map(drop)).map(|()| false);
        }
        (_, Some("array")) if is_empty(&part["items"])? => {
            return Err("it has an array whose items hold nothing, such as nulls or empty records"
                .to_owned());
        }
        (_, Some("array")) => return Ok(false),
        (_, Some("map")) => return is_empty(&part["values"]).map(|_| false),
        (_, Some("fixed")) => part["size"] == 0,
        (_, Some("record" | "error")) => {
            let mut fields = part["fields"].as_array().into_iter().flatten();
            fields
                .try_fold(true, |are_all, field| is_empty(&field["type"]).map(|it| it && are_all))?
        }
        (Value::Object(_), _) => return is_empty(&part["type"]),
        _ => return Ok(false),
    };
    if is_so && let Some(name) = part["name"].as_str() {
        empty.insert(format!("{namespace}.{name}"));
    }
    Ok(is_so)
}
