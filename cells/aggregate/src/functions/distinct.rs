//! The calls with `distinct` that need the values themselves, such as `sum(distinct x)`.

use hashbrown::HashSet;
use weir_core::expr::Expr;
use weir_core::{Column, ConfigError, Scalar, Type, Value};

use super::sequence::SequenceFormat;
use super::summation::{CompensatedSum, WrappingSum};
use crate::accumulator::stored_value::StoredValue;
use crate::accumulator::{
    Accumulator, ResultError, UpdateBatch, check_finite, estimate_total_size,
};
use crate::binder::{Argument, CallBinder};

pub(super) fn bind_sum_distinct(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    arguments[0].require_number()?;
    let (result_type, accumulator) = match arguments[0].ty() {
        Type::Null => return Ok(Expr::null()),
        Type::Float => (Type::Float, Distinct::FloatSum),
        Type::Int | Type::Wide => (Type::Wide, Distinct::ExactSum { scale: 0 }),
        ty => (ty.storage_type(), Distinct::ExactSum { scale: ty.scale() }),
    };
    Ok(call.add_accumulator("sum distinct", arguments, result_type, accumulator))
}

/// Collects the distinct values. The variant determines the result.
#[derive(Clone)]
pub(super) enum Distinct {
    ExactSum {
        scale: u8,
    },
    FloatSum,
    Sequence {
        format: SequenceFormat,
        descending: bool,
        nulls_first: bool,
    },
}

fn insert_value(values: &mut HashSet<Scalar>, value: Value<'_>) {
    // Only a new value is copied.
    values.get_or_insert_with(&value, |&value| value.into());
}

fn sort_values(values: &HashSet<Scalar>) -> Vec<Value<'_>> {
    let mut sorted: Vec<_> = values.iter().map(Scalar::as_value).collect();
    sorted.sort_unstable_by(|left, right| left.compare(*right));
    sorted
}

impl Accumulator for Distinct {
    type State = HashSet<Scalar>;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(values: &Self::State) -> usize {
        values.len()
    }

    fn estimate_heap_size(values: &Self::State) -> usize {
        values.allocation_size() + estimate_total_size(values.iter().map(Scalar::get_heap_size))
    }

    fn create_state(&self) -> Self::State {
        HashSet::new()
    }

    fn update(&self, states: &mut [Self::State], batch: &UpdateBatch<'_>) {
        let column = Column::new(batch.get_argument(0));
        batch.for_each_row(states, |values, row| insert_value(values, column.get(row)));
    }

    fn merge(&self, target: &mut Self::State, source: &Self::State, _: u64) {
        for value in source {
            insert_value(target, value.as_value());
        }
    }

    fn evaluate<'a>(
        &self,
        values: &'a Self::State,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        if values.is_empty() {
            return Ok(Value::Null);
        }
        match self {
            Self::ExactSum { scale } => {
                let mut sum = WrappingSum::default();
                for value in values {
                    sum.add_digits(match *value {
                        Scalar::Decimal(digits, _) => digits,
                        _ => value.as_value().as_int().into(),
                    });
                }
                sum.to_result(*scale)
            }
            Self::FloatSum => {
                // The order of a hash set differs between runs.
                let mut sum = CompensatedSum::default();
                for value in sort_values(values) {
                    sum.add_value(value.to_float());
                }
                check_finite(sum.get_total())
            }
            Self::Sequence {
                format,
                descending,
                nulls_first,
            } => {
                let mut sorted = sort_values(values);
                if *descending {
                    sorted.reverse();
                }
                sorted.sort_by_key(|value| value.is_null() != *nulls_first);
                format.write_values(sorted, buffer)
            }
        }
    }
}
