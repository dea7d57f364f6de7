//! The internal accumulator that counts the retained records on which an argument fails.
//!
//! A new record with a failing argument is rejected, but a reload may add an argument that fails on
//! a record that is already retained.

use weir_core::{Type, Value};

use super::count::Count;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::{Argument, Binder};

/// Adds a [`FailureCount`] of the rows in which `flag` is not null, and returns the index of its
/// call.
pub(crate) fn bind_failure_count(binder: &mut Binder, flag: Argument) -> usize {
    let call_index = binder.calls().len();
    binder
        .begin_call()
        .add_accumulator("failures", &[flag], Type::Int, FailureCount);
    call_index
}

/// A [`Count`] whose result is an error unless it is 0.
#[derive(Clone)]
struct FailureCount;

impl Accumulator for FailureCount {
    type State = u64;
    const CAN_SUBTRACT: bool = true;

    fn create_state(&self) -> u64 {
        0
    }

    fn update(&self, states: &mut [u64], batch: &UpdateBatch<'_>) {
        Count.update(states, batch);
    }

    fn subtract(&self, states: &mut [u64], batch: &UpdateBatch<'_>) {
        Count.subtract(states, batch);
    }

    fn merge(&self, target: &mut u64, source: &u64, arrival_offset: u64) {
        Count.merge(target, source, arrival_offset);
    }

    fn evaluate<'a>(&self, count: &'a u64, _: &'a mut Vec<u8>) -> Result<Value<'a>, ResultError> {
        match count {
            0 => Ok(Value::Int(0)),
            _ => Err(ResultError::FailedArgument),
        }
    }
}
