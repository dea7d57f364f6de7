//! Converts a whole Arrow column at once. It gives up if any value needs the rules for text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType as Micros;
use arrow_array::types::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type,
};
use arrow_array::{Array, ArrayRef, PrimitiveArray, StringViewArray, downcast_integer_array};
use arrow_schema::DataType;
use weir_core::Type;
use weir_core::decimal::{check_precision, power_of_ten};
use weir_core::time::{DAY, checked_instant};

use super::types::{get_second_scale, reinterpret_as_int64, to_epoch_unit};
use crate::schema::{MAX_EXACT_FLOAT_INTEGER, SourceField};

/// Returns `None` if `convert` fails for any value. The loop has no early exit, so that it is
/// vectorized. The value behind a null may fail too, which only selects the slow path.
fn try_map_values<In: ArrowPrimitiveType, Out: ArrowPrimitiveType>(
    array: &PrimitiveArray<In>,
    ty: Type,
    convert: impl Fn(In::Native) -> Option<Out::Native>,
) -> Option<ArrayRef> {
    let mut is_valid = true;
    let values = array.values().iter().map(|&value| {
        let converted = convert(value);
        is_valid &= converted.is_some();
        converted.unwrap_or_default()
    });
    let converted =
        PrimitiveArray::<Out>::new(values.collect::<Vec<_>>().into(), array.nulls().cloned());
    is_valid.then(|| Arc::new(converted.with_data_type(ty.to_arrow())) as _)
}

/// Rejects NaN and the infinities, and turns `-0.0` into `0.0`.
fn normalize_float(value: f64) -> Option<f64> {
    value.is_finite().then_some(value + 0.0)
}

/// Sets the top bit if the float with these `bits` is not finite, or is `-0.0`. It uses no
/// comparison, so that it is vectorized on any processor.
fn flag_irregular_float(bits: u64) -> u64 {
    const SIGN: u64 = 1 << 63;
    ((bits & 0x7ff << 52) + (1 << 52)) | ((bits ^ SIGN).wrapping_sub(1) & !(bits ^ SIGN))
}

fn convert_integers<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    field: &SourceField,
) -> Option<ArrayRef>
where
    i64: TryFrom<T::Native>,
{
    let to_int = |value| i64::try_from(value).ok();
    match (field.ty, field.time_format.get_absolute_unit()) {
        (Type::Int, _) => try_map_values::<_, Int64Type>(array, field.ty, to_int),
        (Type::Float, _) if field.canonical => {
            try_map_values::<_, Float64Type>(array, field.ty, |value| {
                to_int(value)
                    .filter(|value| value.unsigned_abs() <= MAX_EXACT_FLOAT_INTEGER)
                    .map(|value| value as f64)
            })
        }
        (Type::Float, _) => {
            try_map_values::<_, Float64Type>(array, field.ty, |value| Some(to_int(value)? as f64))
        }
        (Type::Decimal { precision, scale }, _) => {
            try_map_values::<_, Decimal128Type>(array, field.ty, |value| {
                check_precision(
                    power_of_ten(scale).checked_mul(to_int(value)?.into())?,
                    precision,
                )
            })
        }
        (Type::Timestamp, Some(unit)) => {
            try_map_values::<_, Micros>(array, field.ty, |value| unit.to_instant(to_int(value)?))
        }
        _ => None,
    }
}

/// Converts `array` to the type of `field`, or returns `None` if it needs the slow path.
pub fn convert_column(array: &ArrayRef, field: &SourceField) -> Option<ArrayRef> {
    let ty = field.ty;
    let is_utc = field.time_format.zone.is_none();
    match (array.data_type(), ty) {
        // Integers are checked below. Any other value is checked in its text form.
        (source, _) if field.canonical && !source.is_integer() && ty != Type::Float => None,
        (_, Type::Decimal { scale: 1.., .. }) if field.canonical => None,
        (DataType::Boolean, Type::Bool)
        | (DataType::Int64, Type::Int)
        | (DataType::Utf8View, Type::String) => Some(array.clone()),
        (DataType::Utf8, Type::String) => {
            Some(Arc::new(StringViewArray::from(array.as_string::<i32>())))
        }
        (DataType::LargeUtf8, Type::String) => {
            Some(Arc::new(StringViewArray::from(array.as_string::<i64>())))
        }
        (DataType::Float64, Type::Float) => {
            let floats = array.as_primitive::<Float64Type>();
            let values = floats.values().iter();
            let flags = values.fold(0, |flags, value| {
                flags | flag_irregular_float(value.to_bits())
            });
            if flags >> 63 == 0 {
                return Some(array.clone());
            }
            try_map_values::<_, Float64Type>(floats, ty, normalize_float)
        }
        (DataType::Float32, Type::Float) => {
            try_map_values::<_, Float64Type>(array.as_primitive::<Float32Type>(), ty, |value| {
                normalize_float(value.into())
            })
        }
        (&DataType::Decimal128(_, source_scale), Type::Decimal { precision, scale }) => {
            let factor = power_of_ten(scale.checked_sub(u8::try_from(source_scale).ok()?)?);
            let rescale = |digits: i128| {
                if factor == 1 {
                    return check_precision(digits, precision);
                }
                check_precision(digits.checked_mul(factor)?, precision)
            };
            try_map_values::<_, Decimal128Type>(array.as_primitive::<Decimal128Type>(), ty, rescale)
        }
        (DataType::Timestamp(unit, zone), Type::Timestamp) if zone.is_some() || is_utc => {
            let unit = to_epoch_unit(*unit);
            try_map_values::<_, Micros>(&reinterpret_as_int64(array), ty, |count| {
                unit.to_instant(count)
            })
        }
        (DataType::Duration(unit), Type::Decimal { precision, scale }) => {
            let factor = power_of_ten(scale.checked_sub(get_second_scale(*unit))?);
            try_map_values::<_, Decimal128Type>(&reinterpret_as_int64(array), ty, |count| {
                check_precision(factor.checked_mul(count.into())?, precision)
            })
        }
        (DataType::Date32, Type::Timestamp) if is_utc => {
            try_map_values::<_, Micros>(array.as_primitive::<Date32Type>(), ty, |day| {
                checked_instant(i64::from(day).checked_mul(DAY)?)
            })
        }
        _ => {
            let array = array.as_ref();
            downcast_integer_array!(array => convert_integers(array, field), _ => None)
        }
    }
}
