//! The text of a sequence of values, for `list` and `string_agg`.

use weir_core::text::write_json;
use weir_core::{Type, Value};

use crate::accumulator::ResultError;

const MAX_TEXT_BYTES: usize = 1 << 30;

/// How a sequence is written.
#[derive(Clone)]
pub(super) enum SequenceFormat {
    JsonArray { item_type: Type },
    Joined { separator: String },
}

impl SequenceFormat {
    pub fn get_result_type(&self) -> Type {
        match self {
            Self::JsonArray { .. } => Type::Json,
            Self::Joined { .. } => Type::String,
        }
    }

    /// Returns the text of `values`, which is built in the empty `buffer`.
    pub fn write_values<'a, 'v>(
        &self,
        values: impl IntoIterator<Item = Value<'v>>,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        for (index, value) in values.into_iter().enumerate() {
            match self {
                Self::JsonArray { item_type } => {
                    buffer.push(if index == 0 { b'[' } else { b',' });
                    let value = match (item_type, value) {
                        (Type::Timestamp, Value::Int(instant)) => Value::Time(instant),
                        _ => value,
                    };
                    write_json(buffer, value, *item_type, None);
                }
                Self::Joined { separator } => {
                    if index > 0 {
                        buffer.extend_from_slice(separator.as_bytes());
                    }
                    buffer.extend_from_slice(value.as_text().as_bytes());
                }
            }
            if buffer.len() >= MAX_TEXT_BYTES {
                return Err(ResultError::TextTooLong);
            }
        }
        if let Self::JsonArray { .. } = self {
            buffer.push(b']');
        }
        Ok(Value::Text(std::str::from_utf8(buffer).unwrap_or_default()))
    }
}
