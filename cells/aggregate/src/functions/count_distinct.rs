//! `count(distinct x)`.

use arrow_array::cast::AsArray;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{Column, ColumnBuilder, ConfigError, Scalar, Type, Value};
use weir_state::MAX_INLINE_LENGTH;

use crate::accumulator::sliding::{Frame, SlidingAggregate, SlidingColumn, create_sliding_column};
use crate::accumulator::stored_value::get_text_heap_size;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, estimate_total_size};
use crate::binder::{Argument, CallBinder};

pub(super) fn bind_count_distinct(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    Ok(call.add_accumulator("count distinct", arguments, Type::Int, CountDistinct))
}

#[derive(Clone)]
struct CountDistinct;

/// A set of values of one type, each in the smallest representation that holds it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct DistinctValues {
    /// Ints, timestamps, floats and booleans.
    values_64: HashSet<u64>,
    /// Decimals, and the Arrow views of inline strings.
    values_128: HashSet<u128>,
    long_strings: HashSet<Box<str>>,
}

impl DistinctValues {
    fn len(&self) -> usize {
        self.values_64.len() + self.values_128.len() + self.long_strings.len()
    }

    /// `value` must not be an inline string.
    #[inline(always)]
    fn insert(&mut self, value: Value<'_>) {
        match value {
            Value::Text(text) => {
                _ = self
                    .long_strings
                    .get_or_insert_with(text, |text| text.into())
            }
            Value::Decimal(digits, _) => _ = self.values_128.insert(digits as u128),
            Value::Float(value) => _ = self.values_64.insert(value.to_bits()),
            Value::Bool(value) => _ = self.values_64.insert(value.into()),
            _ => _ = self.values_64.insert(value.as_int() as u64),
        }
    }
}

impl Accumulator for CountDistinct {
    type State = Option<Box<DistinctValues>>;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |values| values.len())
    }

    fn estimate_heap_size(state: &Self::State) -> usize {
        let Some(values) = state else { return 0 };
        let text_sizes = values
            .long_strings
            .iter()
            .map(|text| get_text_heap_size(text));
        size_of::<DistinctValues>()
            + values.values_64.allocation_size()
            + values.values_128.allocation_size()
            + values.long_strings.allocation_size()
            + estimate_total_size(text_sizes)
    }

    fn create_sliding_column(&self) -> Box<dyn SlidingColumn> {
        create_sliding_column(SlidingCountDistinct)
    }

    fn create_state(&self) -> Self::State {
        None
    }

    fn update(&self, states: &mut [Self::State], batch: &UpdateBatch<'_>) {
        let array = batch.get_argument(0);
        let column = Column::new(array);
        let views = array
            .as_string_view_opt()
            .map_or(&[][..], |strings| strings.views());
        batch.for_each_row(
            states,
            #[inline(always)]
            |state, row| match views.get(row) {
                // The low 32 bits of a view are the length of the string.
                Some(&view) if view as u32 as usize <= MAX_INLINE_LENGTH => {
                    state.get_or_insert_default().values_128.insert(view);
                }
                _ => state.get_or_insert_default().insert(column.get(row)),
            },
        );
    }

    fn merge(&self, target: &mut Self::State, source: &Self::State, _: u64) {
        match (target.as_mut(), source) {
            (Some(target), Some(source)) => {
                target.values_64.extend(&source.values_64);
                target.values_128.extend(&source.values_128);
                for text in &source.long_strings {
                    target.insert(Value::Text(text));
                }
            }
            (None, _) => target.clone_from(source),
            (_, None) => {}
        }
    }

    fn evaluate<'a>(
        &self,
        state: &'a Self::State,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        Ok(Value::Int(Self::count_values(state) as i64))
    }
}

/// Counts the rows of each value in a sliding frame, so that a row can leave it in constant time.
#[derive(Clone)]
struct SlidingCountDistinct;

impl SlidingAggregate for SlidingCountDistinct {
    type Row = Scalar;
    type Summary = HashMap<Scalar, usize>;

    fn create_row(&self, batch: &UpdateBatch<'_>) -> Scalar {
        Column::new(batch.get_argument(0))
            .get(batch.first_row)
            .into()
    }

    fn create_summary(&self) -> Self::Summary {
        HashMap::new()
    }

    fn add_row(&self, counts: &mut Self::Summary, value: &Scalar) {
        match counts.get_mut(value) {
            Some(count) => *count += 1,
            None => _ = counts.insert(value.clone(), 1),
        }
    }

    fn remove_rows(&self, frame: &mut Frame<Scalar, Self::Summary>, row_count: usize) {
        for row in frame.rows.drain(..row_count) {
            match frame.summary.get_mut(&row.value) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = frame.summary.remove(&row.value),
            }
        }
    }

    fn append_result(
        &self,
        counts: &Self::Summary,
        _: &mut Vec<u8>,
        results: &mut ColumnBuilder,
    ) -> Result<(), ResultError> {
        results.push(Value::Int(counts.len() as i64));
        Ok(())
    }

    fn estimate_heap_size(value: &Scalar) -> usize {
        value.as_value().as_text().len()
    }
}
