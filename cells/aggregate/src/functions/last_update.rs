//! The internal accumulator behind `emit = "changes"`.

use weir_core::{Type, Value};

use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::Binder;

/// Adds a [`LastUpdate`] accumulator to `binder`, and returns the index of its call.
pub(crate) fn bind_last_update(binder: &mut Binder) -> usize {
    let call_index = binder.calls().len();
    binder
        .begin_call()
        .add_accumulator("emit", &[], Type::Int, LastUpdate);
    call_index
}

/// The arrival number of a group's last row, which shows whether the group has changed since a
/// release.
#[derive(Clone)]
struct LastUpdate;

impl Accumulator for LastUpdate {
    type State = u64;

    fn create_state(&self) -> u64 {
        0
    }

    fn update(&self, states: &mut [u64], batch: &UpdateBatch<'_>) {
        batch.for_each_row(states, |state, row| *state = batch.get_arrival_number(row));
    }

    fn merge(&self, target: &mut u64, source: &u64, arrival_offset: u64) {
        *target = (source + arrival_offset).max(*target);
    }

    fn evaluate<'a>(&self, state: &'a u64, _: &'a mut Vec<u8>) -> Result<Value<'a>, ResultError> {
        Ok(Value::Int(*state as i64))
    }
}
