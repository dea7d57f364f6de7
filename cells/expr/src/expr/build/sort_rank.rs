//! Combines sort keys into one value, for `order by` inside an aggregate call.

use crate::error::ConfigError;
use crate::expr::arguments::AnyArg;
use crate::expr::compile::SortKey;
use crate::expr::functions::bind::{bind_batch, bind_variadic};
use crate::expr::kernel::NullHandling;
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

/// The direction of one key.
#[derive(Clone, Copy)]
struct SortOrder {
    descending: bool,
    nulls_first: bool,
}

impl SortKey {
    /// Builds an expression that is never null, and whose ascending order is the order of the one
    /// or more `keys`. Aggregate states store its values, so they are part of the store format.
    ///
    /// # Errors
    /// Fails if the expression is too large.
    pub fn build_rank(keys: &[Self]) -> Result<Expr, ConfigError> {
        let arguments: Vec<_> = keys.iter().map(|key| key.expr.clone()).collect();
        let orders: Vec<_> = keys
            .iter()
            .map(|key| SortOrder {
                descending: key.descending,
                nulls_first: key.nulls_first,
            })
            .collect();
        if let ([key], &[order]) = (keys, &orders[..])
            && matches!(
                key.expr.ty(),
                Type::Bool | Type::Int | Type::Float | Type::Timestamp
            )
        {
            return bind_batch(Type::Wide, arguments, move |context| {
                context.map_rows_with::<AnyArg>(NullHandling::PassToBody, &|row, _| {
                    Ok(Value::Decimal(order.to_numeric_rank(row[0]), 0))
                })
            });
        }
        bind_variadic(
            Type::String,
            arguments,
            NullHandling::PassToBody,
            move |row, scratch| {
                for (value, order) in row.iter().zip(&orders) {
                    order.append_text_rank(value, scratch);
                }
                Ok(Value::Text(scratch))
            },
        )
    }
}

/// Maps a value that is not text to an integer with the same order.
#[inline(always)]
fn to_ordered_integer(value: Value<'_>) -> i128 {
    match value {
        Value::Bool(value) => value.into(),
        Value::Float(value) if value < 0.0 => -i128::from(value.abs().to_bits()),
        Value::Float(value) => value.to_bits().into(),
        Value::Decimal(digits, _) => digits,
        other => other.as_int().into(),
    }
}

impl SortOrder {
    #[inline(always)]
    fn to_numeric_rank(self, value: Value<'_>) -> i128 {
        const NULL_RANK: i128 = 1 << 64;
        match value {
            Value::Null if self.nulls_first => -NULL_RANK,
            Value::Null => NULL_RANK,
            _ if self.descending => -to_ordered_integer(value),
            _ => to_ordered_integer(value),
        }
    }

    /// Appends ASCII characters that compare as `value` does, and are no prefix of another value's.
    fn append_text_rank(self, value: Value<'_>, output: &mut String) {
        if value.is_null() {
            return output.push(if self.nulls_first { '0' } else { '2' });
        }
        output.push('1');
        let inversion = if self.descending { 0x7f } else { 0 };
        let mut append_digit = |digit: u8| output.push(char::from((digit ^ inversion) & 0x7f));
        if let Value::Text(text) = value {
            // 0 ends the text. 1 and 127 start longer codes for the lowest and highest bytes.
            for byte in text.bytes() {
                match byte {
                    0..=1 => [1, byte].into_iter().for_each(&mut append_digit),
                    2..=126 => append_digit(byte),
                    _ => [127, byte >> 4, byte & 0xf]
                        .into_iter()
                        .for_each(&mut append_digit),
                }
            }
            return append_digit(0);
        }
        let bit_count: usize = if matches!(value, Value::Decimal(..)) {
            128
        } else {
            64
        };
        let unsigned = (to_ordered_integer(value) as u128).wrapping_add(1 << (bit_count - 1));
        for shift in (0..bit_count).step_by(7).rev() {
            append_digit((unsigned >> shift) as u8);
        }
    }
}
