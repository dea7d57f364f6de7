//! `quantile` and `median`, which are exact and store every value.

use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::{AggregateFunction, OrderClause};
use crate::accumulator::stored_value::StoredValue;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, check_finite};
use crate::binder::{Argument, CallBinder};

pub(super) const MEDIAN: AggregateFunction =
    AggregateFunction::new("median(x)", "The median, as a float", bind_median).preserving_unit();

pub(super) const QUANTILE: AggregateFunction = AggregateFunction::new(
    "quantile(x, q)",
    "The value at the fraction `q` of the sorted values, interpolated, as a float",
    bind_quantile,
)
.with_aliases(&["quantile_cont"])
.with_order_clause(OrderClause::Refused)
.preserving_unit();

pub(super) const PERCENTILE_CONT: AggregateFunction = AggregateFunction::new(
    "percentile_cont(q) within group (order by x)",
    "The same as `quantile(x, q)`",
    bind_quantile,
)
.with_order_clause(OrderClause::WithinGroup)
.preserving_unit();

fn bind_median(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let value = arguments[0].to_float()?;
    Ok(call.add_accumulator("median", &[value], Type::Float, Quantile { fraction: 0.5 }))
}

fn bind_quantile(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let fraction = arguments[1].to_fraction()?;
    let fraction = if call.is_descending() {
        1.0 - fraction
    } else {
        fraction
    };
    let value = arguments[0].to_float()?;
    let name = format!("quantile {fraction}");
    Ok(call.add_accumulator(&name, &[value], Type::Float, Quantile { fraction }))
}

/// Returns the value at the fraction `weight` of the way from `lower` to `upper`.
pub(super) fn interpolate_linearly(lower: f64, upper: f64, weight: f64) -> f64 {
    let value = lower + (upper - lower) * weight;
    // The difference can overflow even if the result does not.
    if value.is_finite() {
        value
    } else {
        lower * (1.0 - weight) + upper * weight
    }
}

#[derive(Clone)]
struct Quantile {
    fraction: f64,
}

impl Accumulator for Quantile {
    type State = Vec<f64>;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(values: &Vec<f64>) -> usize {
        values.len()
    }

    fn estimate_heap_size(values: &Vec<f64>) -> usize {
        values.capacity() * size_of::<f64>()
    }

    fn create_state(&self) -> Vec<f64> {
        Vec::new()
    }

    fn update(&self, states: &mut [Vec<f64>], batch: &UpdateBatch<'_>) {
        let read_value = f64::create_reader(batch.arguments[0]);
        batch.for_each_row(states, |values, row| {
            values.push(read_value(row).to_float())
        });
    }

    fn merge(&self, target: &mut Vec<f64>, source: &Vec<f64>, _: u64) {
        target.extend_from_slice(source);
    }

    fn evaluate<'a>(
        &self,
        values: &'a Vec<f64>,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        let Some(last_rank) = values.len().checked_sub(1) else {
            return Ok(Value::Null);
        };
        let position = self.fraction * last_rank as f64;
        let mut values = values.clone();
        let (_, &mut lower, larger_values) =
            values.select_nth_unstable_by(position as usize, f64::total_cmp);
        let upper = larger_values.iter().copied().reduce(f64::min);
        check_finite(interpolate_linearly(
            lower,
            upper.unwrap_or(lower),
            position.fract(),
        ))
    }
}
