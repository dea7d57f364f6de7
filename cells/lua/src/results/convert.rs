//! Converts one Lua value to a field type.

use std::collections::HashSet;

use weir_core::text::{compact_json, quote_text, write_json};
use weir_core::time::{TimeFormat, checked_instant};
use weir_core::{Scalar, Type, Value, number};

use super::error::ConversionError;
use crate::decimal::Decimal;
use crate::owned_value::{Entries, OwnedValue};

fn decode_utf8(bytes: &[u8]) -> Result<&str, ConversionError> {
    std::str::from_utf8(bytes).map_err(|_| ConversionError::InvalidUtf8(quote_text(bytes)))
}

/// Formats the decimal `text` like a float of the same value, independently of its scale.
fn format_decimal(text: &str) -> String {
    match Decimal::parse(text.as_bytes()) {
        Some(decimal) => format!("{:.1}", decimal.normalize()),
        None => text.to_owned(),
    }
}

/// Formats a `value` that is not a collection. Bytes are formatted in hexadecimal.
fn format_primitive(value: &OwnedValue) -> Result<String, ConversionError> {
    Ok(match value {
        OwnedValue::Bool(value) => value.to_string(),
        OwnedValue::Int(value) => value.to_string(),
        OwnedValue::Decimal(text) => format_decimal(text),
        // The addition converts -0.0 to 0.0.
        OwnedValue::Float(value) if value.is_finite() => Value::Float(value + 0.0).to_string(),
        OwnedValue::Float(value) => return Err(ConversionError::NotFinite(*value)),
        OwnedValue::Text(text) | OwnedValue::GeoJson(text) => decode_utf8(text)?.to_owned(),
        OwnedValue::Bytes { contents, .. } => {
            contents.iter().map(|byte| format!("{byte:02x}")).collect()
        }
        _ => return Err(ConversionError::Collection),
    })
}

/// Whether the keys of `entries` are 1, 2, 3 and so on.
fn is_sequence(entries: &Entries) -> bool {
    entries
        .iter()
        .zip(1..)
        .all(|((key, _), index)| *key == OwnedValue::Int(index))
}

fn write_json_array<'a>(
    output: &mut Vec<u8>,
    items: impl Iterator<Item = &'a OwnedValue>,
) -> Result<(), ConversionError> {
    output.push(b'[');
    for (index, item) in items.enumerate() {
        if index > 0 {
            output.push(b',');
        }
        write_json_value(output, item)?;
    }
    output.push(b']');
    Ok(())
}

fn write_json_object(output: &mut Vec<u8>, entries: &Entries) -> Result<(), ConversionError> {
    // Keys of different types, such as 1 and "1", can have the same text.
    let can_collide = entries
        .iter()
        .any(|(key, _)| !matches!(key, OwnedValue::Text(_)));
    let mut written_names = HashSet::new();
    output.push(b'{');
    for (index, (key, value)) in entries.iter().enumerate() {
        if index > 0 {
            output.push(b',');
        }
        let name = format_primitive(key)?;
        if can_collide && !written_names.insert(name.clone()) {
            return Err(ConversionError::DuplicateJsonKey(quote_text(name)));
        }
        write_json(output, Value::Text(&name), Type::String, None);
        output.push(b':');
        write_json_value(output, value)?;
    }
    output.push(b'}');
    Ok(())
}

fn write_geojson(output: &mut Vec<u8>, text: &str) -> Result<(), ConversionError> {
    if let Err(cause) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
        let text = quote_text(text);
        return Err(ConversionError::InvalidGeoJson { text, cause });
    }
    let mut compacted = String::new();
    compact_json(text, &mut compacted);
    output.extend_from_slice(compacted.as_bytes());
    Ok(())
}

fn write_json_value(output: &mut Vec<u8>, value: &OwnedValue) -> Result<(), ConversionError> {
    match value {
        OwnedValue::Nil | OwnedValue::BackReference(_) => output.extend_from_slice(b"null"),
        OwnedValue::Text(_) | OwnedValue::Bytes { .. } => {
            let text = format_primitive(value)?;
            write_json(output, Value::Text(&text), Type::String, None);
        }
        OwnedValue::GeoJson(text) => write_geojson(output, decode_utf8(text)?)?,
        OwnedValue::List(items) => write_json_array(output, items.iter())?,
        OwnedValue::Table(entries) if is_sequence(entries) => {
            write_json_array(output, entries.iter().map(|(_, item)| item))?;
        }
        OwnedValue::Map(entries)
        | OwnedValue::Table(entries)
        | OwnedValue::Record { bins: entries, .. } => {
            write_json_object(output, entries)?;
        }
        _ => output.extend_from_slice(format_primitive(value)?.as_bytes()),
    }
    Ok(())
}

/// Formats `value` as JSON text.
pub fn format_json(value: &OwnedValue) -> Result<String, ConversionError> {
    let mut json = Vec::new();
    write_json_value(&mut json, value)?;
    String::from_utf8(json)
        .map_err(|error| ConversionError::InvalidUtf8(quote_text(error.as_bytes())))
}

/// Converts `value` to the field type `ty`. Nil becomes null.
pub fn convert_to_scalar(value: &OwnedValue, ty: Type) -> Result<Scalar, ConversionError> {
    Ok(match (value, ty) {
        (OwnedValue::Nil, _) => Scalar::Null,
        (_, Type::Json) => Value::Text(&format_json(value)?).into(),
        (OwnedValue::Bool(value), Type::Bool) => Value::Bool(*value).into(),
        (OwnedValue::Int(value), Type::Int) => Value::Int(*value).into(),
        (OwnedValue::Int(microseconds), Type::Timestamp) => {
            let time =
                checked_instant(*microseconds).ok_or(ConversionError::TimestampOutOfRange)?;
            Value::Time(time).into()
        }
        (OwnedValue::Text(text), Type::Timestamp) => {
            Value::Time(TimeFormat::default().parse(text)?).into()
        }
        (_, Type::String) => Value::Text(&format_primitive(value)?).into(),
        (_, Type::Bool | Type::Timestamp) => {
            return Err(ConversionError::TypeMismatch {
                text: quote_text(format_primitive(value)?),
                expected_type: ty,
            });
        }
        _ => number::parse(format_primitive(value)?.as_bytes(), ty)?.into(),
    })
}
