//! Fixed-point numbers of up to 38 digits. A number is `digits / 10^scale`.

use std::cmp::Ordering;

use arrow_buffer::i256;

/// The maximum precision of a decimal or a wide int.
pub const MAX_DIGITS: u8 = 38;

const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Returns `10^exponent`, for an `exponent` of at most 38.
#[inline]
pub fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

/// Returns `digits`, or `None` if it has more than `precision` digits.
#[inline]
pub fn check_precision(digits: i128, precision: u8) -> Option<i128> {
    (digits.unsigned_abs() < power_of_ten(precision) as u128).then_some(digits)
}

/// The decimal places to which a quotient is rounded when it is the result of an expression.
pub const QUOTIENT_SCALE: u8 = 18;

/// Returns `scale + 6`, limited to [`QUOTIENT_SCALE`] but never less than `scale`.
pub fn extend_scale(scale: u8) -> u8 {
    (scale + 6).min(QUOTIENT_SCALE).max(scale)
}

/// A rounding mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest value; ties to even.
    HalfEven,
    /// To the nearest value; ties away from zero.
    HalfAway,
    /// Towards negative infinity.
    Floor,
    /// Towards positive infinity.
    Ceil,
    /// Towards zero.
    Trunc,
}

impl Rounding {
    /// Rounds a `quotient` that was truncated towards zero. `sign` is the sign of the discarded
    /// part (0 if the division was exact), and `half` is how its magnitude compares with one half.
    /// Returns `None` on overflow.
    #[inline]
    pub(crate) fn round_quotient(self, quotient: i128, sign: i128, half: Ordering) -> Option<i128> {
        let is_away_from_zero = match self {
            Self::HalfEven => half.is_gt() || (half.is_eq() && quotient % 2 != 0),
            Self::HalfAway => half.is_ge(),
            Self::Floor => sign < 0,
            Self::Ceil => sign > 0,
            Self::Trunc => false,
        };
        quotient.checked_add(if is_away_from_zero { sign } else { 0 })
    }
}

/// Returns `dividend * 10^shift / divisor` with `rounding`, for a `shift` of at most 38. Returns
/// `None` if `divisor` is zero or the result has more than 38 digits.
pub fn divide(dividend: i128, shift: u8, divisor: i128, rounding: Rounding) -> Option<i128> {
    let quotient;
    let remainder;
    if let Some(scaled) = dividend.checked_mul(power_of_ten(shift)) {
        quotient = scaled.checked_div(divisor)?;
        remainder = scaled - quotient * divisor;
    } else {
        let scaled = i256::from_i128(dividend).checked_mul(i256::from_i128(power_of_ten(shift)))?;
        quotient = scaled.checked_div(i256::from_i128(divisor))?.to_i128()?;
        remainder = scaled
            .as_i128()
            .wrapping_sub(quotient.wrapping_mul(divisor));
    }
    let half = remainder
        .unsigned_abs()
        .cmp(&(divisor.unsigned_abs() - remainder.unsigned_abs()));
    check_precision(
        rounding.round_quotient(quotient, remainder.signum() * divisor.signum(), half)?,
        MAX_DIGITS,
    )
}

/// Converts `digits` from `from_scale` to `to_scale`. Returns `None` if the result has more than
/// 38 digits.
#[inline]
pub fn rescale(digits: i128, from_scale: u8, to_scale: u8, rounding: Rounding) -> Option<i128> {
    match to_scale.checked_sub(from_scale) {
        Some(shift) => check_precision(digits.checked_mul(power_of_ten(shift))?, MAX_DIGITS),
        None => divide(digits, 0, power_of_ten(from_scale - to_scale), rounding),
    }
}

/// Returns the float nearest to `digits / 10^scale`.
#[inline]
pub fn to_float(digits: i128, scale: u8) -> f64 {
    // Both operands are exact floats here, so the quotient is correctly rounded.
    if digits.unsigned_abs() < 1 << 53 && scale <= 18 {
        return digits as i64 as f64 / power_of_ten(scale) as i64 as f64;
    }
    let mut text = Vec::with_capacity(42);
    write(&mut text, digits, scale);
    fast_float2::parse(text).unwrap_or_default()
}

/// Returns the digits of the shortest decimal representation of `value`, rounded half to even to
/// `scale`. Returns `None` if there are more than 38.
#[inline]
pub fn from_float(value: f64, scale: u8) -> Option<i128> {
    // A decimal of up to 15 digits that converts back to `value` is its shortest representation.
    let factor = power_of_ten(scale.min(15)) as i64 as f64;
    let nearest = (value * factor + 0.5_f64.copysign(value)) as i64;
    if scale <= 15 && nearest.unsigned_abs() < 10_u64.pow(15) && nearest as f64 / factor == value {
        return Some(nearest.into());
    }
    parse(zmij::Buffer::new().format(value).as_bytes(), scale)
        .map(|parsed| parsed.digits)
        .ok()
}

/// The result of [`parse`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed {
    /// The digits at the requested scale, rounded half to even.
    pub digits: i128,
    /// Whether `digits` equals the text, with nothing lost to rounding.
    pub exact: bool,
}

/// The error of [`parse`]. Unlike a [`ParseError`](crate::ParseError), it does not allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecimalParseError {
    /// The text is not a number.
    #[error("the text is not a number")]
    Syntax,
    /// The number has more than 38 digits at the requested scale.
    #[error("the number has more than 38 digits")]
    OutOfRange,
}

/// Parses a number such as `-12.5` or `1.25e3`, and rounds it half to even to `scale`.
///
/// # Errors
/// Fails if `text` is not a number, or has more than 38 digits at `scale`.
pub fn parse(text: &[u8], scale: u8) -> Result<Parsed, DecimalParseError> {
    let (is_negative, unsigned) = match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    };
    let (mantissa, exponent) = split_exponent(unsigned).ok_or(DecimalParseError::Syntax)?;
    let point_index = mantissa
        .iter()
        .position(|&byte| byte == b'.')
        .unwrap_or(mantissa.len());
    let integer_part = &mantissa[..point_index];
    let fraction_part = mantissa.get(point_index + 1..).unwrap_or_default();
    let mut remaining = integer_part.iter().chain(fraction_part);
    if integer_part.len() + fraction_part.len() == 0 || !remaining.clone().all(u8::is_ascii_digit) {
        return Err(DecimalParseError::Syntax);
    }

    let digit_count = integer_part.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut digits: i128 = 0;
    // With 40 zeros appended to the mantissa, every number except zero has overflowed.
    for _ in 0..digit_count.min(mantissa.len() as i64 + 40) {
        if digits >= power_of_ten(MAX_DIGITS - 1) {
            return Err(DecimalParseError::OutOfRange);
        }
        digits = digits * 10 + remaining.next().map_or(0, |digit| i128::from(digit - b'0'));
    }

    let rounding_digit = if digit_count < 0 {
        b'0'
    } else {
        remaining.next().copied().unwrap_or(b'0')
    };
    let has_nonzero_tail = remaining.any(|&digit| digit != b'0');
    let rounds_up =
        rounding_digit > b'5' || (rounding_digit == b'5' && (has_nonzero_tail || digits % 2 == 1));
    digits += i128::from(rounds_up);
    let signed = if is_negative { -digits } else { digits };
    Ok(Parsed {
        digits: check_precision(signed, MAX_DIGITS).ok_or(DecimalParseError::OutOfRange)?,
        exact: rounding_digit == b'0' && !has_nonzero_tail,
    })
}

/// Splits `text` into its mantissa and its exponent, which defaults to 0. Returns `None` if the
/// exponent is invalid.
#[inline]
fn split_exponent(text: &[u8]) -> Option<(&[u8], i32)> {
    let Some(index) = text.iter().position(|byte| matches!(byte, b'e' | b'E')) else {
        return Some((text, 0));
    };
    let exponent = std::str::from_utf8(&text[index + 1..]).ok()?.parse().ok()?;
    Some((&text[..index], exponent))
}

/// Appends the number to `output` without an exponent, and with exactly `scale` decimal places.
#[inline]
pub fn write(output: &mut Vec<u8>, digits: i128, scale: u8) {
    if digits < 0 {
        output.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let text = match u64::try_from(digits.unsigned_abs()) {
        Ok(magnitude) if (1..=8).contains(&scale) => {
            return crate::digits::write_fixed_point(output, magnitude, scale.into());
        }
        Ok(magnitude) => buffer.format(magnitude),
        Err(_) => buffer.format(digits.unsigned_abs()),
    };
    let (integer_part, fraction) = text
        .as_bytes()
        .split_at(text.len().saturating_sub(scale.into()));
    output.extend_from_slice(if integer_part.is_empty() {
        b"0"
    } else {
        integer_part
    });
    if scale > 0 {
        output.push(b'.');
        output.resize(output.len() + usize::from(scale) - fraction.len(), b'0');
        output.extend_from_slice(fraction);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_rounds_half_to_even_and_reports_exactness() {
        let cases = [
            ("12.34", 1234, true),
            ("-.5", -50, true),
            ("1.230000", 123, true),
            ("1e3", 100_000, true),
            ("0e2000000000", 0, true),
            ("0.125", 12, false),
            ("0.135", 14, false),
            ("0.12501", 13, false),
            ("9e-9", 0, false),
        ];
        for (text, digits, exact) in cases {
            assert_eq!(
                parse(text.as_bytes(), 2),
                Ok(Parsed { digits, exact }),
                "{text}"
            );
        }
    }

    #[test]
    fn parse_rejects_invalid_syntax_and_overflow() {
        for text in ["", ".", "-", "1.2.3", "1e", "1 2", "0x10", "NaN"] {
            assert_eq!(
                parse(text.as_bytes(), 2),
                Err(DecimalParseError::Syntax),
                "{text}"
            );
        }
        assert_eq!(parse(b"1e36", 2), Err(DecimalParseError::OutOfRange));
    }

    #[test]
    fn rescale_applies_each_rounding_mode() {
        let rounded = |rounding| {
            [25, 35, -25, -21, 20].map(|digits| rescale(digits, 1, 0, rounding).unwrap())
        };
        assert_eq!(rounded(Rounding::HalfEven), [2, 4, -2, -2, 2]);
        assert_eq!(rounded(Rounding::HalfAway), [3, 4, -3, -2, 2]);
        assert_eq!(rounded(Rounding::Floor), [2, 3, -3, -3, 2]);
        assert_eq!(rounded(Rounding::Ceil), [3, 4, -2, -2, 2]);
        assert_eq!(rounded(Rounding::Trunc), [2, 3, -2, -2, 2]);
    }

    #[test]
    fn divide_does_not_overflow_on_the_shifted_dividend() {
        assert_eq!(
            divide(
                2 * power_of_ten(37),
                6,
                -3 * power_of_ten(37),
                Rounding::HalfEven
            ),
            Some(-666_667)
        );
        assert_eq!(divide(power_of_ten(37), 6, 1, Rounding::HalfEven), None);
        assert_eq!(divide(1, 0, 0, Rounding::HalfEven), None);
    }
}
