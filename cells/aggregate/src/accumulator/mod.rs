//! The [`Accumulator`] trait, which defines the state of one aggregate function for one group.

pub(crate) mod column;
mod increments;
pub(crate) mod sliding;
pub(crate) mod stored_value;
#[cfg(test)]
mod tests;
mod two_stacks;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_core::Value;

use self::sliding::{SlidingColumn, create_sliding_column};
use self::two_stacks::TwoStacks;

/// The largest number of columns that an accumulator can read.
pub(crate) const MAX_ARGUMENTS: usize = 2;

/// The bounds on the state of an accumulator.
pub(crate) trait Storable:
    Clone + Send + Sync + Serialize + DeserializeOwned + 'static
{
}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Storable for T {}

/// Defines how the state of one group is updated, merged and evaluated.
///
/// `merge` must be associative and commutative, because rows may be accumulated in any partitions.
/// A function that depends on row order stores [`UpdateBatch::get_arrival_number`].
pub(crate) trait Accumulator: Clone + Send + Sync + 'static {
    /// The state of one group. Its bincode encoding is part of the store format.
    type State: Storable;

    /// Whether the size of a state depends on its row count.
    const GROWS_WITH_ROWS: bool = false;

    /// Whether [`Self::subtract`] is exact. Otherwise a group that loses a record is computed again
    /// from its other records.
    const CAN_SUBTRACT: bool = false;

    /// Returns the number of values in `state`, if the state grows with its rows. A merge within
    /// one column moves the smaller state into the larger, and a checkpoint stores only the
    /// increment of a large state.
    fn count_values(_state: &Self::State) -> usize {
        0
    }

    /// Estimates the bytes that `state` has allocated on the heap, in constant time.
    fn estimate_heap_size(_state: &Self::State) -> usize {
        0
    }

    /// Returns the column that computes this function over sliding frames.
    fn create_sliding_column(&self) -> Box<dyn SlidingColumn> {
        create_sliding_column(TwoStacks(self.clone()))
    }

    /// Returns the state of a group with no rows.
    fn create_state(&self) -> Self::State;

    /// Accumulates the rows of `batch` into `states`, which is indexed by group id.
    fn update(&self, states: &mut [Self::State], batch: &UpdateBatch<'_>);

    /// Takes the rows of `batch` out of `states`, if [`Self::CAN_SUBTRACT`]. The rows may have been
    /// accumulated into another partial state, with which the result is merged later.
    fn subtract(&self, _states: &mut [Self::State], _batch: &UpdateBatch<'_>) {}

    /// Merges `source` into `target`, adding `arrival_offset` to the arrival numbers in `source`.
    fn merge(&self, target: &mut Self::State, source: &Self::State, arrival_offset: u64);

    /// Returns the result for `state`. A text result may borrow the empty `buffer`.
    fn evaluate<'a>(
        &self,
        state: &'a Self::State,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError>;
}

/// Estimates the sum of `sizes` from its first few items.
pub(crate) fn estimate_total_size(sizes: impl ExactSizeIterator<Item = usize>) -> usize {
    const MAX_SAMPLE_COUNT: usize = 16;
    let count = sizes.len();
    let sample_bytes: usize = sizes.take(MAX_SAMPLE_COUNT).sum();
    sample_bytes * count / count.clamp(1, MAX_SAMPLE_COUNT)
}

/// Why the result of one group cannot be represented. The message follows the text of the call.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum ResultError {
    #[error("is too large for a float")]
    FloatOverflow,
    #[error("has more than 38 digits")]
    DecimalOverflow,
    #[error("is longer than 1 GiB")]
    TextTooLong,
    #[error("has an argument that fails for a retained record; correct or void that record")]
    FailedArgument,
}

/// Returns `value` as a result, or an error if it is infinite or NaN.
pub(crate) fn check_finite(value: f64) -> Result<Value<'static>, ResultError> {
    if value.is_finite() {
        Ok(Value::Float(value))
    } else {
        Err(ResultError::FloatOverflow)
    }
}

/// Consecutive rows of an input batch, as one accumulator sees them.
pub(crate) struct UpdateBatch<'a> {
    /// The group of each row, from `first_row` on.
    pub group_ids: &'a [u32],
    /// The index in `arguments` of the first row.
    pub first_row: usize,
    pub arguments: [Option<&'a ArrayRef>; MAX_ARGUMENTS],
    /// The argument columns of all calls, for an accumulator that reads more than `arguments`.
    pub all_arguments: &'a [ArrayRef],
    /// For each of `group_ids`, whether the row passes the call's filter and has no null argument.
    /// `None` selects every row.
    pub row_mask: Option<BooleanBuffer>,
    /// The number of rows that arrived before the input batch.
    pub arrival_offset: u64,
    /// The original index of each row in the input batch, if the rows have been reordered.
    pub positions: Option<&'a [u32]>,
}

impl<'a> UpdateBatch<'a> {
    /// Calls `update` for each selected row, with its group's state and its index in `arguments`.
    #[inline(always)]
    pub fn for_each_row<S>(&self, states: &mut [S], mut update: impl FnMut(&mut S, usize)) {
        match &self.row_mask {
            None => (self.first_row..)
                .zip(self.group_ids)
                .for_each(|(row, &id)| update(&mut states[id as usize], row)),
            Some(mask) => mask.set_indices().for_each(|index| {
                update(
                    &mut states[self.group_ids[index] as usize],
                    self.first_row + index,
                )
            }),
        }
    }

    /// Returns the argument at `index`, with which the accumulator must have been bound.
    pub fn get_argument(&self, index: usize) -> &'a ArrayRef {
        self.arguments[index].unwrap_or_else(|| unreachable!("argument {index} is not bound"))
    }

    /// Returns the number of rows that arrived at the cell before `row`.
    #[inline(always)]
    pub fn get_arrival_number(&self, row: usize) -> u64 {
        self.arrival_offset
            + self
                .positions
                .map_or(row as u64, |positions| positions[row].into())
    }
}
