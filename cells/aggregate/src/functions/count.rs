//! `count` and `count_if`.

use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::AggregateFunction;
use super::count_distinct::bind_count_distinct;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::{Argument, Binder, CallBinder};

pub(super) const COUNT: AggregateFunction = AggregateFunction::new(
    "count(x)",
    "The number of non-null values; `count(*)` counts records, and `count(distinct x)` or \
     `count(distinct (x, y))` counts distinct values",
    bind_count,
)
.with_star_argument()
.with_distinct(bind_count_distinct);

pub(super) const COUNT_IF: AggregateFunction =
    AggregateFunction::new("count_if(x)", "The number of true values", bind_count_if)
        .with_aliases(&["countif"]);

fn bind_count_if(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let condition = arguments[0].to_condition()?;
    let true_or_null = Expr::call(
        "nullif",
        vec![
            condition.expr,
            Expr::literal(Value::Bool(false), Type::Bool),
        ],
    )?;
    bind_count(
        call,
        &[Argument::new(
            format!("nullif({}, false)", condition.text),
            true_or_null,
        )],
    )
}

pub(super) fn bind_count(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    Ok(call.add_accumulator("count", arguments, Type::Int, Count))
}

/// Adds `count(*)` to `binder` unless it has that call, and returns the index of the call.
pub(crate) fn bind_record_count(binder: &mut Binder) -> Option<usize> {
    binder
        .begin_call()
        .add_accumulator("count", &[], Type::Int, Count);
    let mut calls = binder.calls().iter();
    calls.position(|call| call.text == "count(*)")
}

#[derive(Clone)]
pub(super) struct Count;

impl Accumulator for Count {
    /// It wraps, because a partial state may have had more rows subtracted than added.
    type State = u64;
    const CAN_SUBTRACT: bool = true;

    fn create_state(&self) -> u64 {
        0
    }

    fn update(&self, states: &mut [u64], batch: &UpdateBatch<'_>) {
        batch.for_each_row(states, |count, _| *count = count.wrapping_add(1));
    }

    fn subtract(&self, states: &mut [u64], batch: &UpdateBatch<'_>) {
        batch.for_each_row(states, |count, _| *count = count.wrapping_sub(1));
    }

    fn merge(&self, target: &mut u64, source: &u64, _: u64) {
        *target = target.wrapping_add(*source);
    }

    fn evaluate<'a>(&self, count: &'a u64, _: &'a mut Vec<u8>) -> Result<Value<'a>, ResultError> {
        Ok(Value::Int(*count as i64))
    }
}
