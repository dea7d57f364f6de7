//! Encodes values in PostgreSQL's text format.

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use weir_core::Value;
use weir_core::text::write_plain;

use crate::Param;

/// Replaces the NUL character, which PostgreSQL text cannot contain.
const NUL: &str = "␀";

fn write_text(output: &mut Vec<u8>, value: Value<'_>) {
    let start = output.len();
    match value {
        Value::Text(text) if text.contains('\0') => output.extend(text.replace('\0', NUL).bytes()),
        value => write_plain(output, value, None),
    }
    // PostgreSQL's calendar has no year 0.
    if matches!(value, Value::Time(_)) && output[start..].starts_with(b"0000") {
        output[start + 3] = b'1';
        output.extend(b" BC");
    }
}

/// Writes `value` with the escapes of `COPY`.
#[inline]
pub fn write_escaped(output: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Null => output.extend(b"\\N"),
        Value::Text(text) if text.bytes().any(|byte| byte < b' ' || byte == b'\\') => {
            for byte in text.bytes() {
                match byte {
                    b'\\' => output.extend(b"\\\\"),
                    b'\t' => output.extend(b"\\t"),
                    b'\n' => output.extend(b"\\n"),
                    b'\r' => output.extend(b"\\r"),
                    0 => output.extend(NUL.bytes()),
                    _ => output.push(byte),
                }
            }
        }
        value => write_text(output, value),
    }
}

impl ToSql for Param<'_> {
    fn to_sql(
        &self,
        _: &Type,
        output: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match *self {
            Self::Value(Value::Null) => return Ok(IsNull::Yes),
            Self::Bytes(bytes) => output.extend_from_slice(bytes),
            Self::Value(value) => {
                let mut text = Vec::new();
                write_text(&mut text, value);
                output.extend_from_slice(&text);
            }
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if let Self::Bytes(_) = self {
            Format::Binary
        } else {
            Format::Text
        }
    }

    to_sql_checked!();
}
