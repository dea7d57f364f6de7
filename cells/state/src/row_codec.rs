//! The encoding of a stored row, which is part of the store format.
//!
//! Each value has a tag byte, which is 0 for null. A number follows it in little-endian order. A
//! string follows it with a 32-bit length.

use weir_core::{CellError, Column, ColumnBuilder, Type, Value};

const NULL_TAG: u8 = 0;
const VALUE_TAG: u8 = 1;

/// Returns the number of bytes that [`encode_row`] appends.
#[inline]
pub fn measure_row(columns: &[Column<'_>], row: usize) -> usize {
    let measure_value = |column: &Column<'_>| match column.get(row) {
        Value::Null => 0,
        Value::Bool(_) => 1,
        Value::Int(_) | Value::Time(_) | Value::Float(_) => size_of::<i64>(),
        Value::Decimal(..) => size_of::<i128>(),
        Value::Text(text) => size_of::<u32>() + text.len(),
    };
    columns.len() + columns.iter().map(measure_value).sum::<usize>()
}

/// Appends `row` of `columns` to `output`.
#[inline]
pub fn encode_row(columns: &[Column<'_>], row: usize, output: &mut Vec<u8>) {
    for column in columns {
        let value = column.get(row);
        output.push(if value.is_null() { NULL_TAG } else { VALUE_TAG });
        match value {
            Value::Null => {}
            Value::Bool(value) => output.push(value.into()),
            Value::Int(value) | Value::Time(value) => {
                output.extend_from_slice(&value.to_le_bytes())
            }
            Value::Float(value) => output.extend_from_slice(&value.to_le_bytes()),
            Value::Decimal(digits, _) => output.extend(digits.to_le_bytes()),
            Value::Text(text) => {
                output.extend((text.len() as u32).to_le_bytes());
                output.extend_from_slice(text.as_bytes());
            }
        }
    }
}

/// Appends each value of the encoded row `bytes` to its builder. The values have the `types`.
///
/// # Errors
///
/// Returns [`CellError::State`] if `bytes` are corrupt.
#[inline]
pub fn decode_row(
    mut bytes: &[u8],
    types: &[Type],
    builders: &mut [ColumnBuilder],
) -> Result<(), CellError> {
    for (&ty, builder) in types.iter().zip(builders) {
        let value = decode_value(&mut bytes, ty)
            .ok_or_else(|| CellError::State(format!("a stored row has an invalid {ty}")))?;
        builder.push(value);
    }
    Ok(())
}

#[inline]
fn read_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (array, remaining) = bytes.split_first_chunk()?;
    *bytes = remaining;
    Some(*array)
}

#[inline]
fn decode_value<'a>(bytes: &mut &'a [u8], ty: Type) -> Option<Value<'a>> {
    if *bytes.split_off_first()? == NULL_TAG {
        return Some(Value::Null);
    }
    Some(match ty {
        Type::Null | Type::Bool => Value::Bool(*bytes.split_off_first()? != 0),
        Type::Int => Value::Int(i64::from_le_bytes(read_array(bytes)?)),
        Type::Timestamp => Value::Time(i64::from_le_bytes(read_array(bytes)?)),
        Type::Float => Value::Float(f64::from_le_bytes(read_array(bytes)?)),
        Type::Wide | Type::Decimal { .. } => {
            Value::Decimal(i128::from_le_bytes(read_array(bytes)?), ty.scale())
        }
        Type::String | Type::Json => {
            let length = u32::from_le_bytes(read_array(bytes)?) as usize;
            Value::Text(std::str::from_utf8(bytes.split_off(..length)?).ok()?)
        }
    })
}
