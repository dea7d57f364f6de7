//! The exact `sum` of a cell with `id`, from which a correction subtracts.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{Type, Value};

use super::sum::DecimalSum;
use super::summation::WrappingSum;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::{Argument, CallBinder};

/// The only argument must be an int or a decimal.
pub(super) fn bind_subtractable_sum(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Expr {
    let scale = arguments[0].ty().scale();
    let result_type = match arguments[0].ty() {
        Type::Decimal { .. } => Type::decimal(scale),
        _ => Type::Wide,
    };
    let accumulator = SubtractableSum(DecimalSum { scale });
    call.add_accumulator("sum", arguments, result_type, accumulator)
}

#[derive(Clone)]
struct SubtractableSum(DecimalSum);

#[derive(Clone, Default, Serialize, Deserialize)]
struct CountedSum {
    sum: WrappingSum,
    /// The sum of no values is null. In a partial state, the count may be negative.
    value_count: i64,
}

/// Adds each value of `batch` times `SIGN` to its state.
fn add_values<const SIGN: i64>(states: &mut [CountedSum], batch: &UpdateBatch<'_>) {
    let add_value = |state: &mut CountedSum, digits: i128| {
        state.sum.add_digits(digits * i128::from(SIGN));
        state.value_count += SIGN;
    };
    let argument = batch.get_argument(0);
    if let Some(ints) = argument.as_primitive_opt::<Int64Type>() {
        let values: &[i64] = ints.values();
        batch.for_each_row(states, |state, row| add_value(state, values[row].into()));
    } else {
        let values: &[i128] = argument.as_primitive::<Decimal128Type>().values();
        batch.for_each_row(states, |state, row| add_value(state, values[row]));
    }
}

impl Accumulator for SubtractableSum {
    type State = CountedSum;
    const CAN_SUBTRACT: bool = true;

    fn create_state(&self) -> CountedSum {
        CountedSum::default()
    }

    fn update(&self, states: &mut [CountedSum], batch: &UpdateBatch<'_>) {
        add_values::<1>(states, batch);
    }

    fn subtract(&self, states: &mut [CountedSum], batch: &UpdateBatch<'_>) {
        add_values::<-1>(states, batch);
    }

    fn merge(&self, target: &mut CountedSum, source: &CountedSum, arrival_offset: u64) {
        self.0.merge(&mut target.sum, &source.sum, arrival_offset);
        target.value_count += source.value_count;
    }

    fn evaluate<'a>(
        &self,
        state: &'a CountedSum,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        match state.value_count {
            0 => Ok(Value::Null),
            _ => self.0.evaluate(&state.sum, buffer),
        }
    }
}
