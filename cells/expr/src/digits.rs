//! Formats integers eight digits at a time.

const DIGIT_LIMIT: u64 = 100_000_000;
const ASCII_ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// Returns the eight decimal digits of `value`, which is less than 10⁸, with the first digit in the
/// lowest byte. Each step halves the lanes, dividing all of them by one multiplication.
#[inline(always)]
fn split_digits(value: u32) -> u64 {
    let quads = u64::from(value / 10_000) | u64::from(value % 10_000) << 32;
    let high_pairs = ((quads * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = high_pairs | (quads - 100 * high_pairs) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - 10 * tens) << 8
}

/// Returns the text of `value`, which is less than 10⁸, padded with zeros.
#[inline(always)]
pub(crate) fn format_eight_digits(value: u32) -> [u8; 8] {
    (split_digits(value) | ASCII_ZEROS).to_le_bytes()
}

/// Appends `value`, which is less than 10⁸, with at least `min_length` digits, from 1 to 8.
#[inline(always)]
fn write_padded(output: &mut Vec<u8>, value: u32, min_length: u32) {
    let digits = split_digits(value);
    let zero_count = (digits.trailing_zeros() / 8).min(8 - min_length);
    // A fixed-size copy and a truncation are faster than a variable-size copy.
    output.extend_from_slice(&((digits | ASCII_ZEROS) >> (8 * zero_count)).to_le_bytes());
    output.truncate(output.len() - zero_count as usize);
}

/// Appends the digits of `value` to `output`.
#[inline(always)]
fn write_unsigned(output: &mut Vec<u8>, value: u64) {
    if value < DIGIT_LIMIT {
        write_padded(output, value as u32, 1);
    } else if value < DIGIT_LIMIT * DIGIT_LIMIT {
        write_padded(output, (value / DIGIT_LIMIT) as u32, 1);
        write_padded(output, (value % DIGIT_LIMIT) as u32, 8);
    } else {
        output.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
}

/// Appends `value` to `output`.
#[inline(always)]
pub(crate) fn write_integer(output: &mut Vec<u8>, value: i64) {
    if value < 0 {
        output.push(b'-');
    }
    write_unsigned(output, value.unsigned_abs());
}

/// Appends `magnitude` divided by 10 to the power of `scale`, which is from 1 to 8.
#[inline(always)]
pub(crate) fn write_fixed_point(output: &mut Vec<u8>, magnitude: u64, scale: u32) {
    let divisor = 10_u64.pow(scale);
    write_unsigned(output, magnitude / divisor);
    output.push(b'.');
    write_padded(output, (magnitude % divisor) as u32, scale);
}
