//! The representation of an input value inside a state. Integers and floats are specialized, for
//! speed and size.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use weir_core::{Column, Scalar, Value};

use super::Storable;

/// An owned value. Only a [`Scalar`] can be null.
pub(crate) trait StoredValue: Storable {
    /// Returns a function that reads a row of `array`. After inlining, the variant of the `Value`
    /// is a constant and costs nothing.
    fn create_reader<'a>(array: Option<&'a ArrayRef>) -> impl Fn(usize) -> Value<'a>;

    fn from_value(value: Value<'_>) -> Self;

    fn as_value(&self) -> Value<'_>;

    /// Returns the bytes that the value has allocated on the heap.
    fn get_heap_size(&self) -> usize {
        match self.as_value() {
            Value::Text(text) => get_text_heap_size(text),
            _ => 0,
        }
    }
}

/// Returns the size of the allocation of a boxed `text`, including the allocator's rounding.
pub(crate) fn get_text_heap_size(text: &str) -> usize {
    text.len().next_multiple_of(16)
}

/// For ints and timestamps.
impl StoredValue for i64 {
    fn create_reader<'a>(array: Option<&'a ArrayRef>) -> impl Fn(usize) -> Value<'a> {
        let values = array.map_or(&[][..], |array| Column::new(array).as_integers());
        move |row| Value::Int(values[row])
    }

    #[inline(always)]
    fn from_value(value: Value<'_>) -> Self {
        value.as_int()
    }

    #[inline(always)]
    fn as_value(&self) -> Value<'_> {
        Value::Int(*self)
    }
}

impl StoredValue for f64 {
    fn create_reader<'a>(array: Option<&'a ArrayRef>) -> impl Fn(usize) -> Value<'a> {
        let values = array.map_or(&[][..], |array| {
            array.as_primitive::<Float64Type>().values()
        });
        move |row| Value::Float(values[row])
    }

    #[inline(always)]
    fn from_value(value: Value<'_>) -> Self {
        value.to_float()
    }

    #[inline(always)]
    fn as_value(&self) -> Value<'_> {
        Value::Float(*self)
    }
}

/// For any type. If `array` is `None`, every row is null.
impl StoredValue for Scalar {
    fn create_reader<'a>(array: Option<&'a ArrayRef>) -> impl Fn(usize) -> Value<'a> {
        let column = array.map(Column::new);
        // A closure can have an attribute only as a function argument.
        std::convert::identity(
            #[inline(always)]
            move |row| match &column {
                Some(column) => column.get(row),
                None => Value::Null,
            },
        )
    }

    #[inline(always)]
    fn from_value(value: Value<'_>) -> Self {
        value.into()
    }

    #[inline(always)]
    fn as_value(&self) -> Value<'_> {
        Scalar::as_value(self)
    }
}

/// Evaluates `$body` with `$alias` naming the [`StoredValue`] type for the field type `$ty`.
macro_rules! with_stored_type {
    ($ty:expr, $alias:ident => $body:expr) => {
        match $ty {
            weir_core::Type::Int | weir_core::Type::Timestamp => {
                type $alias = i64;
                $body
            }
            weir_core::Type::Float => {
                type $alias = f64;
                $body
            }
            _ => {
                type $alias = weir_core::Scalar;
                $body
            }
        }
    };
}
pub(crate) use with_stored_type;
