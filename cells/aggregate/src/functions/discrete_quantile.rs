//! `quantile_disc` and `percentile_disc`, which select one of the values.

use std::marker::PhantomData;

use weir_core::expr::Expr;
use weir_core::{ConfigError, Value, decimal};

use super::{AggregateFunction, OrderClause};
use crate::accumulator::stored_value::{StoredValue, with_stored_type};
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, estimate_total_size};
use crate::binder::{Argument, CallBinder};

pub(super) const QUANTILE_DISC: AggregateFunction = AggregateFunction::new(
    "quantile_disc(x, q)",
    "The smallest value with at least the fraction `q` of the values at or below it",
    bind_discrete_quantile,
)
.with_order_clause(OrderClause::Refused)
.preserving_unit();

pub(super) const PERCENTILE_DISC: AggregateFunction = AggregateFunction::new(
    "percentile_disc(q) within group (order by x)",
    "The same as `quantile_disc(x, q)`",
    bind_discrete_quantile,
)
.with_order_clause(OrderClause::WithinGroup)
.preserving_unit();

/// The number of decimal places of the fraction. It is a decimal, so that 0.07 of 100 values is
/// exactly 7 of them.
const FRACTION_SCALE: u8 = 18;

fn bind_discrete_quantile(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    let fraction = arguments[1].to_fraction()?;
    let fraction_digits = decimal::from_float(fraction, FRACTION_SCALE)
        .unwrap_or_default()
        .unsigned_abs();
    let descending = call.is_descending();
    let name = format!(
        "quantile_disc {fraction}{}",
        if descending { " desc" } else { "" }
    );
    let ty = arguments[0].ty();
    Ok(with_stored_type!(ty, T => {
        let accumulator = DiscreteQuantile::<T> { fraction_digits, descending, stored_type: PhantomData };
        call.add_accumulator(&name, &arguments[..1], ty, accumulator)
    }))
}

#[derive(Clone)]
struct DiscreteQuantile<T> {
    fraction_digits: u128,
    descending: bool,
    stored_type: PhantomData<T>,
}

impl<T: StoredValue> Accumulator for DiscreteQuantile<T> {
    type State = Vec<T>;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(values: &Vec<T>) -> usize {
        values.len()
    }

    fn estimate_heap_size(values: &Vec<T>) -> usize {
        values.capacity() * size_of::<T>()
            + estimate_total_size(values.iter().rev().map(T::get_heap_size))
    }

    fn create_state(&self) -> Vec<T> {
        Vec::new()
    }

    fn update(&self, states: &mut [Vec<T>], batch: &UpdateBatch<'_>) {
        let read_value = T::create_reader(batch.arguments[0]);
        batch.for_each_row(states, |values, row| {
            values.push(T::from_value(read_value(row)))
        });
    }

    fn merge(&self, target: &mut Vec<T>, source: &Vec<T>, _: u64) {
        target.extend_from_slice(source);
    }

    fn evaluate<'a>(
        &self,
        values: &'a Vec<T>,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        if values.is_empty() {
            return Ok(Value::Null);
        }
        let scaled_rank = self.fraction_digits * values.len() as u128;
        let rank = scaled_rank
            .div_ceil(10_u128.pow(FRACTION_SCALE.into()))
            .max(1) as usize;
        let index = if self.descending {
            values.len() - rank
        } else {
            rank - 1
        };
        let mut references: Vec<&T> = values.iter().collect();
        let (_, &mut selected, _) = references.select_nth_unstable_by(index, |left, right| {
            left.as_value().compare(right.as_value())
        });
        Ok(selected.as_value())
    }
}
