//! Builds an Arrow column of any field type.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray};
use arrow_buffer::{NullBuffer, NullBufferBuilder};

use super::string_view::{self, StringHeap};
use crate::field::Type;
use crate::value::Value;

/// Builds a column of one type.
///
/// The `extend_*` methods are the fast path of decoders. For each `None` among their values, they
/// append a placeholder and push its row to `pending_rows`. The caller then resolves those rows
/// with [`set`](Self::set) or [`set_nulls`](Self::set_nulls). On a column of another type, the
/// `extend_*` methods do nothing.
pub struct ColumnBuilder {
    ty: Type,
    values: ValueBuffer,
    nulls: NullBufferBuilder,
}

enum ValueBuffer {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    Text { views: Vec<u128>, heap: StringHeap },
}

impl ColumnBuilder {
    /// Creates an empty column of type `ty` with room for `capacity` rows.
    pub fn new(ty: Type, capacity: usize) -> Self {
        let values = match ty {
            Type::Null | Type::Bool => ValueBuffer::Bool(Vec::with_capacity(capacity)),
            Type::Int | Type::Timestamp => ValueBuffer::Int(Vec::with_capacity(capacity)),
            Type::Float => ValueBuffer::Float(Vec::with_capacity(capacity)),
            Type::Wide | Type::Decimal { .. } => ValueBuffer::Decimal(Vec::with_capacity(capacity)),
            Type::String | Type::Json => ValueBuffer::Text {
                views: Vec::with_capacity(capacity),
                heap: StringHeap::default(),
            },
        };
        Self {
            ty,
            values,
            nulls: NullBufferBuilder::new(capacity),
        }
    }

    /// Builds a column of type `ty` from `values`.
    pub fn collect<'a>(ty: Type, values: impl IntoIterator<Item = Value<'a>>) -> ArrayRef {
        let values = values.into_iter();
        let mut builder = Self::new(ty, values.size_hint().0);
        values.for_each(|value| builder.push(value));
        builder.finish()
    }

    /// Builds an int or timestamp column without nulls from `values`.
    pub fn from_ints(ty: Type, values: Vec<i64>) -> ArrayRef {
        let builder = Self {
            ty,
            values: ValueBuffer::Int(values),
            nulls: NullBufferBuilder::new(0),
        };
        builder.finish()
    }

    /// Builds a column that has `value` in each of `row_count` rows.
    pub fn repeat(ty: Type, value: Value<'_>, row_count: usize) -> ArrayRef {
        let mut builder = Self::new(ty, 1);
        builder.push(value);
        builder.values = match builder.values {
            ValueBuffer::Bool(values) => ValueBuffer::Bool(values.repeat(row_count)),
            ValueBuffer::Int(values) => ValueBuffer::Int(values.repeat(row_count)),
            ValueBuffer::Float(values) => ValueBuffer::Float(values.repeat(row_count)),
            ValueBuffer::Decimal(values) => ValueBuffer::Decimal(values.repeat(row_count)),
            ValueBuffer::Text { views, heap } => ValueBuffer::Text {
                views: views.repeat(row_count),
                heap,
            },
        };
        builder.nulls = NullBufferBuilder::new(row_count);
        if value.is_null() {
            builder.nulls.append_n_nulls(row_count);
        } else {
            builder.nulls.append_n_non_nulls(row_count);
        }
        builder.finish()
    }

    /// Appends `value`.
    ///
    /// # Panics
    /// If `value` does not have the type of the column.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        self.nulls.append(!value.is_null());
        match (&mut self.values, value) {
            (ValueBuffer::Int(values), Value::Int(value) | Value::Time(value)) => {
                values.push(value)
            }
            // Adding zero turns -0.0 into 0.0, so floats can be compared and hashed by their bits.
            (ValueBuffer::Float(values), Value::Float(value)) => values.push(value + 0.0),
            (ValueBuffer::Text { views, heap }, Value::Text(text)) => {
                views.push(heap.create_view(text))
            }
            (ValueBuffer::Decimal(values), Value::Decimal(digits, _)) => values.push(digits),
            (ValueBuffer::Bool(values), Value::Bool(value)) => values.push(value),
            (ValueBuffer::Int(values), Value::Null) => values.push(0),
            (ValueBuffer::Float(values), Value::Null) => values.push(0.0),
            (ValueBuffer::Text { views, .. }, Value::Null) => views.push(0),
            (ValueBuffer::Decimal(values), Value::Null) => values.push(0),
            (ValueBuffer::Bool(values), Value::Null) => values.push(false),
            _ => panic!("a column of {} was given a value of another type", self.ty),
        }
    }

    /// Appends ints or timestamps. The row of each `None` is pushed to `pending_rows`.
    #[inline(always)]
    pub fn extend_ints(
        &mut self,
        new_values: impl ExactSizeIterator<Item = Option<i64>>,
        pending_rows: &mut Vec<usize>,
    ) {
        if let ValueBuffer::Int(values) = &mut self.values {
            extend_values(values, &mut self.nulls, new_values, pending_rows);
        }
    }

    /// Appends floats. The row of each `None` is pushed to `pending_rows`.
    #[inline(always)]
    pub fn extend_floats(
        &mut self,
        new_values: impl ExactSizeIterator<Item = Option<f64>>,
        pending_rows: &mut Vec<usize>,
    ) {
        if let ValueBuffer::Float(values) = &mut self.values {
            let normalized = new_values.map(|value| Some(value? + 0.0));
            extend_values(values, &mut self.nulls, normalized, pending_rows);
        }
    }

    /// Appends the digits of decimals. The row of each `None` is pushed to `pending_rows`.
    #[inline(always)]
    pub fn extend_decimals(
        &mut self,
        new_values: impl ExactSizeIterator<Item = Option<i128>>,
        pending_rows: &mut Vec<usize>,
    ) {
        if let ValueBuffer::Decimal(values) = &mut self.values {
            extend_values(values, &mut self.nulls, new_values, pending_rows);
        }
    }

    /// Appends bools. The row of each `None` is pushed to `pending_rows`.
    #[inline(always)]
    pub fn extend_bools(
        &mut self,
        new_values: impl ExactSizeIterator<Item = Option<bool>>,
        pending_rows: &mut Vec<usize>,
    ) {
        if let ValueBuffer::Bool(values) = &mut self.values {
            extend_values(values, &mut self.nulls, new_values, pending_rows);
        }
    }

    /// Appends the strings at `spans` of `bytes`. The row of each `None`, and of each string that
    /// is not UTF-8, is pushed to `pending_rows`.
    #[inline(always)]
    pub fn extend_text(
        &mut self,
        bytes: &[u8],
        spans: impl ExactSizeIterator<Item = Option<Range<usize>>>,
        pending_rows: &mut Vec<usize>,
    ) {
        if let ValueBuffer::Text { views, heap } = &mut self.values {
            let new_views = spans.map(|span| heap.create_view_of_span(bytes, span?));
            extend_values(views, &mut self.nulls, new_views, pending_rows);
        }
    }

    /// Replaces the value in `row`.
    ///
    /// # Panics
    /// If `row` is out of bounds, or `value` does not have the type of the column.
    #[inline]
    pub fn set(&mut self, row: usize, value: Value<'_>) {
        let row_count = self.row_count();
        self.push(value);
        self.nulls.truncate(row_count);
        self.nulls.set_bit(row, !value.is_null());
        // This moves the value that was just appended into `row`.
        match &mut self.values {
            ValueBuffer::Bool(values) => _ = values.swap_remove(row),
            ValueBuffer::Int(values) => _ = values.swap_remove(row),
            ValueBuffer::Float(values) => _ = values.swap_remove(row),
            ValueBuffer::Decimal(values) => _ = values.swap_remove(row),
            ValueBuffer::Text { views, .. } => _ = views.swap_remove(row),
        }
    }

    /// Sets each of `pending_rows` for which `is_null` returns true to null, and removes it from
    /// `pending_rows`.
    #[inline(always)]
    pub fn set_nulls(&mut self, pending_rows: &mut Vec<usize>, is_null: impl Fn(usize) -> bool) {
        // Appending a null forces the builder to allocate its validity bitmap.
        let row_count = self.row_count();
        self.nulls.append_null();
        self.nulls.truncate(row_count);
        let validity = self.nulls.as_slice_mut().unwrap_or_default();
        pending_rows.retain(|&row| {
            let is_null = is_null(row);
            validity[row / 8] &= !(u8::from(is_null) << (row % 8));
            !is_null
        });
    }

    /// Appends the Arrow string view `view` if its text is inline ASCII, and returns whether it
    /// was appended.
    #[inline(always)]
    pub fn push_view(&mut self, view: u128) -> bool {
        if let ValueBuffer::Text { views, .. } = &mut self.values
            && string_view::is_inline_ascii(view)
        {
            views.push(view);
            self.nulls.append_non_null();
            return true;
        }
        false
    }

    /// Returns the number of rows appended so far.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.nulls.len()
    }

    /// Returns the finished column.
    pub fn finish(mut self) -> ArrayRef {
        let ty = self.ty;
        let nulls = self.nulls.finish().filter(|nulls| nulls.null_count() > 0);
        match self.values {
            ValueBuffer::Bool(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            ValueBuffer::Int(values) if ty == Type::Int => {
                build_primitive_array::<Int64Type>(ty, values, nulls)
            }
            ValueBuffer::Int(values) => {
                build_primitive_array::<TimestampMicrosecondType>(ty, values, nulls)
            }
            ValueBuffer::Float(values) => build_primitive_array::<Float64Type>(ty, values, nulls),
            ValueBuffer::Decimal(values) => {
                build_primitive_array::<Decimal128Type>(ty, values, nulls)
            }
            #[allow(unsafe_code)]
            // SAFETY: each view is zero (the empty string), has passed `is_inline_ascii`, or was
            // created by `heap`.
            ValueBuffer::Text { views, heap } => Arc::new(unsafe { heap.into_array(views, nulls) }),
        }
    }
}

/// Not inlined, so that each instantiation is a small loop whose state fits in registers.
#[inline(never)]
fn extend_values<T: Default + Clone>(
    values: &mut Vec<T>,
    nulls: &mut NullBufferBuilder,
    new_values: impl ExactSizeIterator<Item = Option<T>>,
    pending_rows: &mut Vec<usize>,
) {
    #[cold]
    fn push_pending_row(pending_rows: &mut Vec<usize>, row: usize) {
        pending_rows.push(row);
    }
    let first_row = values.len();
    nulls.append_n_non_nulls(new_values.len());
    values.resize(first_row + new_values.len(), T::default());
    let slots = &mut values[first_row..];
    for (index, value) in new_values.enumerate() {
        match value {
            Some(value) => slots[index] = value,
            None => push_pending_row(pending_rows, first_row + index),
        }
    }
}

/// Builds a numeric or timestamp column of type `ty` without copying `values`.
pub(crate) fn build_primitive_array<T: ArrowPrimitiveType>(
    ty: Type,
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.to_arrow()))
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_seeded_config(256))]

        #[test]
        fn push_view_accepts_only_valid_inline_views(
            declared_length in 0..15_u8,
            text in "[a-z\u{0}é]{12}",
            copied_length in 0..13_usize,
        ) {
            let mut view = [0; 16];
            view[0] = declared_length;
            view[4..4 + copied_length].copy_from_slice(&text.as_bytes()[..copied_length]);
            let mut builder = ColumnBuilder::new(Type::String, 0);
            let is_accepted = builder.push_view(u128::from_le_bytes(view));
            builder.finish().to_data().validate_full().unwrap();
            if usize::from(declared_length) == copied_length && view.is_ascii() {
                prop_assert!(is_accepted);
            }
        }

        #[test]
        fn string_columns_pass_arrow_validation(
            texts in prop::collection::vec("[a-z\u{0}]{0,20}|.{0,8}", 0..20),
        ) {
            let mut builder = ColumnBuilder::new(Type::String, 0);
            let mut expected = Vec::new();
            for text in &texts {
                builder.push(Value::Text(text));
                // The first span includes a byte that is not UTF-8, and the second is the text.
                let bytes = [b"xxxx", text.as_bytes(), &[0xff; 16]].concat();
                let spans = [Some(4..text.len() + 5), Some(4..text.len() + 4)];
                let mut pending_rows = Vec::new();
                builder.extend_text(&bytes, spans.into_iter(), &mut pending_rows);
                prop_assert_eq!(&pending_rows, &[builder.row_count() - 2]);
                builder.set(pending_rows[0], Value::Text(text));
                expected.extend([Some(text.as_str()); 3]);
            }
            let array = builder.finish();
            array.to_data().validate_full().unwrap();
            prop_assert_eq!(array.as_string_view().iter().collect::<Vec<_>>(), expected);
        }
    }
}
