//! The internal accumulator behind `ttl`.

use weir_core::expr::Expr;
use weir_core::{Column, Type, Value};

use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::{Argument, Binder};

/// The time of a group that has had no record since the cell got a `ttl`.
const UNKNOWN_TIME: i64 = i64::MIN;

/// Adds a [`LastArrival`] accumulator to `binder`, and returns the index of its call. The stage
/// does not know the time, so the cell replaces the argument.
pub(crate) fn bind_last_arrival(binder: &mut Binder) -> usize {
    let call_index = binder.calls().len();
    let placeholder = Expr::literal(Value::Int(UNKNOWN_TIME), Type::Int);
    let argument = Argument::new("@arrival".into(), placeholder);
    binder
        .begin_call()
        .add_accumulator("ttl", &[argument], Type::Int, LastArrival);
    call_index
}

/// The active time at which a group's last record arrived.
#[derive(Clone)]
struct LastArrival;

impl Accumulator for LastArrival {
    type State = i64;

    fn create_state(&self) -> i64 {
        UNKNOWN_TIME
    }

    fn update(&self, states: &mut [i64], batch: &UpdateBatch<'_>) {
        let times = Column::new(batch.get_argument(0)).as_integers();
        batch.for_each_row(states, |state, row| *state = times[row].max(*state));
    }

    fn merge(&self, target: &mut i64, source: &i64, _arrival_offset: u64) {
        *target = (*source).max(*target);
    }

    fn evaluate<'a>(&self, state: &'a i64, _: &'a mut Vec<u8>) -> Result<Value<'a>, ResultError> {
        Ok(Value::Int(*state))
    }
}
