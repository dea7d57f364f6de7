//! Maps Arrow's types and time units to Weir's.

use arrow_array::types::Int64Type;
use arrow_array::{Array, PrimitiveArray};
use arrow_schema::{DataType, TimeUnit};
use weir_core::Type;
use weir_core::time::EpochUnit;

/// Returns the field type for a column of type `data_type`, or `None` if it is not supported.
pub fn to_field_type(data_type: &DataType) -> Option<Type> {
    use DataType::*;
    Some(match data_type {
        Boolean => Type::Bool,
        UInt64 => Type::Decimal {
            precision: 20,
            scale: 0,
        },
        _ if data_type.is_integer() => Type::Int,
        _ if data_type.is_floating() => Type::Float,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => Type::Decimal {
            precision: *precision,
            scale: u8::try_from(*scale).ok()?,
        },
        // A value with more digits than this type holds rejects its row.
        Decimal256(_, scale) => Type::decimal(u8::try_from(*scale).ok()?.min(18)),
        // Seconds, so that the value does not depend on the unit of the file.
        Duration(_) => Type::Decimal {
            precision: 28,
            scale: 9,
        },
        Timestamp(..) | Date32 | Date64 => Type::Timestamp,
        Null | Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
        | FixedSizeBinary(_) => Type::String,
        Time32(_) | Time64(_) => Type::String,
        Struct(_) | Map(..) | List(_) | LargeList(_) | FixedSizeList(..) => Type::Json,
        Dictionary(_, values) => to_field_type(values)?,
        _ => return None,
    })
}

pub fn to_epoch_unit(unit: TimeUnit) -> EpochUnit {
    match unit {
        TimeUnit::Second => EpochUnit::S,
        TimeUnit::Millisecond => EpochUnit::Ms,
        TimeUnit::Microsecond => EpochUnit::Us,
        TimeUnit::Nanosecond => EpochUnit::Ns,
    }
}

/// The scale at which a count of `unit` is a decimal number of seconds.
pub fn get_second_scale(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Returns the raw values of a column of 64-bit timestamps, dates, times or durations.
pub fn reinterpret_as_int64(array: &dyn Array) -> PrimitiveArray<Int64Type> {
    let data = array.to_data();
    let values =
        arrow_buffer::ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len());
    PrimitiveArray::new(values, array.nulls().cloned())
}
