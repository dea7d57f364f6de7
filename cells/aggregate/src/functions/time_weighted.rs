//! `integral` and `time_weighted_avg`, in which a reading holds until the next reading of its key.
//!
//! Records may arrive in any order, so a group stores its readings. The result also depends on the
//! window's bounds and on the last reading of an earlier window. The window supplies both to
//! [`Accumulators::integrate_readings`], on a copy of the group, before it evaluates that copy.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::time::Duration;
use weir_core::{Column, ConfigError, Type, Value};

use super::AggregateFunction;
use crate::accumulator::stored_value::StoredValue;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, check_finite};
use crate::accumulators::Accumulators;
use crate::binder::{Argument, CallBinder};

pub(super) const INTEGRAL: AggregateFunction = AggregateFunction::new(
    "integral(x, unit)",
    "In a `window`: the sum of each value times how long it \
     [holds](time.md#time-weighted-functions), in a `unit` such as `'hour'`, as a float",
    bind_integral,
);

pub(super) const TIME_WEIGHTED_AVG: AggregateFunction = AggregateFunction::new(
    "time_weighted_avg(x)",
    "In a `window`: the mean in which each value is weighted by how long it \
     [holds](time.md#time-weighted-functions), as a float",
    bind_average,
);

fn bind_integral(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let bound_arguments = bind_arguments("integral", call, &arguments[0])?;
    let unit_micros = parse_unit(&arguments[1])?;
    let name = format!("integral per {}", Duration::from_micros(unit_micros));
    let accumulator = TimeWeighted {
        unit_micros: Some(unit_micros),
    };
    Ok(call.add_accumulator(&name, &bound_arguments, Type::Float, accumulator))
}

fn bind_average(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let name = "time_weighted_avg";
    let bound_arguments = bind_arguments(name, call, &arguments[0])?;
    let accumulator = TimeWeighted { unit_micros: None };
    Ok(call.add_accumulator(name, &bound_arguments, Type::Float, accumulator))
}

/// Returns the value and the event time for a call of the function `name`.
fn bind_arguments(
    name: &str,
    call: &CallBinder<'_>,
    value: &Argument,
) -> Result<[Argument; 2], ConfigError> {
    match call.get_event_time() {
        Some(event_time) if call.supports_time_weighting() => Ok([value.to_float()?, event_time]),
        _ => {
            let message = format!("`{name}` works only in a `window` with `time` and `size`");
            Err(ConfigError::new(message)
                .with_hint("compute it in such a window, and aggregate its rows in a later cell"))
        }
    }
}

/// Returns the length in microseconds of the constant `unit`, such as `'hour'` or `'730h'`.
fn parse_unit(unit: &Argument) -> Result<i64, ConfigError> {
    let micros = match unit.expr.as_constant() {
        Some(Value::Text(text)) if text.starts_with(char::is_alphabetic) => {
            Duration::parse_length(&format!("1 {text}")).ok()
        }
        Some(Value::Text(text)) => Duration::parse_length(text).ok(),
        _ => None,
    };
    micros.ok_or_else(|| {
        let message = format!("`{}` is not a unit of time of a fixed length", unit.text);
        ConfigError::new(message).with_hint(
            "give `'second'`, `'minute'`, `'hour'`, `'day'` or `'week'`, or a duration such as \
             `'730h'`",
        )
    })
}

/// A value that holds from `time` on. Part of the store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    /// The event time of the record.
    pub time: i64,
    /// The argument of the call.
    pub value: f64,
    /// Of several readings with the same time, the last to arrive holds.
    arrival_number: u64,
}

impl Reading {
    fn get_sort_key(&self) -> (i64, u64) {
        (self.time, self.arrival_number)
    }
}

#[derive(Clone, Copy, Default)]
struct Integral {
    /// The sum of each value times its duration in microseconds.
    area: f64,
    /// The duration for which any value holds.
    covered_micros: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Readings {
    readings: Vec<Reading>,
    /// The result of [`Self::integrate`]. It is `None` if no reading holds.
    #[serde(skip)]
    integral: Option<Integral>,
}

impl Readings {
    /// See [`Accumulators::integrate_readings`].
    fn integrate(
        &mut self,
        bounds: &Range<i64>,
        next_start: i64,
        carried: &mut Option<Reading>,
        overlapping: &[Reading],
    ) {
        let mut readings = std::mem::take(&mut self.readings);
        readings.extend(*carried);
        let earlier = readings.iter().filter(|reading| reading.time < next_start);
        *carried = earlier
            .copied()
            .max_by_key(Reading::get_sort_key)
            .or(*carried);
        readings.extend_from_slice(overlapping);
        readings.sort_unstable_by_key(Reading::get_sort_key);
        let mut ordered = readings.into_iter().peekable();

        let clamp_time = |time: i64| time.max(bounds.start).min(bounds.end);
        while let Some(reading) = ordered.next() {
            let next_time = ordered.peek().map_or(bounds.end, |next| next.time);
            let held_micros = clamp_time(next_time) - clamp_time(reading.time);
            let integral = self.integral.get_or_insert_default();
            integral.area += reading.value * held_micros as f64;
            integral.covered_micros += held_micros;
        }
    }
}

#[derive(Clone)]
pub(crate) struct TimeWeighted {
    /// The unit of an integral, or `None` for an average.
    unit_micros: Option<i64>,
}

impl Accumulator for TimeWeighted {
    type State = Readings;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(state: &Readings) -> usize {
        state.readings.len()
    }

    fn estimate_heap_size(state: &Readings) -> usize {
        state.readings.capacity() * size_of::<Reading>()
    }

    fn create_state(&self) -> Readings {
        Readings::default()
    }

    fn update(&self, states: &mut [Readings], batch: &UpdateBatch<'_>) {
        let read_value = f64::create_reader(batch.arguments[0]);
        let times = Column::new(batch.get_argument(1)).as_integers();
        batch.for_each_row(states, |state, row| {
            state.readings.push(Reading {
                time: times[row],
                value: read_value(row).to_float(),
                arrival_number: batch.get_arrival_number(row),
            });
        });
    }

    fn merge(&self, target: &mut Readings, source: &Readings, arrival_offset: u64) {
        let renumber = |reading: &Reading| Reading {
            arrival_number: reading.arrival_number + arrival_offset,
            ..*reading
        };
        target.readings.extend(source.readings.iter().map(renumber));
    }

    fn evaluate<'a>(
        &self,
        state: &'a Readings,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        let Some(integral) = state.integral else {
            return Ok(Value::Null);
        };
        match self.unit_micros.unwrap_or(integral.covered_micros) {
            0 => Ok(Value::Null),
            divisor => check_finite(integral.area / divisor as f64),
        }
    }
}

impl Accumulators {
    /// Replaces the readings of the group `id` with their integrals over `bounds`.
    ///
    /// `carried` has one item for each of
    /// [`Query::time_weighted_tags`](crate::Query::time_weighted_tags): the key's last reading from
    /// earlier windows. It is replaced with the last reading before `next_start`, the start of the
    /// next window.
    ///
    /// `overlapping` is empty, or comes from [`Self::collect_readings`]. Those readings are
    /// integrated too, but only their own group carries them, because it can still be corrected.
    pub fn integrate_readings(
        &mut self,
        id: u32,
        bounds: Range<i64>,
        next_start: i64,
        carried: &mut [Option<Reading>],
        overlapping: &[Vec<Reading>],
    ) {
        let mut carried = carried.iter_mut();
        let mut overlapping = overlapping.iter();
        for call_index in 0..self.calls().len() {
            if let Some(states) = self.get_states_mut::<TimeWeighted>(call_index)
                && let Some(reading) = carried.next()
            {
                let other_readings = overlapping.next().map_or(&[][..], Vec::as_slice);
                states[id as usize].integrate(&bounds, next_start, reading, other_readings);
            }
        }
    }

    /// Appends the readings of the group `id` that precede `end` to `target`, which has one list for
    /// each time-weighted call. Returns whether there are any.
    pub fn collect_readings(&mut self, id: u32, end: i64, target: &mut [Vec<Reading>]) -> bool {
        let mut lists = target.iter_mut();
        let mut has_readings = false;
        for call_index in 0..self.calls().len() {
            if let Some(states) = self.get_states_mut::<TimeWeighted>(call_index)
                && let Some(list) = lists.next()
            {
                let previous_length = list.len();
                let readings = states[id as usize].readings.iter().copied();
                list.extend(readings.filter(|reading| reading.time < end));
                has_readings |= list.len() > previous_length;
            }
        }
        has_readings
    }
}
