//! `mode`.

use std::hash::Hash;
use std::marker::PhantomData;

use hashbrown::HashMap;
use weir_core::expr::Expr;
use weir_core::{ConfigError, Scalar, Type, Value};

use super::{AggregateFunction, OrderClause};
use crate::accumulator::stored_value::StoredValue;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, estimate_total_size};
use crate::binder::{Argument, CallBinder};

pub(super) const MODE: AggregateFunction = AggregateFunction::new(
    "mode(x)",
    "The most frequent value; on a tie, the smallest. Also `mode() within group (order by x)`",
    bind_mode,
)
.with_order_clause(OrderClause::WithinGroup)
.preserving_unit();

fn bind_mode(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let ty = arguments[0].ty();
    let prefers_largest = call.is_descending();
    let name = if prefers_largest { "mode desc" } else { "mode" };
    Ok(match ty {
        Type::Int | Type::Timestamp => call.add_accumulator(
            name,
            arguments,
            ty,
            Mode::<i64> {
                prefers_largest,
                stored_type: PhantomData,
            },
        ),
        _ => call.add_accumulator(
            name,
            arguments,
            ty,
            Mode::<Scalar> {
                prefers_largest,
                stored_type: PhantomData,
            },
        ),
    })
}

#[derive(Clone)]
struct Mode<T> {
    /// Whether a tie selects the largest value, as opposed to the smallest.
    prefers_largest: bool,
    stored_type: PhantomData<T>,
}

/// A key of a frequency table.
trait FrequencyKey: StoredValue + Hash + Eq {
    fn add_occurrences(counts: &mut HashMap<Self, u64>, value: Value<'_>, count: u64);
}

impl FrequencyKey for i64 {
    #[inline(always)]
    fn add_occurrences(counts: &mut HashMap<Self, u64>, value: Value<'_>, count: u64) {
        *counts.entry(value.as_int()).or_default() += count;
    }
}

impl FrequencyKey for Scalar {
    fn add_occurrences(counts: &mut HashMap<Self, u64>, value: Value<'_>, count: u64) {
        // Only a new value is copied.
        if let Some(total) = counts.get_mut(&value) {
            *total += count;
        } else {
            counts.insert(value.into(), count);
        }
    }
}

impl<T: FrequencyKey> Accumulator for Mode<T> {
    type State = HashMap<T, u64>;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(counts: &Self::State) -> usize {
        counts.len()
    }

    fn estimate_heap_size(counts: &Self::State) -> usize {
        counts.allocation_size() + estimate_total_size(counts.keys().map(T::get_heap_size))
    }

    fn create_state(&self) -> Self::State {
        HashMap::new()
    }

    fn update(&self, states: &mut [Self::State], batch: &UpdateBatch<'_>) {
        let read_value = T::create_reader(batch.arguments[0]);
        batch.for_each_row(
            states,
            #[inline(always)]
            |counts, row| T::add_occurrences(counts, read_value(row), 1),
        );
    }

    fn merge(&self, target: &mut Self::State, source: &Self::State, _: u64) {
        for (value, &count) in source {
            T::add_occurrences(target, value.as_value(), count);
        }
    }

    fn evaluate<'a>(
        &self,
        counts: &'a Self::State,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        let most_frequent = counts
            .iter()
            .max_by(|(left, left_count), (right, right_count)| {
                let by_count = left_count.cmp(right_count);
                by_count.then_with(|| {
                    let by_value = left.as_value().compare(right.as_value());
                    if self.prefers_largest {
                        by_value
                    } else {
                        by_value.reverse()
                    }
                })
            });
        Ok(most_frequent.map_or(Value::Null, |(value, _)| value.as_value()))
    }
}
