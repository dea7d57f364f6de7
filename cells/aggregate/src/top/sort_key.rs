//! The encoding of the sort keys of `top`. It is part of the store format.

use weir_core::Value;

/// The first byte of each part of a sort key.
const NULL_FIRST_PREFIX: u8 = 0;
const VALUE_PREFIX: u8 = 1;
const NULL_LAST_PREFIX: u8 = 2;

/// Appends one part of a sort key. Sort keys compare as byte strings, and are equal exactly if
/// their values are.
#[inline(always)]
pub fn encode_sort_value(
    value: Value<'_>,
    descending: bool,
    nulls_first: bool,
    output: &mut Vec<u8>,
) {
    if value.is_null() {
        return output.push(match nulls_first {
            true => NULL_FIRST_PREFIX,
            false => NULL_LAST_PREFIX,
        });
    }
    output.push(VALUE_PREFIX);
    let mask = -i64::from(descending);
    // Flipping the sign bit gives signed numbers the order of their big-endian bytes.
    let to_bytes = |number: i64| (number ^ i64::MIN ^ mask).to_be_bytes();
    match value {
        Value::Null => {}
        Value::Bool(value) => output.push(u8::from(value != descending)),
        Value::Int(value) | Value::Time(value) => output.extend_from_slice(&to_bytes(value)),
        Value::Float(value) => {
            // A negative float is greater if its magnitude is smaller.
            let bits = value.to_bits() as i64;
            let ordered_bits = if bits < 0 { bits ^ i64::MAX } else { bits };
            output.extend_from_slice(&to_bytes(ordered_bits));
        }
        Value::Decimal(digits, _) => {
            output.extend_from_slice(&(digits ^ i128::MIN ^ i128::from(mask)).to_be_bytes());
        }
        Value::Text(text) => {
            // UTF-8 has no byte 255, so adding 1 leaves 0 free as a terminator.
            output.extend(text.bytes().map(|byte| (byte + 1) ^ mask as u8));
            output.push(mask as u8);
        }
    }
}
