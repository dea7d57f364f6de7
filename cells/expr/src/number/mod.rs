//! Parses numbers and bools from text.

mod plain;
mod simd;

pub use plain::PlainNumber;

use crate::decimal::{self, DecimalParseError, MAX_DIGITS};
use crate::error::{ParseError, ParseErrorKind};
use crate::field::Type;
use crate::value::Value;

/// Parses `text` as a number of type `ty`, without rounding.
///
/// # Errors
/// Fails if `text` is not a finite number, is out of range, or has more decimal places than `ty`:
/// `1.5` is not an `int`, and `1.005` is not a `decimal(12,2)`.
pub fn parse(text: &[u8], ty: Type) -> Result<Value<'static>, ParseError> {
    use ParseErrorKind::{OutOfRange, PrecisionLoss, Syntax};
    if ty == Type::Float {
        return match fast_float2::parse::<f64, _>(text) {
            Ok(value) if value.is_finite() => Ok(Value::Float(value)),
            Ok(_) => Err(ParseError::new(OutOfRange, text, "is not a finite number")),
            Err(_) => Err(ParseError::new(Syntax, text, "is not a number")),
        };
    }
    if ty == Type::Int
        && let Ok(text) = std::str::from_utf8(text)
        && let Ok(value) = text.parse()
    {
        return Ok(Value::Int(value));
    }
    let scale = ty.scale();
    let value = match decimal::parse(text, scale) {
        Ok(parsed) if parsed.exact => to_typed_value(parsed.digits, ty),
        Ok(_) if scale == 0 => {
            return Err(ParseError::new(
                PrecisionLoss,
                text,
                "is not a whole number",
            ));
        }
        Ok(_) => {
            let predicate = format!("has more than the {scale} decimal places of {ty}");
            return Err(ParseError::new(PrecisionLoss, text, predicate));
        }
        Err(DecimalParseError::Syntax) => {
            return Err(ParseError::new(Syntax, text, "is not a number"));
        }
        Err(DecimalParseError::OutOfRange) => None,
    };
    value.ok_or_else(|| ParseError::new(OutOfRange, text, format!("is too large for {ty}")))
}

/// Converts `digits`, which are at the scale of `ty`, to a value of that int or decimal type.
/// Returns `None` on overflow.
#[inline]
pub(crate) fn to_typed_value(digits: i128, ty: Type) -> Option<Value<'static>> {
    match ty {
        Type::Int => i64::try_from(digits).ok().map(Value::Int),
        Type::Decimal { precision, scale } => Some(Value::Decimal(
            decimal::check_precision(digits, precision)?,
            scale,
        )),
        _ => Some(Value::Decimal(
            decimal::check_precision(digits, MAX_DIGITS)?,
            0,
        )),
    }
}

/// Parses `true`, `t`, `1`, `yes` or `y`, or `false`, `f`, `0`, `no` or `n`, ignoring case.
///
/// # Errors
/// Fails for any other `text`.
pub fn parse_bool(text: &[u8]) -> Result<bool, ParseError> {
    let is_one_of = |words: [&str; 5]| {
        words
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
    };
    if is_one_of(["true", "t", "1", "yes", "y"]) {
        Ok(true)
    } else if is_one_of(["false", "f", "0", "no", "n"]) {
        Ok(false)
    } else {
        Err(ParseError::new(
            ParseErrorKind::Syntax,
            text,
            "is neither true nor false",
        ))
    }
}
