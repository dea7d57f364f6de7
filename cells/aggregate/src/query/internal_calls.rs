//! Reads and sets the accumulators that track when each group had its last record.

use weir_core::{Column, ColumnBuilder, RowErrors, Type, Value};
use weir_state::ShardInput;

use super::Query;
use crate::accumulators::Accumulators;

/// Returns the results of an int call for the groups `ids`, or none if there is no such call.
pub(super) fn evaluate_integers(
    states: &Accumulators,
    call_index: Option<usize>,
    ids: &[u32],
) -> Vec<i64> {
    let Some(call_index) = call_index else {
        return Vec::new();
    };
    let values = states.evaluate_call(call_index, ids, &mut RowErrors::default());
    Column::new(&values).as_integers().to_vec()
}

impl Query {
    pub(super) fn find_last_update_call(&self) -> Option<usize> {
        let call_count = self.empty_accumulators.calls().len();
        (0..call_count).find(|&index| self.selection.is_last_update_call(index))
    }

    /// Whether the query has `emit = "changes"`.
    pub(crate) fn tracks_last_updates(&self) -> bool {
        self.find_last_update_call().is_some()
    }

    /// With `emit = "changes"`, returns the arrival number of the last record of the groups `ids`.
    pub(crate) fn get_last_updates(&self, states: &Accumulators, ids: &[u32]) -> Vec<i64> {
        evaluate_integers(states, self.find_last_update_call(), ids)
    }

    /// With a `ttl`, returns the active time of the last record of the groups `ids`. It is
    /// `i64::MIN` for a group whose records predate the `ttl`.
    pub(crate) fn get_arrival_times(&self, states: &Accumulators, ids: &[u32]) -> Vec<i64> {
        evaluate_integers(states, self.last_arrival_call, ids)
    }

    /// With a `ttl`, sets the arrival time of all groups of `states` to `time`.
    pub(crate) fn set_arrival_time(&self, states: &mut Accumulators, time: i64) {
        if let Some(call_index) = self.last_arrival_call {
            let times = ColumnBuilder::repeat(Type::Int, Value::Int(time), states.len());
            states.overwrite_call(call_index, &times);
        }
    }

    /// With a `ttl`, returns the argument column that has the arrival times.
    pub(super) fn find_arrival_time_column(&self) -> Option<usize> {
        self.empty_accumulators.calls()[self.last_arrival_call?].argument_columns[0]
    }

    /// With a `ttl`, sets the arrival time of all rows of `input` to `time`.
    pub(crate) fn set_input_arrival_time(&self, input: &mut ShardInput<Accumulators>, time: i64) {
        let Some(column) = self.find_arrival_time_column() else {
            return;
        };
        let arguments = match input {
            ShardInput::Rows(rows) => &mut rows.arguments,
            ShardInput::Partitioned(partitioned) => partitioned.arguments_mut(),
            ShardInput::Aggregated { groups, .. } => {
                return self.set_arrival_time(&mut groups.states, time);
            }
        };
        let times = &mut arguments.columns[column];
        *times = ColumnBuilder::repeat(Type::Int, Value::Int(time), times.len());
    }
}
