//! Functions that create, format and parse timestamps. Each uses UTC unless it has a zone argument.

use std::cell::{Cell, RefCell};

use super::bind::{
    BindResult, bind_rows, bind_variadic, create_time_range_error, get_constant_text,
    pad_arguments, to_timestamp_result,
};
use super::date_template::DateTemplate;
use super::distinct_text::{bind_zoned, bind_zoned_with, specialize_zone};
use super::number_template::bind_number_to_char;
use super::signature::Function;
use crate::error::ConfigError;
use crate::expr::arguments::{AnyArg, IntArg, Row, TextArg};
use crate::expr::kernel::{KernelError, NullHandling, RowResult};
use crate::expr::tree::{Expr, TemporalKind};
use crate::field::Type;
use crate::time::{
    DAY, Date, EpochUnit, HOUR, MINUTE, SECOND, TimeFormat, Zone, checked_instant, to_civil_time,
};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "timezone(zone, timestamp)",
        "The same as `timestamp at time zone zone`",
        |arguments| convert_zone(arguments[1].clone(), &arguments[0]),
    ),
    Function::new(
        "date(timestamp, zone?)",
        "The date, as its midnight in UTC",
        |arguments| bind_date(&arguments, |day| day),
    ),
    Function::new(
        "last_day(timestamp, zone?)",
        "The last date of the month",
        |arguments| {
            bind_date(&arguments, |day| {
                let date = to_civil_time(day * DAY);
                day + i64::from(date.days_in_month() - date.day())
            })
        },
    ),
    Function::new(
        "make_date(int, int, int)",
        "The date with that year, month and day",
        |arguments| Ok(bind_make_timestamp(arguments)?.with_temporal_kind(Some(TemporalKind::Date))),
    ),
    Function::new(
        "make_timestamp(int, int, int, int, int, float)",
        "The local time with that year, month, day, hour, minute and second",
        bind_make_timestamp,
    ),
    Function::new(
        "make_timestamptz(int, int, int, int, int, float, zone?)",
        "The instant at which the zone has that local time",
        |mut arguments| {
            let zone = arguments.split_off(6);
            let wall_time = bind_make_timestamp(arguments)?;
            match zone.first() {
                Some(zone) => convert_zone(wall_time, zone),
                None => Ok(wall_time.with_temporal_kind(None)),
            }
        },
    ),
    Function::new(
        "epoch_ms(int)",
        "The same as `to_timestamp(n, 'ms')`",
        |mut arguments| {
            arguments.push(Expr::from_text("ms"));
            bind_to_timestamp(arguments)
        },
    ),
    Function::new(
        "to_timestamp(number, 'unit'?)",
        "The timestamp at that number of `s` (or `ms`, `us`, `ns`) since 1970",
        bind_to_timestamp,
    ),
    Function::new(
        "to_timestamp(string, 'template', zone?)",
        "Parsed with a `to_char` template",
        bind_template_parser,
    ),
    Function::new(
        "to_date(string, 'template')",
        "The date, parsed with a `to_char` template",
        |arguments| bind_date(&[bind_template_parser(arguments)?], |day| day),
    ),
    Function::new(
        "to_char(timestamp, 'template', zone?)",
        "Formatted with a PostgreSQL template such as `YYYY-MM-DD HH24:MI:SS` or `FMDay, DD Mon`",
        |arguments| {
            let template = get_constant_text(&arguments, 1).unwrap_or_default();
            bind_template_writer(template, &arguments[0], arguments.get(2))
        },
    ),
    Function::new(
        "to_char(number, 'template')",
        "Formatted with a PostgreSQL template such as `FM999,990.00`",
        bind_number_to_char,
    ),
    Function::new(
        "dayname(timestamp, zone?)",
        "The English name of the day of the week",
        |arguments| bind_template_writer("FMDay", &arguments[0], arguments.get(1)),
    ),
    Function::new(
        "monthname(timestamp, zone?)",
        "The English name of the month",
        |arguments| bind_template_writer("FMMonth", &arguments[0], arguments.get(1)),
    ),
    Function::new(
        "strftime(timestamp, 'format', zone?)",
        "Formatted with a pattern such as `%Y-%m`; `%f` is six digits of microseconds",
        bind_strftime,
    ),
    Function::new(
        "strptime(string, 'format', zone?)",
        "Parsed with a `strftime` pattern",
        bind_strptime,
    ),
];

/// Builds `timestamp at time zone zone`, which converts an instant to a local time, and a local
/// time to an instant.
fn convert_zone(timestamp: Expr, zone: &Expr) -> BindResult {
    if timestamp.is_wall_time() {
        return bind_zoned(
            Type::Timestamp,
            vec![timestamp],
            Some(zone),
            |context, zone| {
                // As in PostgreSQL, a repeated time means its second occurrence.
                context.map_rows::<IntArg>(&|row, _| {
                    to_timestamp_result(zone.resolve_wall_time(row[0].as_int()).later)
                })
            },
        );
    }
    let wall_time = bind_zoned(
        Type::Timestamp,
        vec![timestamp],
        Some(zone),
        |context, zone| {
            let zone = specialize_zone(zone, context);
            context.map_rows::<IntArg>(&|row, _| {
                to_timestamp_result(zone.to_wall_time(row[0].as_int()))
            })
        },
    )?;
    Ok(wall_time.with_temporal_kind(Some(TemporalKind::WallTime)))
}

/// Builds the date that `select_day` returns for the local day of a timestamp, both in days since
/// 1970. `arguments` are the timestamp and an optional zone.
fn bind_date(
    arguments: &[Expr],
    select_day: impl Fn(i64) -> i64 + Send + Sync + 'static,
) -> BindResult {
    let date = bind_zoned(
        Type::Timestamp,
        arguments[..1].to_vec(),
        arguments.get(1),
        move |context, zone| {
            let zone = specialize_zone(zone, context);
            context.map_rows::<IntArg>(&|row, _| {
                to_timestamp_result(
                    select_day(zone.to_wall_time(row[0].as_int()).div_euclid(DAY)) * DAY,
                )
            })
        },
    )?;
    Ok(date.with_temporal_kind(Some(TemporalKind::Date)))
}

fn bind_make_timestamp(arguments: Vec<Expr>) -> BindResult {
    let arguments = pad_arguments(arguments, 6, Expr::from_int(0));
    let wall_time = bind_variadic(
        Type::Timestamp,
        arguments,
        NullHandling::Propagate,
        |row, _| combine_fields(row),
    )?;
    Ok(wall_time.with_temporal_kind(Some(TemporalKind::WallTime)))
}

/// Returns the wall time whose year, month, day, hour, minute and second are in `row`.
fn combine_fields<'a>(row: &Row<'_>) -> RowResult<'a> {
    let [year, month, day, hour, minute] = std::array::from_fn(|index| row.get(index).as_int());
    let second = row.get(5).to_float();
    let midnight = match (year, month, day) {
        (1..=9999, 1..=12, 1..=31) => Date {
            year: year as u32,
            month: month as u32,
            day: day as u32,
        }
        .to_wall_time(),
        _ => None,
    };
    let midnight = midnight
        .ok_or_else(|| KernelError::new(format!("{year}-{month:02}-{day:02} is not a date")))?;
    if (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second) {
        let micros =
            hour * HOUR + minute * MINUTE + (second * SECOND as f64).round_ties_even() as i64;
        if micros <= DAY {
            return to_timestamp_result(midnight + micros);
        }
    }
    Err(KernelError::new(format!(
        "{hour}:{minute:02}:{second:02} is not a time of day"
    )))
}

fn bind_template_writer(template: &str, timestamp: &Expr, zone: Option<&Expr>) -> BindResult {
    let template = DateTemplate::parse(template)?;
    bind_zoned(
        Type::String,
        vec![timestamp.clone()],
        zone,
        move |context, zone| {
            let batch_zone = specialize_zone(zone, context);
            context.map_rows::<IntArg>(&|row, scratch| {
                let instant = row[0].as_int();
                let offset = batch_zone.offset_at(instant);
                checked_instant(instant + offset).ok_or_else(create_time_range_error)?;
                template.write(scratch, instant, offset, zone)?;
                Ok(Value::Text(scratch))
            })
        },
    )
}

fn bind_template_parser(arguments: Vec<Expr>) -> BindResult {
    let text = get_constant_text(&arguments, 1).unwrap_or_default();
    if matches!(text, "s" | "ms" | "us" | "ns") {
        return Err(ConfigError::new(format!(
            "`to_timestamp` needs a number of `{text}`, not string"
        ))
        .with_hint("convert it, as in `cast(x as int)`, or declare the field as a number"));
    }
    let template = DateTemplate::parse(text)?;
    template.check_readable()?;
    bind_zoned(
        Type::Timestamp,
        arguments[..1].to_vec(),
        arguments.get(2),
        move |context, zone| {
            context.map_rows::<TextArg>(&|row, _| {
                to_timestamp_result(template.read(row[0].as_text(), zone)?)
            })
        },
    )
}

fn bind_to_timestamp(arguments: Vec<Expr>) -> BindResult {
    let unit = match get_constant_text(&arguments, 1).unwrap_or("s") {
        "s" => EpochUnit::S,
        "ms" => EpochUnit::Ms,
        "us" => EpochUnit::Us,
        "ns" => EpochUnit::Ns,
        name => {
            return Err(ConfigError::unknown_name(
                "unit",
                name,
                ["s", "ms", "us", "ns"],
            ));
        }
    };
    let format = TimeFormat {
        unit: Some(unit),
        ..TimeFormat::default()
    };
    bind_rows::<AnyArg>(Type::Timestamp, arguments[..1].to_vec(), move |row, _| {
        if let Value::Int(count) = row[0]
            && let Some(instant) = unit.to_instant(count)
        {
            return Ok(Value::Time(instant));
        }
        Ok(Value::Time(format.parse(row[0].to_string().as_bytes())?))
    })
}

fn bind_strftime(arguments: Vec<Expr>) -> BindResult {
    let pattern = get_constant_text(&arguments, 1).unwrap_or_default();
    let create_error = |cause: &dyn std::fmt::Display| {
        ConfigError::new(format!("`{pattern}` is not a format: {cause}"))
            .with_hint("write it like `%Y-%m-%d %H:%M`")
    };
    let mut sample = String::new();
    Zone::default()
        .format_instant(0, pattern, &mut sample)
        .map_err(|error| create_error(&error))?;
    if sample == pattern {
        return Err(create_error(&"it has no `%`"));
    }
    // In jiff, `%f` drops trailing zeros; in Python and DuckDB, it has six digits.
    let segments: Vec<_> = pattern
        .split("%%")
        .map(|segment| segment.replace("%f", "%6f"))
        .collect();
    let pattern = segments.join("%%");
    let format_sample = |instant| {
        let mut text = String::new();
        let result = Zone::default().format_instant(instant, &pattern, &mut text);
        result.ok().map(|()| text)
    };
    let has_fraction = format_sample(0) != format_sample(SECOND - 1);
    bind_zoned(
        Type::String,
        arguments[..1].to_vec(),
        arguments.get(2),
        move |context, zone| {
            // Consecutive records of a stream are often in the same second.
            let cached_second = Cell::new(None);
            let cached_text = RefCell::new(String::new());
            context.map_rows::<IntArg>(&|row, scratch| {
                let instant = row[0].as_int();
                // Before 1970, `%s` rounds in the opposite direction to the other directives.
                let second = (instant >= 0 && !has_fraction).then_some(instant / SECOND);
                let mut text = cached_text.borrow_mut();
                if second.is_none() || second != cached_second.get() {
                    cached_second.set(None);
                    text.clear();
                    zone.format_instant(instant, &pattern, &mut text)
                        .map_err(|error| KernelError::new(error.to_string()))?;
                    cached_second.set(second);
                }
                scratch.push_str(&text);
                Ok(Value::Text(scratch))
            })
        },
    )
}

fn bind_strptime(arguments: Vec<Expr>) -> BindResult {
    let pattern = get_constant_text(&arguments, 1)
        .unwrap_or_default()
        .to_owned();
    TimeFormat::check_pattern(&pattern)?;
    let has_offset = ["%z", "%:z", "%s"]
        .iter()
        .any(|directive| pattern.contains(directive));
    let is_wall_time = arguments.len() == 2 && !has_offset;
    let create_format = move |zone| {
        Ok(TimeFormat {
            pattern: Some(pattern.clone()),
            zone: Some(zone),
            ..TimeFormat::default()
        })
    };
    let result = bind_zoned_with(
        Type::Timestamp,
        arguments[..1].to_vec(),
        arguments.get(2),
        create_format,
        |context, format| {
            context.map_rows::<TextArg>(&|row, _| {
                Ok(Value::Time(format.parse(row[0].as_text().as_bytes())?))
            })
        },
    )?;
    Ok(result.with_temporal_kind(is_wall_time.then_some(TemporalKind::WallTime)))
}
