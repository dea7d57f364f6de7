//! Reads binary columns, as text or as hexadecimal digits.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringViewArray};
use arrow_schema::DataType;
use encoding_rs::UTF_8;
use weir_core::text::quote_text;

use crate::schema::{Notation, ValueError};

/// Whether a column holds byte strings of variable length.
pub fn is_binary(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView
    )
}

/// The values of a binary column as hexadecimal digits. `None` for a column of another type.
pub fn convert_to_hex(array: &ArrayRef) -> Option<ArrayRef> {
    let hex: StringViewArray = if let Some(fixed) = array.as_fixed_size_binary_opt() {
        fixed.iter().map(|bytes| bytes.map(encode_hex)).collect()
    } else if is_binary(array.data_type()) {
        (0..array.len())
            .map(|row| {
                get_bytes(array, row)
                    .filter(|_| array.is_valid(row))
                    .map(encode_hex)
            })
            .collect()
    } else {
        return None;
    };
    Some(Arc::new(hex))
}

/// Decodes `bytes` into `buffer` as UTF-8.
pub fn decode_text<'a>(
    bytes: &[u8],
    notation: &Notation,
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [u8], ValueError> {
    let encoding = notation.binary_encoding.unwrap_or(UTF_8);
    let Some(decoded) = encoding.decode_without_bom_handling_and_without_replacement(bytes) else {
        return Err(ValueError::Syntax(format!(
            "{} is binary, not {} text; declare the field with `hex = true` (`--type COLUMN=hex`) \
             to read hexadecimal digits, or set {} if it is text",
            quote_text(bytes),
            encoding.name(),
            notation.hint_style.format_key("encoding")
        )));
    };
    buffer.extend_from_slice(decoded.as_bytes());
    Ok(buffer)
}

/// Returns the value at `row` of a string or binary column. Old writers store text as binary.
pub fn get_bytes(array: &dyn Array, row: usize) -> Option<&[u8]> {
    Some(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
        DataType::Utf8View => array.as_string_view().value(row).as_bytes(),
        DataType::Binary => array.as_binary::<i32>().value(row),
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        _ => return None,
    })
}

/// Two lowercase hexadecimal digits for each byte.
pub fn encode_hex(bytes: &[u8]) -> String {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .collect()
}
