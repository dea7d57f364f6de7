//! Functions that add intervals to timestamps, measure the time between timestamps, and create
//! intervals.

use super::bind::{
    BindResult, bind_rows, create_time_range_error, get_constant_text, map_variadic_rows,
    pad_arguments, to_timestamp_result,
};
use super::distinct_text::{bind_zoned, bind_zoned_with};
use super::signature::Function;
use crate::error::ConfigError;
use crate::expr::arguments::IntArg;
use crate::expr::interval::is_within_range;
use crate::expr::kernel::NullHandling;
use crate::expr::operator::Arithmetic;
use crate::expr::tree::{Expr, IntervalParts, TemporalKind};
use crate::field::Type;
use crate::time::{DAY, Date, Duration, HOUR, MINUTE, SECOND, TimeGrid, Zone, to_civil_time};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "date_add(timestamp, interval, zone?)",
        "The timestamp plus the interval; `ts + interval '1 day'` does this in UTC",
        |arguments| build_addition(&arguments[0], 1, &arguments[1], arguments.get(2)),
    ),
    Function::new(
        "date_sub(timestamp, interval, zone?)",
        "The timestamp minus the interval",
        |arguments| build_addition(&arguments[0], -1, &arguments[1], arguments.get(2)),
    ),
    Function::new(
        "date_diff('unit', timestamp, timestamp, zone?)",
        "The number of complete units from the first timestamp to the second",
        bind_date_diff,
    ),
    Function::new(
        "date_sub('unit', timestamp, timestamp)",
        "The same as `date_diff`",
        bind_date_diff,
    ),
    Function::new(
        "age(timestamp, timestamp)",
        "The interval from the second timestamp to the first, in months, days and time",
        |arguments| {
            IntervalParts::from_rows(&arguments, |row| {
                Ok(compute_age(row.get(0).as_int(), row.get(1).as_int()))
            })?
            .into_expr()
        },
    ),
    Function::new(
        "make_interval(int?, int?, int?, int?, int?, int?, number?)",
        "The interval of `years`, `months`, `weeks`, `days`, `hours`, `mins` and `secs`, which may \
         be named, as in `make_interval(days => n)`",
        bind_make_interval,
    ),
];

/// The names of the parameters of `make_interval`.
pub(in crate::expr) const INTERVAL_PARAMETER_NAMES: [&str; 7] =
    ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// Parses a unit such as `hour`, or a duration such as `15 minutes`.
pub(super) fn parse_unit(text: &str) -> Result<Duration, ConfigError> {
    format!("1 {text}").parse().or_else(|_| text.parse())
}

/// Builds `timestamp + sign * interval`, in which months and days follow the calendar of `zone`.
pub(super) fn build_addition(
    timestamp: &Expr,
    sign: i64,
    interval: &Expr,
    zone: Option<&Expr>,
) -> BindResult {
    let Some(parts) = interval.as_interval() else {
        unreachable!("the signature converts the argument to an interval");
    };
    let result = match parts
        .as_constant()
        .filter(|duration| is_within_range(*duration))
    {
        Some(duration) => {
            let duration = duration.multiply_by(sign);
            bind_zoned(
                Type::Timestamp,
                vec![timestamp.clone()],
                zone,
                move |context, zone| {
                    context.map_rows::<IntArg>(&|row, _| {
                        to_timestamp_result(zone.add_duration(row[0].as_int(), duration))
                    })
                },
            )
        }
        None => {
            let arguments = parts.to_arguments(std::slice::from_ref(timestamp));
            bind_zoned(Type::Timestamp, arguments, zone, move |context, zone| {
                map_variadic_rows(context, NullHandling::Propagate, &|row, _| {
                    let duration = row.get_interval();
                    if !is_within_range(duration) {
                        return Err(create_time_range_error());
                    }
                    to_timestamp_result(
                        zone.add_duration(row.get(3).as_int(), duration.multiply_by(sign)),
                    )
                })
            })
        }
    }?;
    let is_wall_time = zone.is_none() && (timestamp.is_wall_time() || timestamp.is_date());
    Ok(result.with_temporal_kind(is_wall_time.then_some(TemporalKind::WallTime)))
}

fn bind_date_diff(arguments: Vec<Expr>) -> BindResult {
    let unit = parse_unit(get_constant_text(&arguments, 0).unwrap_or_default())?;
    let grid = TimeGrid::new(unit, Duration::default(), Zone::default())?;
    bind_zoned_with(
        Type::Int,
        arguments[1..3].to_vec(),
        arguments.get(3),
        // Days and months are counted on the wall clock, and shorter units in elapsed time.
        move |zone| {
            Ok(if unit.micros == 0 {
                zone
            } else {
                Zone::default()
            })
        },
        move |context, zone| {
            context.map_rows::<(IntArg, IntArg)>(&|row, _| {
                let start = zone.to_wall_time(row[0].as_int());
                let end = zone.to_wall_time(row[1].as_int());
                Ok(Value::Int(if start <= end {
                    grid.count_steps(start, end)
                } else {
                    -grid.count_steps(end, start)
                }))
            })
        },
    )
}

/// Subtracts field by field. As in PostgreSQL, a borrowed month is that of the earlier timestamp.
fn compute_age(end: i64, start: i64) -> Duration {
    if end < start {
        return compute_age(start, end).multiply_by(-1);
    }
    let start_date = Date::from_epoch_days(start.div_euclid(DAY));
    let end_date = Date::from_epoch_days(end.div_euclid(DAY));
    let to_month_index = |date: Date| i64::from(date.year * 12 + date.month);
    let micros = end.rem_euclid(DAY) - start.rem_euclid(DAY);
    let mut age = Duration {
        months: to_month_index(end_date) - to_month_index(start_date),
        days: i64::from(end_date.day) - i64::from(start_date.day) + micros.div_euclid(DAY),
        micros: micros.rem_euclid(DAY),
    };
    if age.days < 0 {
        age.months -= 1;
        age.days += i64::from(to_civil_time(start).days_in_month());
    }
    age
}

fn bind_make_interval(arguments: Vec<Expr>) -> BindResult {
    let arguments = pad_arguments(arguments, INTERVAL_PARAMETER_NAMES.len(), Expr::from_int(0));
    let add_multiple = |sum: Expr, index: usize, factor: i64| {
        let product = arguments[index]
            .clone()
            .arithmetic(Arithmetic::Multiply, Expr::from_int(factor))?;
        sum.arithmetic(Arithmetic::Add, product.cast(Type::Int)?)
    };
    let months = add_multiple(arguments[1].clone(), 0, 12)?;
    let days = add_multiple(arguments[3].clone(), 2, 7)?;
    let mut micros = Expr::from_int(0);
    for (index, unit_micros) in [(4, HOUR), (5, MINUTE), (6, SECOND)] {
        micros = add_multiple(micros, index, unit_micros)?;
    }
    let micros = bind_rows::<(IntArg, IntArg, IntArg)>(
        Type::Int,
        vec![micros, months.clone(), days.clone()],
        |row, _| {
            // This call makes `micros` null wherever another component is.
            Ok(row[0])
        },
    )?;
    IntervalParts {
        months,
        days,
        micros,
    }
    .into_expr()
}
