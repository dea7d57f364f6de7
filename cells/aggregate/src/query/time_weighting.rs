//! What a window needs in order to carry readings into later windows.

use arrow_array::ArrayRef;
use weir_core::RowErrors;
use weir_state::all_ids;

use super::Query;
use crate::accumulators::Accumulators;
use crate::binder::{Argument, Binder};
use crate::functions::{TimeWeighted, bind_latest};
use crate::state_tag::{StateTag, hash_identity};

/// The calls of `integral` and `time_weighted_avg` in a query.
pub(super) struct TimeWeightedCalls {
    /// The identity of each call.
    call_identities: Vec<String>,
    /// The identity of each call's carried readings. With an `id`, it depends only on the argument.
    /// Otherwise it is that of the call, since an added call lacks the readings of the open windows
    /// that end a carried reading.
    reading_identities: Vec<String>,
    /// The hashes of `reading_identities`.
    tags: Vec<StateTag>,
    /// For each carried field, the index of the call that has its latest value.
    field_calls: Vec<usize>,
}

impl TimeWeightedCalls {
    /// Finds the calls in `binder`. If there are any, adds a call for each of the input columns
    /// `carried_columns`.
    pub fn bind(binder: &mut Binder, carried_columns: &[usize], first_call_column: usize) -> Self {
        let call_indexes = binder.find_calls::<TimeWeighted>();
        let get_identity = |&index: &usize| binder.calls()[index].identity.clone();
        let call_identities: Vec<String> = call_indexes.iter().map(get_identity).collect();
        let describe_argument = |&index: &usize| {
            let argument = binder.format_first_argument(index);
            format!("the time-weighted functions of `{argument}`")
        };
        let reading_identities = match binder.may_subtract {
            true => call_indexes.iter().map(describe_argument).collect(),
            false => call_identities.clone(),
        };
        let identities = reading_identities.iter();
        let tags: Vec<StateTag> = identities.map(|text| hash_identity(text)).collect();
        let mut field_calls = Vec::new();
        for &column in carried_columns.iter().filter(|_| !tags.is_empty()) {
            let field = Argument::from_field(binder.input_fields(), column);
            let result = bind_latest(&mut binder.begin_call(), &field);
            field_calls.extend(result.as_column().map(|column| column - first_call_column));
        }
        Self {
            call_identities,
            reading_identities,
            tags,
            field_calls,
        }
    }

    /// Returns the distinct identities of the readings that the calls `call_identities` carry.
    pub fn list_reading_identities(&self, call_identities: &[String]) -> Vec<String> {
        let mut identities = Vec::new();
        for (call, reading) in self.call_identities.iter().zip(&self.reading_identities) {
            if call_identities.contains(call) && !identities.contains(reading) {
                identities.push(reading.clone());
            }
        }
        identities
    }
}

impl Query {
    /// For each call of `integral` or `time_weighted_avg`, the tag of its carried readings.
    pub fn time_weighted_tags(&self) -> &[StateTag] {
        &self.time_weighted_calls.tags
    }

    /// Returns the latest value of each of
    /// [`QueryShape::carried_columns`](super::QueryShape::carried_columns) in each group of
    /// `states`. Returns no column unless the query has a time-weighted call.
    pub fn evaluate_carried_fields(&self, states: &Accumulators) -> Vec<ArrayRef> {
        let ids = all_ids(states.len());
        let evaluate_call =
            |&index: &usize| states.evaluate_call(index, &ids, &mut RowErrors::default());
        let field_calls = &self.time_weighted_calls.field_calls;
        field_calls.iter().map(evaluate_call).collect()
    }
}
