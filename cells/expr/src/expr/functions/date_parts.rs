//! Functions that extract one part of a timestamp or an interval.

use std::cell::Cell;

use jiff::civil::DateTime;

use super::bind::{BindResult, bind_rows, bind_variadic, get_constant_text};
use super::distinct_text::{bind_zoned, specialize_zone};
use super::signature::Function;
use crate::error::ConfigError;
use crate::expr::arguments::IntArg;
use crate::expr::build::SECONDS_SCALE;
use crate::expr::interval::to_total_micros;
use crate::expr::kernel::NullHandling;
use crate::expr::tree::{Expr, IntervalParts};
use crate::field::Type;
use crate::time::{DAY, Duration, HOUR, MINUTE, SECOND, to_civil_time};
use crate::value::Value;

/// Declares a function that is short for `date_part` with the name `$part`.
macro_rules! part_function {
    ($signature:literal, $doc:literal, $part:literal) => {
        Function::new($signature, $doc, |arguments| bind_part($part, &arguments))
    };
}

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "date_part('part', timestamp, zone?)",
        "The `year`, `quarter`, `month`, `week`, `day`, `hour`, `minute`, `second`, `dow` (Sunday \
         is 0), `isodow`, `doy`, `isoyear`, `decade`, `century`, `millennium`, `epoch`, or the \
         `milliseconds` or `microseconds` of the minute",
        bind_date_part,
    ),
    Function::new(
        "date_part('part', interval)",
        "The `year`, `month`, `day`, `hour`, `minute` or `second` component of an interval, or its \
         whole length as `epoch`",
        bind_date_part,
    ),
    part_function!("year(timestamp, zone?)", "The year", "year"),
    part_function!(
        "quarter(timestamp, zone?)",
        "The quarter, from 1",
        "quarter"
    ),
    part_function!("month(timestamp, zone?)", "The month, from 1", "month"),
    part_function!("week(timestamp, zone?)", "The ISO week, from 1", "week"),
    part_function!(
        "isoyear(timestamp, zone?)",
        "The year of the ISO week",
        "isoyear"
    ),
    part_function!("day(timestamp, zone?)", "The day of the month", "day"),
    part_function!(
        "dayofweek(timestamp, zone?)",
        "The day of the week, from 0 for Sunday",
        "dow"
    ),
    part_function!(
        "isodow(timestamp, zone?)",
        "The day of the week, from 1 for Monday",
        "isodow"
    ),
    part_function!(
        "dayofyear(timestamp, zone?)",
        "The day of the year, from 1",
        "doy"
    ),
    part_function!("hour(timestamp, zone?)", "The hour", "hour"),
    part_function!("minute(timestamp, zone?)", "The minute", "minute"),
    part_function!(
        "second(timestamp, zone?)",
        "The second, without its fraction",
        "second"
    ),
    part_function!(
        "epoch(timestamp)",
        "Seconds since 1970, with their fraction",
        "epoch"
    ),
    part_function!(
        "epoch(interval)",
        "The length in seconds, as an exact decimal",
        "epoch"
    ),
    Function::new(
        "epoch_ms(timestamp)",
        "Milliseconds since 1970, rounded down",
        |arguments| {
            bind_rows::<IntArg>(Type::Int, arguments, |row, _| {
                Ok(Value::Int(row[0].as_int().div_euclid(1000)))
            })
        },
    ),
    Function::new(
        "epoch_us(timestamp)",
        "Microseconds since 1970",
        |arguments| bind_rows::<IntArg>(Type::Int, arguments, |row, _| Ok(row[0])),
    ),
];

fn bind_date_part(arguments: Vec<Expr>) -> BindResult {
    let name = get_constant_text(&arguments, 0)
        .unwrap_or_default()
        .to_lowercase();
    let name = match name.strip_suffix('s').unwrap_or(&name) {
        "dayofweek" | "weekday" => "dow",
        "dayofyear" => "doy",
        "dayofmonth" => "day",
        "weekofyear" => "week",
        singular @ ("year" | "quarter" | "month" | "week" | "day" | "hour" | "minute"
        | "second" | "millisecond" | "microsecond") => singular,
        _ => &name,
    };
    bind_part(name, &arguments[1..])
}

/// Builds a call that extracts the part `name`. `arguments` are an interval, or a timestamp and an
/// optional zone.
fn bind_part(name: &str, arguments: &[Expr]) -> BindResult {
    const PART_NAMES: [&str; 18] = [
        "year",
        "quarter",
        "month",
        "week",
        "day",
        "dow",
        "isodow",
        "doy",
        "hour",
        "minute",
        "second",
        "epoch",
        "isoyear",
        "decade",
        "century",
        "millennium",
        "milliseconds",
        "microseconds",
    ];
    if let Some(parts) = arguments[0].as_interval() {
        return bind_interval_part(name, parts);
    }
    let timestamp = arguments[0].clone();
    let zone = arguments.get(1);
    let extract: fn(DateTime) -> i16 = match name {
        "year" => DateTime::year,
        "quarter" => |date| (i16::from(date.month()) + 2) / 3,
        "month" => |date| date.month().into(),
        "week" => |date| date.iso_week_date().week().into(),
        "isoyear" => |date| date.iso_week_date().year(),
        "day" => |date| date.day().into(),
        "dow" => |date| date.weekday().to_sunday_zero_offset().into(),
        "isodow" => |date| date.weekday().to_monday_one_offset().into(),
        "doy" => DateTime::day_of_year,
        "decade" => |date| date.year() / 10,
        "century" => |date| (date.year() + 99) / 100,
        "millennium" => |date| (date.year() + 999) / 1000,
        "hour" => return bind_time_of_day_part::<HOUR, 24>(timestamp, zone),
        "minute" => return bind_time_of_day_part::<MINUTE, 60>(timestamp, zone),
        "second" => return bind_time_of_day_part::<SECOND, 60>(timestamp, zone),
        "microsecond" => return bind_time_of_day_part::<1, MINUTE>(timestamp, zone),
        "millisecond" => {
            let micros = bind_time_of_day_part::<1, MINUTE>(timestamp, zone)?;
            return bind_rows::<IntArg>(Type::decimal(3), vec![micros], |row, _| {
                Ok(Value::Decimal(row[0].as_int().into(), 3))
            });
        }
        "epoch" => {
            return bind_zoned(Type::Float, vec![timestamp], zone, |context, _| {
                context.map_rows::<IntArg>(&|row, _| {
                    Ok(Value::Float(row[0].as_int() as f64 / SECOND as f64))
                })
            });
        }
        _ => {
            return Err(ConfigError::unknown_name(
                "part of a timestamp",
                name,
                PART_NAMES,
            ));
        }
    };
    bind_calendar_part(timestamp, zone, extract)
}

/// Builds a call that counts units of `UNIT_MICROS` of wall time, modulo `MODULUS`.
fn bind_time_of_day_part<const UNIT_MICROS: i64, const MODULUS: i64>(
    timestamp: Expr,
    zone: Option<&Expr>,
) -> BindResult {
    bind_zoned(Type::Int, vec![timestamp], zone, |context, zone| {
        let zone = specialize_zone(zone, context);
        context.map_rows::<IntArg>(&|row, _| {
            let unit_count = zone.to_wall_time(row[0].as_int()).div_euclid(UNIT_MICROS);
            Ok(Value::Int(unit_count.rem_euclid(MODULUS)))
        })
    })
}

/// Builds a call that applies `extract` to the local date.
fn bind_calendar_part(
    timestamp: Expr,
    zone: Option<&Expr>,
    extract: fn(DateTime) -> i16,
) -> BindResult {
    bind_zoned(Type::Int, vec![timestamp], zone, move |context, zone| {
        let zone = specialize_zone(zone, context);
        // Most rows have the same date as the previous row.
        let cached_day = Cell::new(i64::MIN);
        let cached_result = Cell::new(0);
        context.map_rows::<IntArg>(&|row, _| {
            let day = zone.to_wall_time(row[0].as_int()).div_euclid(DAY);
            if cached_day.get() != day {
                cached_day.set(day);
                cached_result.set(extract(to_civil_time(day * DAY)));
            }
            Ok(Value::Int(cached_result.get().into()))
        })
    })
}

fn bind_interval_part(name: &str, parts: &IntervalParts) -> BindResult {
    const PART_NAMES: [&str; 7] = ["year", "month", "day", "hour", "minute", "second", "epoch"];
    let extract: fn(Duration) -> Value<'static> = match name {
        "year" => |interval| Value::Int(interval.months / 12),
        "month" => |interval| Value::Int(interval.months % 12),
        "day" => |interval| Value::Int(interval.days),
        "hour" => |interval| Value::Int(interval.micros / HOUR),
        "minute" => |interval| Value::Int(interval.micros / MINUTE % 60),
        "second" => |interval| Value::Decimal((interval.micros % MINUTE).into(), SECONDS_SCALE),
        "epoch" => |interval| {
            // A year has 365.25 days here, which is 5.25 more than twelve months of 30 days.
            let correction = i128::from(interval.months / 12) * i128::from(DAY * 21 / 4);
            Value::Decimal(to_total_micros(interval) + correction, SECONDS_SCALE)
        },
        _ => {
            return Err(ConfigError::unknown_name(
                "part of an interval",
                name,
                PART_NAMES,
            ));
        }
    };
    let result_type = match name {
        "second" | "epoch" => Type::decimal(SECONDS_SCALE),
        _ => Type::Int,
    };
    bind_variadic(
        result_type,
        parts.to_arguments(&[]),
        NullHandling::Propagate,
        move |row, _| Ok(extract(row.get_interval())),
    )
}
