//! The arithmetic of decimals in Lua: 38 significant digits, at a scale that follows the operands.

use std::cmp::Ordering;

use arrow_buffer::i256;
use weir_core::decimal::{self, MAX_DIGITS, Rounding};

/// Operands of at most this scale are amounts, whose result is never rounded to a smaller one.
const EXACT_SCALE: u8 = 18;
/// A rounded result with fewer significant digits is less precise than a float.
const FLOAT_DIGITS: u8 = 17;

/// The number `digits / 10^scale`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub digits: i128,
    pub scale: u8,
}

/// Why an operation has no decimal result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalError {
    /// It needs more than 38 digits.
    Overflow,
    /// It is too close to zero, or the divisor is zero, so that a float represents it better.
    NeedsFloat,
}

type Result<T> = std::result::Result<T, DecimalError>;

fn compute_wide_power(exponent: u32) -> i256 {
    i256::from_i128(10).wrapping_pow(exponent)
}

fn count_digits(value: i256) -> u32 {
    let magnitude = value.wrapping_abs();
    match magnitude.to_i128() {
        Some(narrow) => narrow.checked_ilog10().map_or(0, |exponent| exponent + 1),
        None => {
            u32::from(MAX_DIGITS) + count_digits(magnitude / compute_wide_power(MAX_DIGITS.into()))
        }
    }
}

impl Decimal {
    pub fn from_integer(value: i64) -> Self {
        Self {
            digits: value.into(),
            scale: 0,
        }
    }

    /// The shortest decimal that converts back to `value`, so `0.1` is one tenth.
    pub fn from_float(value: f64) -> Option<Self> {
        if value.abs() < 1e9 {
            let millionths = (value * 1e6).round();
            if millionths / 1e6 == value {
                return Some(
                    Self {
                        digits: millionths as i128,
                        scale: 6,
                    }
                    .normalize(),
                );
            }
        }
        Self::parse(value.to_string().as_bytes())
    }

    /// Parses a number without an exponent, if it is exact in 38 digits.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let scale = text
            .iter()
            .rev()
            .position(|&byte| byte == b'.')
            .unwrap_or(0);
        let scale = u8::try_from(scale)
            .ok()
            .filter(|&scale| scale <= MAX_DIGITS)?;
        let parsed = decimal::parse(text, scale)
            .ok()
            .filter(|parsed| parsed.exact)?;
        Some(Self {
            digits: parsed.digits,
            scale,
        })
    }

    pub fn to_float(self) -> f64 {
        decimal::to_float(self.digits, self.scale)
    }

    pub fn to_integer(self) -> Option<i64> {
        let normalized = self.normalize();
        i64::try_from(normalized.digits)
            .ok()
            .filter(|_| normalized.scale == 0)
    }

    /// The same number without trailing zeros in its fraction.
    pub fn normalize(mut self) -> Self {
        for step in [16, 4, 1] {
            while self.scale >= step && self.digits % decimal::power_of_ten(step) == 0 {
                self.digits /= decimal::power_of_ten(step);
                self.scale -= step;
            }
        }
        self
    }

    /// Rounds to at most `scale` fraction digits.
    pub fn round(self, scale: u8, rounding: Rounding) -> Self {
        if scale >= self.scale {
            return self;
        }
        decimal::rescale(self.digits, self.scale, scale, rounding)
            .map_or(self, |digits| Self { digits, scale })
    }

    pub fn negate(self) -> Self {
        Self {
            digits: -self.digits,
            ..self
        }
    }

    /// The digits of both operands at their common scale, and that scale.
    fn align(self, other: Self) -> (i256, i256, u8) {
        let scale = self.scale.max(other.scale);
        let widen = |value: Self| {
            i256::from_i128(value.digits)
                * i256::from_i128(decimal::power_of_ten(scale - value.scale))
        };
        (widen(self), widen(other), scale)
    }

    /// Fits `digits / 10^scale` in 38 digits. Rounding to less than `min_scale` is an overflow.
    fn narrow(digits: i256, scale: u32, min_scale: u8) -> Result<Self> {
        let excess = count_digits(digits)
            .max(scale)
            .saturating_sub(MAX_DIGITS.into());
        let scale = scale.checked_sub(excess).ok_or(DecimalError::Overflow)? as u8;
        if excess == 0 {
            return Ok(Self {
                digits: digits.as_i128(),
                scale,
            });
        }
        // No more than 76 digits can be dropped, and then the result is zero either way.
        let divisor = compute_wide_power(excess.min(76));
        let remainder = (digits % divisor).wrapping_abs();
        let mut quotient = (digits / divisor).as_i128();
        if remainder != i256::ZERO {
            if scale < min_scale {
                return Err(DecimalError::Overflow);
            }
            if decimal::check_precision(quotient, FLOAT_DIGITS).is_some() {
                return Err(DecimalError::NeedsFloat);
            }
            if remainder >= divisor - remainder {
                quotient += quotient.signum();
            }
        }
        // Rounding up can add a digit, and then the last one is a zero.
        let result = Self {
            digits: quotient,
            scale,
        }
        .normalize();
        decimal::check_precision(result.digits, MAX_DIGITS)
            .map(|_| result)
            .ok_or(DecimalError::Overflow)
    }

    fn get_min_scale(self, other: Self) -> u8 {
        if self.scale.max(other.scale) <= EXACT_SCALE {
            EXACT_SCALE
        } else {
            0
        }
    }

    pub fn checked_add(self, other: Self) -> Result<Self> {
        if self.scale == other.scale
            && let Some(digits) = self
                .digits
                .checked_add(other.digits)
                .and_then(|sum| decimal::check_precision(sum, MAX_DIGITS))
        {
            return Ok(Self { digits, ..self });
        }
        let (left, right, scale) = self.align(other);
        Self::narrow(left + right, scale.into(), self.get_min_scale(other))
    }

    pub fn checked_mul(self, other: Self) -> Result<Self> {
        let product = i256::from_i128(self.digits) * i256::from_i128(other.digits);
        Self::narrow(
            product,
            u32::from(self.scale) + u32::from(other.scale),
            self.get_min_scale(other),
        )
    }

    pub fn checked_div(self, other: Self) -> Result<Self> {
        if other.digits == 0 {
            return Err(DecimalError::NeedsFloat);
        }
        let dividend = i256::from_i128(self.digits);
        let shift = 2 * u32::from(MAX_DIGITS) - count_digits(dividend);
        let quotient = dividend * compute_wide_power(shift) / i256::from_i128(other.digits);
        Self::narrow(
            quotient,
            u32::from(self.scale) + shift - u32::from(other.scale),
            0,
        )
        .map(Self::normalize)
    }

    /// The quotient rounded down, and the remainder with the sign of `other`, as Lua's `//` and `%`
    /// define them.
    pub fn checked_div_floor(self, other: Self) -> (Result<Self>, Result<Self>) {
        if other.digits == 0 {
            return (Err(DecimalError::NeedsFloat), Err(DecimalError::NeedsFloat));
        }
        let (dividend, divisor, scale) = self.align(other);
        let mut quotient = dividend / divisor;
        let mut remainder = dividend % divisor;
        if remainder != i256::ZERO && remainder.is_negative() != divisor.is_negative() {
            quotient -= i256::ONE;
            remainder += divisor;
        }
        (
            Self::narrow(quotient, 0, 0),
            Self::narrow(remainder, scale.into(), 0),
        )
    }

    pub fn compare(self, other: Self) -> Ordering {
        if self.scale == other.scale {
            return self.digits.cmp(&other.digits);
        }
        let (left, right, _) = self.align(other);
        left.cmp(&right)
    }
}

/// Writes all digits of the scale, or of a greater precision.
impl std::fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Vec::new();
        decimal::write(&mut text, self.digits, self.scale);
        let padding = formatter
            .precision()
            .unwrap_or(0)
            .saturating_sub(self.scale.into());
        if padding > 0 && self.scale == 0 {
            text.push(b'.');
        }
        text.resize(text.len() + padding, b'0');
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}
