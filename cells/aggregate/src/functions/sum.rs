//! `sum`, with one accumulator each for ints, decimals and floats.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::AggregateFunction;
use super::distinct::bind_sum_distinct;
use super::subtractable_sum::bind_subtractable_sum;
use super::summation::{CompensatedSum, WrappingSum};
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, check_finite};
use crate::binder::{Argument, CallBinder};

pub(super) const SUM: AggregateFunction = AggregateFunction::new(
    "sum(x)",
    "The sum: exact to 38 digits for ints and decimals, compensated for floats",
    bind_sum,
)
.with_distinct(bind_sum_distinct)
.preserving_unit();

pub(super) fn bind_sum(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    arguments[0].require_number()?;
    Ok(match arguments[0].ty() {
        Type::Null => Expr::null(),
        Type::Int | Type::Wide | Type::Decimal { .. } if call.may_subtract() => {
            bind_subtractable_sum(call, arguments)
        }
        Type::Int => call.add_accumulator("sum", arguments, Type::Wide, IntSum),
        Type::Float => call.add_accumulator("sum", arguments, Type::Float, FloatSum),
        Type::Wide => call.add_accumulator("sum", arguments, Type::Wide, DecimalSum { scale: 0 }),
        decimal_type => {
            let scale = decimal_type.scale();
            call.add_accumulator("sum", arguments, Type::decimal(scale), DecimalSum { scale })
        }
    })
}

/// Sums ints in 128 bits, which no feasible number of rows can overflow.
#[derive(Clone)]
struct IntSum;

/// The state of a group with no values. No sum of ints has the same high 64 bits.
const EMPTY_INT_SUM: i128 = i128::MIN;

#[inline(always)]
fn add_int(sum: &mut i128, value: i128) {
    // Replaces `EMPTY_INT_SUM` by 0 without a branch. Their low halves are equal.
    let high = (*sum >> 64) as i64;
    let high = if high == (EMPTY_INT_SUM >> 64) as i64 {
        0
    } else {
        high
    };
    *sum = (i128::from(high) << 64 | i128::from(*sum as u64)) + value;
}

impl Accumulator for IntSum {
    type State = i128;

    fn create_state(&self) -> i128 {
        EMPTY_INT_SUM
    }

    fn update(&self, states: &mut [i128], batch: &UpdateBatch<'_>) {
        let values: &[i64] = batch.get_argument(0).as_primitive::<Int64Type>().values();
        batch.for_each_row(states, |sum, row| add_int(sum, values[row].into()));
    }

    fn merge(&self, target: &mut i128, source: &i128, _: u64) {
        if *source != EMPTY_INT_SUM {
            add_int(target, *source);
        }
    }

    fn evaluate<'a>(&self, sum: &'a i128, _: &'a mut Vec<u8>) -> Result<Value<'a>, ResultError> {
        Ok(match *sum {
            EMPTY_INT_SUM => Value::Null,
            digits => Value::Decimal(digits, 0),
        })
    }
}

#[derive(Clone)]
pub(super) struct DecimalSum {
    pub scale: u8,
}

impl Accumulator for DecimalSum {
    type State = WrappingSum;

    fn create_state(&self) -> WrappingSum {
        WrappingSum::default()
    }

    fn update(&self, states: &mut [WrappingSum], batch: &UpdateBatch<'_>) {
        let values: &[i128] = batch
            .get_argument(0)
            .as_primitive::<Decimal128Type>()
            .values();
        batch.for_each_row(states, |state, row| state.add_digits(values[row]));
    }

    fn merge(&self, target: &mut WrappingSum, source: &WrappingSum, _: u64) {
        if source.has_value {
            target.add_digits(source.digits);
            target.wrap_count += source.wrap_count;
        }
    }

    fn evaluate<'a>(
        &self,
        state: &'a WrappingSum,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        if !state.has_value {
            return Ok(Value::Null);
        }
        state.to_result(self.scale)
    }
}

#[derive(Clone)]
struct FloatSum;

impl Accumulator for FloatSum {
    type State = CompensatedSum;

    fn create_state(&self) -> CompensatedSum {
        CompensatedSum {
            sum: -0.0,
            compensation: 0.0,
        }
    }

    fn update(&self, states: &mut [CompensatedSum], batch: &UpdateBatch<'_>) {
        let values: &[f64] = batch.get_argument(0).as_primitive::<Float64Type>().values();
        batch.for_each_row(states, |state, row| state.add_value(values[row]));
    }

    fn merge(&self, target: &mut CompensatedSum, source: &CompensatedSum, _: u64) {
        target.add_value(source.sum);
        target.compensation += source.compensation;
    }

    fn evaluate<'a>(
        &self,
        state: &'a CompensatedSum,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        if state.sum == 0.0 && state.sum.is_sign_negative() {
            return Ok(Value::Null);
        }
        check_finite(state.get_total())
    }
}
