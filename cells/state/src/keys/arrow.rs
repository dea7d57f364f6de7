//! Conversion between keys and Arrow arrays.

use std::ops::RangeFrom;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{Array, ArrayRef, StringViewArray};
use weir_core::{Column, ColumnBuilder, Type, Value};

use super::{Keys, MAX_INLINE_LENGTH, NULL_WORD, encode_long_text, get_text_length};

impl Keys {
    /// Encodes the `row_count` keys in `columns`, which have these `types`.
    pub fn encode(types: &Arc<[Type]>, columns: &[ArrayRef], row_count: usize) -> Self {
        let mut keys = Self::new(types.clone());
        keys.row_count = row_count;
        if let [array] = columns
            && is_inline_text(array)
            && array.null_count() == 0
        {
            keys.words = array.as_string_view().views().to_vec();
            return keys;
        }
        if row_count == 0 {
            return keys;
        }
        let width = types.len();
        keys.words = vec![0; row_count * width];
        for (column, (array, &ty)) in columns.iter().zip(types.iter()).enumerate() {
            let slots = keys.words[column..].iter_mut().step_by(width);
            encode_column(slots, array, ty, &mut keys.arena);
            if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
                for row in (!nulls.inner()).set_indices() {
                    keys.words[row * width + column] = NULL_WORD;
                }
            }
        }
        keys
    }

    /// Decodes the keys at `rows` into one array for each key column.
    pub fn decode(&self, rows: &[u32]) -> Vec<ArrayRef> {
        self.decode_columns(0.., rows)
    }

    /// Like [`Self::decode`], for the key columns in the range `columns`.
    pub fn decode_columns(&self, columns: RangeFrom<usize>, rows: &[u32]) -> Vec<ArrayRef> {
        (columns.start..self.types.len())
            .map(|column| self.decode_column(column, rows))
            .collect()
    }

    fn decode_column(&self, column: usize, rows: &[u32]) -> ArrayRef {
        let ty = self.types[column];
        let mut builder = ColumnBuilder::new(ty, rows.len());
        for &row in rows {
            let word = self.words[row as usize * self.types.len() + column];
            if builder.push_view(word) {
                continue;
            }
            let bytes = word.to_le_bytes();
            builder.push(match ty {
                _ if word == NULL_WORD => Value::Null,
                Type::String | Type::Json => {
                    let long_text = self.get_long_text(word, ty);
                    let text = long_text.unwrap_or_else(|| &bytes[4..4 + get_text_length(word)]);
                    Value::Text(std::str::from_utf8(text).unwrap_or_default())
                }
                Type::Int | Type::Timestamp => Value::Int(word as i64),
                Type::Float => Value::Float(f64::from_bits(word as u64)),
                Type::Null | Type::Bool => Value::Bool(word != 0),
                _ => Value::Decimal(word as i128, ty.scale()),
            });
        }
        builder.finish()
    }
}

/// Whether `array` is a string array whose values are all inline in their views.
fn is_inline_text(array: &ArrayRef) -> bool {
    // Branch-free: the sum is 16 or more exactly if the length exceeds `MAX_INLINE_LENGTH`.
    let is_inline_chunk = |views: &[u128]| {
        let bias = 15 - MAX_INLINE_LENGTH as u32;
        views
            .iter()
            .fold(0, |bits, &view| bits | (view as u32).wrapping_add(bias))
            < 16
    };
    // An array from Parquet keeps its data buffers even if no view refers to them.
    array.as_string_view_opt().is_some_and(|text| {
        text.data_buffers().is_empty() || text.views().chunks(512).all(is_inline_chunk)
    })
}

/// Writes the word of each row of `array` to `slots`. The word of a null row is unspecified.
#[inline(always)]
fn encode_column<'a>(
    slots: impl Iterator<Item = &'a mut u128>,
    array: &ArrayRef,
    ty: Type,
    arena: &mut Vec<u8>,
) {
    match ty {
        _ if is_inline_text(array) => {
            fill_slots(slots, array.as_string_view().views(), |&view| view)
        }
        Type::String | Type::Json => encode_text_column(slots, array.as_string_view(), arena),
        Type::Int | Type::Timestamp => {
            let values = Column::new(array).as_integers();
            fill_slots(slots, values, |&value| (value as u64).into());
        }
        Type::Float => {
            let values = array.as_primitive::<Float64Type>().values();
            fill_slots(slots, values, |value| value.to_bits().into());
        }
        Type::Null | Type::Bool => fill_slots(slots, array.as_boolean().values(), u128::from),
        _ => {
            let values = array.as_primitive::<Decimal128Type>().values();
            fill_slots(slots, values, |&digits| digits as u128);
        }
    }
}

#[inline(always)]
fn encode_text_column<'a>(
    slots: impl Iterator<Item = &'a mut u128>,
    array: &StringViewArray,
    arena: &mut Vec<u8>,
) {
    let lengths = array.views().iter().map(|&view| get_text_length(view));
    arena.reserve(lengths.filter(|&length| length > MAX_INLINE_LENGTH).sum());
    for (row, (slot, &view)) in slots.zip(array.views().iter()).enumerate() {
        *slot = view;
        if get_text_length(view) > MAX_INLINE_LENGTH && array.is_valid(row) {
            let text = array.value(row).as_bytes();
            *slot = encode_long_text(text, arena.len());
            arena.extend_from_slice(text);
        }
    }
}

#[inline(always)]
fn fill_slots<'a, T>(
    slots: impl Iterator<Item = &'a mut u128>,
    values: impl IntoIterator<Item = T>,
    to_word: impl Fn(T) -> u128,
) {
    slots
        .zip(values)
        .for_each(|(slot, value)| *slot = to_word(value));
}
