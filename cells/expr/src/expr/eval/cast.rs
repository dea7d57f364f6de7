//! Converts columns between field types.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};

use crate::column::build_primitive_array;
use crate::decimal::{self, Rounding};
use crate::expr::arguments::{AnyArg, Argument, FloatArg, IntArg, TextArg};
use crate::expr::kernel::{KernelContext, KernelError, RowResult};
use crate::expr::operator::CastMode;
use crate::field::Type;
use crate::number::{self, to_typed_value};
use crate::text::{compact_json, quote_text, write_json, write_plain};
use crate::time::TimeFormat;
use crate::value::Value;

/// Converts `array` from `source` to `target`, if that is a numeric cast that cannot fail.
pub(super) fn widen_column(array: &ArrayRef, source: Type, target: Type) -> Option<ArrayRef> {
    let nulls = array.nulls().cloned();
    let has_max_precision = target == Type::Wide || target.is_computed_decimal();
    match source {
        Type::Int if target == Type::Float => {
            let ints = array.as_primitive::<Int64Type>().values();
            let floats = ints.iter().map(|&value| value as f64).collect();
            Some(build_primitive_array::<Float64Type>(target, floats, nulls))
        }
        Type::Int if has_max_precision && target.scale() <= 18 => {
            let factor = decimal::power_of_ten(target.scale());
            let ints = array.as_primitive::<Int64Type>().values();
            let digits = ints
                .iter()
                .map(|&value| i128::from(value) * factor)
                .collect();
            Some(build_primitive_array::<Decimal128Type>(
                target, digits, nulls,
            ))
        }
        Type::Wide | Type::Decimal { .. }
            if has_max_precision && source.scale() == target.scale() =>
        {
            Some(array.clone())
        }
        _ => None,
    }
}

/// Converts the argument of `context` from `source` to the result type, row by row.
pub(super) fn cast_rows(context: &mut KernelContext<'_>, source: Type, mode: CastMode) -> ArrayRef {
    match source {
        Type::Int => cast_typed_rows::<IntArg>(context, source, mode),
        Type::Float => cast_typed_rows::<FloatArg>(context, source, mode),
        Type::String | Type::Json => cast_typed_rows::<TextArg>(context, source, mode),
        _ => cast_typed_rows::<AnyArg>(context, source, mode),
    }
}

fn cast_typed_rows<A: Argument>(
    context: &mut KernelContext<'_>,
    source: Type,
    mode: CastMode,
) -> ArrayRef {
    let target = context.result_type;
    context.map_rows::<A>(
        &|row, scratch| match cast_value(row[0], source, target, scratch) {
            Err(_) if mode == CastMode::NullOnError => Ok(Value::Null),
            result => result,
        },
    )
}

/// Converts one non-null `value`. Numbers are rounded half to even.
#[inline(always)]
fn cast_value<'a>(
    value: Value<'a>,
    source: Type,
    target: Type,
    scratch: &'a mut String,
) -> RowResult<'a> {
    let from_digits = |digits: Option<i128>| {
        digits
            .and_then(|digits| to_typed_value(digits, target))
            .ok_or_else(|| {
                let quoted = quote_text(value.to_string());
                KernelError::new(format!("{quoted} is too large for {target}"))
            })
    };
    let rescale =
        |digits, scale| decimal::rescale(digits, scale, target.scale(), Rounding::HalfEven);
    match (value, target) {
        (Value::Text(json), _) if source == Type::Json => {
            let text = if json.starts_with('"') && !json.contains('\\') {
                json.get(1..json.len() - 1).unwrap_or_default()
            } else if json.starts_with('"')
                && let Ok(unquoted) = serde_json::from_str(json)
            {
                *scratch = unquoted;
                scratch
            } else {
                json
            };
            if target == Type::String {
                Ok(Value::Text(text))
            } else {
                parse_text(text, target)
            }
        }
        (Value::Text(text), Type::Json) => {
            if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
                let quoted = quote_text(text);
                return Err(KernelError::new(format!("{quoted} is not JSON: {error}")));
            }
            compact_json(text, scratch);
            Ok(if scratch == "null" {
                Value::Null
            } else {
                Value::Text(scratch)
            })
        }
        (Value::Text(text), _) => parse_text(text, target),
        (Value::Int(value), Type::String | Type::Json) => {
            scratch.push_str(itoa::Buffer::new().format(value));
            Ok(Value::Text(scratch))
        }
        (_, Type::String | Type::Json) => {
            let mut bytes = std::mem::take(scratch).into_bytes();
            if target == Type::Json {
                write_json(&mut bytes, value, source, None);
            } else {
                write_plain(&mut bytes, value, None);
            }
            *scratch = String::from_utf8(bytes).unwrap_or_default();
            Ok(Value::Text(scratch))
        }
        (Value::Bool(value), _) => Ok(number::parse(if value { b"1" } else { b"0" }, target)?),
        (_, Type::Bool) => Ok(Value::Bool(value.to_float() != 0.0)),
        (_, Type::Float) => Ok(Value::Float(value.to_float())),
        (Value::Float(value), Type::Int) if value.abs() < 1e15 => {
            Ok(Value::Int(value.round_ties_even() as i64))
        }
        (Value::Float(value), _) => from_digits(decimal::from_float(value, target.scale())),
        (Value::Decimal(digits, scale), _) => from_digits(rescale(digits, scale)),
        _ => from_digits(rescale(value.as_int().into(), 0)),
    }
}

/// Parses `text` as `target`. Unlike a source, a cast rounds excess decimal places of a decimal.
#[inline(always)]
fn parse_text(text: &str, target: Type) -> RowResult<'static> {
    if target == Type::Int
        && let Ok(value) = text.parse()
    {
        return Ok(Value::Int(value));
    }
    let text = text.trim().as_bytes();
    if let Type::Decimal { scale, .. } = target
        && let Ok(parsed) = decimal::parse(text, scale)
        && let Some(value) = to_typed_value(parsed.digits, target)
    {
        return Ok(value);
    }
    Ok(match target {
        Type::Bool => Value::Bool(number::parse_bool(text)?),
        Type::Timestamp => Value::Time(TimeFormat::default().parse(text)?),
        _ => number::parse(text, target)?,
    })
}
