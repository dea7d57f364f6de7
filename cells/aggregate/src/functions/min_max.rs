//! `min` and `max`, and their boolean forms `bool_and` and `bool_or`.

use std::cmp::Ordering;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Scalar, Value};

use super::AggregateFunction;
use crate::accumulator::stored_value::{StoredValue, get_text_heap_size, with_stored_type};
use crate::accumulator::{Accumulator, ResultError, Storable, UpdateBatch};
use crate::binder::{Argument, CallBinder};

pub(super) const MIN: AggregateFunction = AggregateFunction::new("min(x)", "The minimum", bind_min)
    .with_distinct(bind_min)
    .preserving_unit();

pub(super) const MAX: AggregateFunction = AggregateFunction::new("max(x)", "The maximum", bind_max)
    .with_distinct(bind_max)
    .preserving_unit();

pub(super) const BOOL_AND: AggregateFunction = AggregateFunction::new(
    "bool_and(x)",
    "Whether all values are true",
    |call, arguments| bind_min(call, &[arguments[0].to_condition()?]),
)
.with_aliases(&["every"]);

pub(super) const BOOL_OR: AggregateFunction = AggregateFunction::new(
    "bool_or(x)",
    "Whether any value is true",
    |call, arguments| bind_max(call, &[arguments[0].to_condition()?]),
);

fn bind_min(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let ty = arguments[0].ty();
    Ok(with_stored_type!(ty, T => {
        call.add_accumulator("min", arguments, ty, Extreme::<T, false>(PhantomData))
    }))
}

fn bind_max(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let ty = arguments[0].ty();
    Ok(with_stored_type!(ty, T => {
        call.add_accumulator("max", arguments, ty, Extreme::<T, true>(PhantomData))
    }))
}

/// The maximum if `IS_MAX`, and otherwise the minimum.
#[derive(Clone)]
struct Extreme<T, const IS_MAX: bool>(PhantomData<T>);

impl<T: ExtremeValue, const IS_MAX: bool> Accumulator for Extreme<T, IS_MAX> {
    type State = T::State;

    fn estimate_heap_size(state: &T::State) -> usize {
        match T::get_extreme(state) {
            Value::Text(text) => get_text_heap_size(text),
            _ => 0,
        }
    }

    fn create_state(&self) -> T::State {
        T::create_state::<IS_MAX>()
    }

    fn update(&self, states: &mut [T::State], batch: &UpdateBatch<'_>) {
        let read_value = T::create_reader(batch.arguments[0]);
        batch.for_each_row(
            states,
            #[inline(always)]
            |state, row| T::update_state::<IS_MAX>(state, read_value(row)),
        );
    }

    fn merge(&self, target: &mut T::State, source: &T::State, _: u64) {
        let value = T::get_extreme(source);
        if !value.is_null() {
            T::update_state::<IS_MAX>(target, value);
        }
    }

    fn evaluate<'a>(
        &self,
        state: &'a T::State,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        Ok(T::get_extreme(state))
    }
}

/// The state of [`Extreme`] for one value type. The numeric updates are branch-free, because the
/// outcome of the comparison is unpredictable.
trait ExtremeValue: StoredValue {
    type State: Storable;

    fn create_state<const IS_MAX: bool>() -> Self::State;

    fn update_state<const IS_MAX: bool>(state: &mut Self::State, value: Value<'_>);

    /// Returns null if `state` has had no value.
    fn get_extreme(state: &Self::State) -> Value<'_>;
}

#[derive(Clone, Serialize, Deserialize)]
struct IntExtreme {
    value: i64,
    has_value: bool,
}

impl ExtremeValue for i64 {
    type State = IntExtreme;

    fn create_state<const IS_MAX: bool>() -> IntExtreme {
        IntExtreme {
            value: if IS_MAX { i64::MIN } else { i64::MAX },
            has_value: false,
        }
    }

    #[inline(always)]
    fn update_state<const IS_MAX: bool>(state: &mut IntExtreme, value: Value<'_>) {
        state.value = if IS_MAX {
            state.value.max(value.as_int())
        } else {
            state.value.min(value.as_int())
        };
        state.has_value = true;
    }

    fn get_extreme(state: &IntExtreme) -> Value<'_> {
        if state.has_value {
            Value::Int(state.value)
        } else {
            Value::Null
        }
    }
}

/// Input floats are finite, so an infinite state means that there has been no value.
impl ExtremeValue for f64 {
    type State = f64;

    fn create_state<const IS_MAX: bool>() -> f64 {
        if IS_MAX {
            f64::NEG_INFINITY
        } else {
            f64::INFINITY
        }
    }

    #[inline(always)]
    fn update_state<const IS_MAX: bool>(state: &mut f64, value: Value<'_>) {
        let value = value.to_float();
        let is_new_extreme = if IS_MAX {
            value > *state
        } else {
            value < *state
        };
        *state = if is_new_extreme { value } else { *state };
    }

    fn get_extreme(state: &f64) -> Value<'_> {
        if state.is_finite() {
            Value::Float(*state)
        } else {
            Value::Null
        }
    }
}

impl ExtremeValue for Scalar {
    type State = Self;

    fn create_state<const IS_MAX: bool>() -> Self {
        Self::Null
    }

    #[inline(always)]
    fn update_state<const IS_MAX: bool>(state: &mut Self, value: Value<'_>) {
        let ordering = match (value, &*state) {
            (_, Self::Null) => {
                *state = value.into();
                return;
            }
            (Value::Text(text), Self::Text(extreme)) => text.cmp(extreme),
            (Value::Decimal(digits, _), Self::Decimal(extreme, _)) => digits.cmp(extreme),
            _ => value.compare(state.as_value()),
        };
        let new_extreme_ordering = if IS_MAX {
            Ordering::Greater
        } else {
            Ordering::Less
        };
        if ordering == new_extreme_ordering {
            *state = value.into();
        }
    }

    fn get_extreme(state: &Self) -> Value<'_> {
        state.as_value()
    }
}
