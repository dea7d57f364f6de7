//! `first`, `last`, `min_by` and `max_by`: the value in the row with the extreme rank.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::{AggregateFunction, OrderClause};
use crate::accumulator::column::{AccumulatorColumn, create_column};
use crate::accumulator::stored_value::{StoredValue, with_stored_type};
use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::{Argument, CallBinder, NullTreatment};
use crate::call_order::{NullOrder, build_rank};

pub(super) const FIRST: AggregateFunction = AggregateFunction::new(
    "first(x)",
    "The earliest value: by event time in `window` and `rollup`, otherwise by arrival. With \
     `order by`, the value in the first record, even if it is null",
    |call, arguments| bind_endpoint(call, "first", RowOrder::MIN_THEN_FIRST, &arguments[0]),
)
.preserving_unit();

pub(super) const LAST: AggregateFunction = AggregateFunction::new(
    "last(x)",
    "The latest value, in the order that `first` uses",
    |call, arguments| bind_endpoint(call, "last", RowOrder::MAX_THEN_LAST, &arguments[0]),
)
.preserving_unit();

pub(super) const ANY_VALUE: AggregateFunction = AggregateFunction::new(
    "any_value(x)",
    "As `first`, but it skips nulls with `order by` too",
    |call, arguments| {
        let arguments = append_rank(call, &arguments[0])?;
        Ok(bind_arg_extreme(
            call,
            "first",
            RowOrder::MIN_THEN_FIRST,
            &arguments,
        ))
    },
)
.preserving_unit();

pub(super) const MIN_BY: AggregateFunction = AggregateFunction::new(
    "min_by(x, by)",
    "The value in the record with the minimum `by`; on a tie, the first to arrive",
    |call, arguments| {
        Ok(bind_arg_extreme(
            call,
            "min_by",
            RowOrder::MIN_THEN_FIRST,
            arguments,
        ))
    },
)
.with_aliases(&["arg_min"])
.with_order_clause(OrderClause::Refused)
.preserving_unit();

pub(super) const MAX_BY: AggregateFunction = AggregateFunction::new(
    "max_by(x, by)",
    "The value in the record with the maximum `by`; on a tie, the first to arrive",
    |call, arguments| {
        Ok(bind_arg_extreme(
            call,
            "max_by",
            RowOrder::MAX_THEN_FIRST,
            arguments,
        ))
    },
)
.with_aliases(&["arg_max"])
.with_order_clause(OrderClause::Refused)
.preserving_unit();

/// Binds `value` in the latest record, even if it is null there.
pub(crate) fn bind_latest(call: &mut CallBinder<'_>, value: &Argument) -> Expr {
    let arguments = append_event_time(call, value);
    // `Type::Null` selects `Scalar`, the only stored value that can be null.
    let column = create_typed_column(RowOrder::MAX_THEN_LAST, Type::Null, arguments.get(1));
    call.add_column(
        "latest",
        &arguments,
        NullTreatment::RespectNulls,
        value.ty(),
        column,
    )
}

/// Binds `first` or `last`.
fn bind_endpoint(
    call: &mut CallBinder<'_>,
    name: &str,
    order: RowOrder,
    value: &Argument,
) -> Result<Expr, ConfigError> {
    let arguments = append_rank(call, value)?;
    if call.order.is_empty() {
        return Ok(bind_arg_extreme(call, name, order, &arguments));
    }
    let column = create_typed_column(order, Type::Null, arguments.get(1));
    let name = format!("{name} respecting nulls");
    Ok(call.add_column(
        &name,
        &arguments,
        NullTreatment::RespectNulls,
        value.ty(),
        column,
    ))
}

/// Returns `value`, followed by the rank that the call's `order by` gives, or else the event time.
fn append_rank(call: &CallBinder<'_>, value: &Argument) -> Result<Vec<Argument>, ConfigError> {
    if call.order.is_empty() {
        return Ok(append_event_time(call, value));
    }
    Ok(vec![
        value.clone(),
        build_rank(&call.order, NullOrder::Last)?,
    ])
}

/// Returns `value`, followed by the event time as its rank if the cell has one.
fn append_event_time(call: &CallBinder<'_>, value: &Argument) -> Vec<Argument> {
    let mut arguments = vec![value.clone()];
    arguments.extend(call.get_event_time());
    arguments
}

/// `arguments` are the value and an optional rank. Without a rank, all rows tie.
fn bind_arg_extreme(
    call: &mut CallBinder<'_>,
    name: &str,
    order: RowOrder,
    arguments: &[Argument],
) -> Expr {
    let value_type = arguments[0].ty();
    let column = create_typed_column(order, value_type, arguments.get(1));
    call.add_column(
        name,
        arguments,
        NullTreatment::IgnoreNulls,
        value_type,
        column,
    )
}

fn create_typed_column(
    order: RowOrder,
    value_type: Type,
    rank: Option<&Argument>,
) -> Box<dyn AccumulatorColumn> {
    let rank_type = rank.map_or(Type::Null, Argument::ty);
    with_stored_type!(value_type, T => {
        with_stored_type!(rank_type, R => {
            create_column(ArgExtreme::<R, T> { order, types: PhantomData })
        })
    })
}

/// Which row an [`ArgExtreme`] selects.
#[derive(Clone, Copy)]
struct RowOrder {
    /// Whether the maximum rank is selected, as opposed to the minimum.
    prefers_max_rank: bool,
    /// Whether a tie selects the last row to arrive, as opposed to the first.
    prefers_last_arrival: bool,
}

impl RowOrder {
    const MIN_THEN_FIRST: Self = Self {
        prefers_max_rank: false,
        prefers_last_arrival: false,
    };
    const MAX_THEN_FIRST: Self = Self {
        prefers_max_rank: true,
        prefers_last_arrival: false,
    };
    const MAX_THEN_LAST: Self = Self {
        prefers_max_rank: true,
        prefers_last_arrival: true,
    };
}

/// Selects a value of type `T` by a rank of type `R`.
#[derive(Clone)]
struct ArgExtreme<R, T> {
    order: RowOrder,
    types: PhantomData<(R, T)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SelectedRow<R, T> {
    rank: R,
    arrival_number: u64,
    value: T,
}

impl<R: StoredValue, T: StoredValue> ArgExtreme<R, T> {
    /// Whether a row with this `rank` and `arrival_number` replaces the row in `state`.
    #[inline(always)]
    fn should_replace(
        &self,
        state: &Option<SelectedRow<R, T>>,
        rank: Value<'_>,
        arrival_number: u64,
    ) -> bool {
        let Some(selected) = state else { return true };
        if rank == selected.rank.as_value() {
            (arrival_number > selected.arrival_number) == self.order.prefers_last_arrival
        } else {
            (rank > selected.rank.as_value()) == self.order.prefers_max_rank
        }
    }
}

impl<R: StoredValue, T: StoredValue> Accumulator for ArgExtreme<R, T> {
    type State = Option<SelectedRow<R, T>>;

    fn estimate_heap_size(state: &Self::State) -> usize {
        let row = state.as_ref();
        row.map_or(0, |row| {
            row.rank.get_heap_size() + row.value.get_heap_size()
        })
    }

    fn create_state(&self) -> Self::State {
        None
    }

    fn update(&self, states: &mut [Self::State], batch: &UpdateBatch<'_>) {
        let read_value = T::create_reader(batch.arguments[0]);
        let read_rank = R::create_reader(batch.arguments[1]);
        batch.for_each_row(
            states,
            #[inline(always)]
            |state, row| {
                if self.should_replace(state, read_rank(row), batch.get_arrival_number(row)) {
                    *state = Some(SelectedRow {
                        rank: R::from_value(read_rank(row)),
                        arrival_number: batch.get_arrival_number(row),
                        value: T::from_value(read_value(row)),
                    });
                }
            },
        );
    }

    fn merge(&self, target: &mut Self::State, source: &Self::State, arrival_offset: u64) {
        let Some(source) = source else { return };
        let arrival_number = source.arrival_number + arrival_offset;
        if self.should_replace(target, source.rank.as_value(), arrival_number) {
            *target = Some(SelectedRow {
                arrival_number,
                ..source.clone()
            });
        }
    }

    fn evaluate<'a>(
        &self,
        state: &'a Self::State,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        Ok(state
            .as_ref()
            .map_or(Value::Null, |row| row.value.as_value()))
    }
}
