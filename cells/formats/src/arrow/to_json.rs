//! Renders one value of an Arrow column as JSON.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
    Float16Type, Float32Type, Float64Type,
};
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_schema::{ArrowError, DataType, Fields, TimeUnit};
use weir_core::text::{quote_text, write_json};
use weir_core::time::{DAY, EpochUnit, checked_instant};
use weir_core::{Type, Value};

use super::binary::{encode_hex, get_bytes};
use super::nested::{Collection, get_collection};
use super::types::{get_second_scale, reinterpret_as_int64, to_epoch_unit};

/// Why a value has no JSON form.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("Arrow's type {0} is not supported; cast the column to text or a number")]
    UnsupportedType(DataType),
    #[error("{} is not valid text", quote_text(.0))]
    InvalidUtf8(Vec<u8>),
    #[error("a time is outside the years 0 to 9999")]
    TimeOutOfRange,
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

fn write_string(output: &mut Vec<u8>, text: &str) {
    write_json(output, Value::Text(text), Type::String, None);
}

fn write_display(output: &mut Vec<u8>, value: impl ToString) {
    output.extend_from_slice(value.to_string().as_bytes());
}

/// NaN and the infinities are written as Python writes them, so that a rejection can quote them.
fn write_float(output: &mut Vec<u8>, value: f64) {
    write_display(output, format!("{value:?}").replace("inf", "Infinity"));
}

fn write_decimal<T: DecimalType>(output: &mut Vec<u8>, array: &dyn Array, row: usize) {
    write_display(output, array.as_primitive::<T>().value_as_string(row));
}

fn write_utc_timestamp(output: &mut Vec<u8>, micros: Option<i64>) -> Result<(), RenderError> {
    let time = Value::Time(micros.ok_or(RenderError::TimeOutOfRange)?);
    write_json(output, time, Type::Timestamp, None);
    Ok(())
}

/// Omits the `Z`, so that the field's `timezone` applies.
fn write_local_timestamp(output: &mut Vec<u8>, micros: Option<i64>) -> Result<(), RenderError> {
    write_utc_timestamp(output, micros)?;
    output.remove(output.len() - b"Z\"".len());
    Ok(())
}

fn write_time_of_day(output: &mut Vec<u8>, unit: TimeUnit, count: i64) {
    let micros = to_epoch_unit(unit).to_instant(count).unwrap_or_default();
    let text = Value::Time(micros).to_string();
    write_string(output, text["1970-01-01T".len()..].trim_end_matches('Z'));
}

fn write_collection(output: &mut Vec<u8>, collection: Collection<'_>) -> Result<(), RenderError> {
    let is_map = collection.keys.is_some();
    output.push(if is_map { b'{' } else { b'[' });
    for index in collection.range.clone() {
        if index > collection.range.start {
            output.push(b',');
        }
        if let Some(keys) = collection.keys {
            let mut key = Vec::new();
            write_value(&mut key, keys, index)?;
            if key.starts_with(b"\"") {
                output.extend(key);
            } else {
                write_string(output, &String::from_utf8_lossy(&key));
            }
            output.push(b':');
        }
        write_value(output, collection.values, index)?;
    }
    output.push(if is_map { b'}' } else { b']' });
    Ok(())
}

/// Writes one row of `columns` as an object.
pub fn write_object(
    output: &mut Vec<u8>,
    fields: &Fields,
    columns: &[ArrayRef],
    row: usize,
) -> Result<(), RenderError> {
    output.push(b'{');
    for (index, (field, column)) in fields.iter().zip(columns).enumerate() {
        if index > 0 {
            output.push(b',');
        }
        write_string(output, field.name());
        output.push(b':');
        write_value(output, column, row)?;
    }
    output.push(b'}');
    Ok(())
}

pub fn write_value(output: &mut Vec<u8>, array: &dyn Array, row: usize) -> Result<(), RenderError> {
    let get_count = || reinterpret_as_int64(array).value(row);
    match array.data_type() {
        DataType::Null => output.extend(b"null"),
        _ if array.is_null(row) => output.extend(b"null"),
        _ if let Some(bytes) = get_bytes(array, row) => match std::str::from_utf8(bytes) {
            Ok(text) => write_string(output, text),
            Err(_) => return Err(RenderError::InvalidUtf8(bytes.into())),
        },
        _ if let Some(collection) = get_collection(array, row) => {
            write_collection(output, collection)?;
        }
        DataType::Struct(fields) => write_object(output, fields, array.as_struct().columns(), row)?,
        DataType::Boolean => write_display(output, array.as_boolean().value(row)),
        DataType::Float16 => {
            let value = array.as_primitive::<Float16Type>().value(row);
            write_float(output, value.to_f64());
        }
        DataType::Float32 => {
            let value = array.as_primitive::<Float32Type>().value(row);
            write_float(output, value.into());
        }
        DataType::Float64 => write_float(output, array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal32(..) => write_decimal::<Decimal32Type>(output, array, row),
        DataType::Decimal64(..) => write_decimal::<Decimal64Type>(output, array, row),
        // A 128-bit integer may have one digit more than its precision.
        DataType::Decimal128(_, 0) => {
            write_display(output, array.as_primitive::<Decimal128Type>().value(row));
        }
        DataType::Decimal128(..) => write_decimal::<Decimal128Type>(output, array, row),
        DataType::Decimal256(..) => write_decimal::<Decimal256Type>(output, array, row),
        DataType::Duration(unit) => {
            let seconds = Value::Decimal(get_count().into(), get_second_scale(*unit));
            write_display(output, seconds);
        }
        DataType::Date32 => {
            let day = i64::from(array.as_primitive::<Date32Type>().value(row));
            write_local_timestamp(output, day.checked_mul(DAY).and_then(checked_instant))?;
        }
        DataType::Date64 => write_local_timestamp(output, EpochUnit::Ms.to_instant(get_count()))?,
        DataType::Timestamp(unit, zone) => {
            let micros = to_epoch_unit(*unit).to_instant(get_count());
            match zone {
                Some(_) => write_utc_timestamp(output, micros)?,
                None => write_local_timestamp(output, micros)?,
            }
        }
        DataType::Time32(unit) => {
            let count = array.to_data().buffer::<i32>(0)[row];
            write_time_of_day(output, *unit, count.into());
        }
        DataType::Time64(unit) => write_time_of_day(output, *unit, get_count()),
        DataType::FixedSizeBinary(_) => {
            let bytes = array.as_fixed_size_binary().value(row);
            match uuid::Uuid::from_slice(bytes) {
                Ok(uuid) => write_string(output, &uuid.to_string()),
                Err(_) => write_string(output, &encode_hex(bytes)),
            }
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let key = dictionary.keys().slice(row, 1);
            let value = arrow_select::take::take(dictionary.values(), &key, None)?;
            write_value(output, &value, 0)?;
        }
        _ => downcast_integer_array!(
            array => write_display(output, array.value(row)),
            other => return Err(RenderError::UnsupportedType(other.clone()))
        ),
    }
    Ok(())
}
