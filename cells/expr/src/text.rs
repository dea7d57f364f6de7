//! Serializes values as plain text and as JSON.

use std::fmt;

use crate::column::Column;
use crate::decimal;
use crate::digits::write_integer;
use crate::field::{Fields, Type};
pub use crate::quote::{escape_control_characters, quote_text};
use crate::time::{self, Zone};
use crate::value::Value;

/// Appends `value` to `output` without quotes or escapes. A null appends nothing. A timestamp is
/// written in `zone`, or in UTC if `zone` is `None`.
#[inline]
pub fn write_plain(output: &mut Vec<u8>, value: Value<'_>, zone: Option<&Zone>) {
    match value {
        Value::Null => {}
        Value::Bool(value) => output.extend_from_slice(if value { b"true" } else { b"false" }),
        Value::Int(value) => write_integer(output, value),
        Value::Float(value) => {
            output.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
        }
        Value::Decimal(digits, scale) => decimal::write(output, digits, scale),
        Value::Text(text) => output.extend_from_slice(text.as_bytes()),
        Value::Time(micros) => time::write_timestamp(output, micros, zone),
    }
}

/// Appends `value`, which has type `ty`, to `output` as JSON. Numbers keep all their digits.
#[inline]
pub fn write_json(output: &mut Vec<u8>, value: Value<'_>, ty: Type, zone: Option<&Zone>) {
    match value {
        Value::Null => output.extend_from_slice(b"null"),
        // Writing to a vector cannot fail.
        Value::Text(text) if ty != Type::Json => drop(serde_json::to_writer(output, text)),
        Value::Time(_) => {
            output.push(b'"');
            write_plain(output, value, zone);
            output.push(b'"');
        }
        _ => write_plain(output, value, zone),
    }
}

/// Formats a value as [`write_plain`] does in UTC, except that a null is `null`.
impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_null() {
            return formatter.write_str("null");
        }
        let mut bytes = Vec::new();
        write_plain(&mut bytes, *self, None);
        formatter.write_str(std::str::from_utf8(&bytes).unwrap_or_default())
    }
}

/// Serializes rows as JSON objects.
pub struct JsonRowWriter {
    members: Vec<JsonMember>,
    zone: Option<Zone>,
}

struct JsonMember {
    /// The bytes before the value: a comma unless the member is the first, the key, and a colon.
    prefix: Vec<u8>,
    ty: Type,
}

impl JsonRowWriter {
    /// Creates a writer for rows with `fields`. Timestamps are written in `zone`, or else in UTC.
    pub fn new(fields: &Fields, zone: Option<Zone>) -> Self {
        let mut members = Vec::with_capacity(fields.len());
        for field in fields.iter() {
            let mut prefix = Vec::new();
            if !members.is_empty() {
                prefix.push(b',');
            }
            write_json(&mut prefix, Value::Text(&field.name), Type::String, None);
            prefix.push(b':');
            members.push(JsonMember {
                prefix,
                ty: field.ty,
            });
        }
        Self { members, zone }
    }

    /// Appends `row` of `columns` to `output` as one JSON object.
    pub fn write(&self, output: &mut Vec<u8>, columns: &[Column<'_>], row: usize) {
        output.push(b'{');
        for (member, column) in self.members.iter().zip(columns) {
            output.extend_from_slice(&member.prefix);
            write_json(output, column.get(row), member.ty, self.zone.as_ref());
        }
        output.push(b'}');
    }
}

/// Appends the valid JSON text `json` to `output` without the whitespace between its tokens, so
/// that it fits on one line.
pub fn compact_json(json: &str, output: &mut String) {
    // Unlike `all`, a fold has no early exit, so the compiler vectorizes it.
    if json
        .bytes()
        .fold(true, |is_compact, byte| is_compact & (byte > b' '))
    {
        return output.push_str(json);
    }
    let mut is_in_string = false;
    let mut is_escaped = false;
    for character in json.chars() {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        if is_in_string || !character.is_ascii_whitespace() {
            output.push(character);
        }
    }
}
