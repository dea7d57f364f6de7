//! Reads and builds Arrow columns of any field type, one value at a time.

mod builder;
mod string_view;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, StringViewArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use crate::value::Value;

pub use builder::ColumnBuilder;
pub(crate) use builder::build_primitive_array;

/// A typed view of one column.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    values: TypedValues<'a>,
    nulls: Option<&'a NullBuffer>,
}

#[derive(Clone, Copy)]
enum TypedValues<'a> {
    Bool(&'a BooleanBuffer),
    Int(&'a [i64]),
    Float(&'a [f64]),
    Decimal { digits: &'a [i128], scale: u8 },
    Text(&'a StringViewArray),
    Time(&'a [i64]),
}

impl<'a> Column<'a> {
    /// Creates a view of `array`.
    ///
    /// # Panics
    /// If the data type of `array` is not the Arrow type of a [`Type`](crate::Type).
    pub fn new(array: &'a ArrayRef) -> Self {
        let values = match array.data_type() {
            DataType::Boolean => TypedValues::Bool(array.as_boolean().values()),
            DataType::Int64 => TypedValues::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => TypedValues::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(_, scale) => TypedValues::Decimal {
                digits: array.as_primitive::<Decimal128Type>().values(),
                scale: *scale as u8,
            },
            DataType::Timestamp(..) => {
                TypedValues::Time(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            _ => TypedValues::Text(array.as_string_view()),
        };
        Self {
            values,
            nulls: array.nulls().filter(|nulls| nulls.null_count() > 0),
        }
    }

    /// Returns the value in `row`.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'a> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return Value::Null;
        }
        match self.values {
            TypedValues::Bool(values) => Value::Bool(values.value(row)),
            TypedValues::Int(values) => Value::Int(values[row]),
            TypedValues::Float(values) => Value::Float(values[row]),
            TypedValues::Decimal { digits, scale } => Value::Decimal(digits[row], scale),
            TypedValues::Text(values) => Value::Text(values.value(row)),
            TypedValues::Time(values) => Value::Time(values[row]),
        }
    }

    /// Returns the values of an int or timestamp column, in which null rows are unspecified.
    /// For other types, returns an empty slice.
    pub fn as_integers(&self) -> &'a [i64] {
        match self.values {
            TypedValues::Int(values) | TypedValues::Time(values) => values,
            _ => &[],
        }
    }
}

/// Returns a mask of the rows in which the bool column `array` is true: neither false nor null.
pub fn to_row_mask(array: &ArrayRef) -> BooleanBuffer {
    let array = array.as_boolean();
    match array.nulls() {
        Some(nulls) => array.values() & nulls.inner(),
        None => array.values().clone(),
    }
}
