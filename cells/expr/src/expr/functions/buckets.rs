//! Functions that return the start of the time bucket that contains a timestamp.

use super::bind::{
    BindResult, bind_rows, create_time_range_error, get_constant_text, to_timestamp_result,
};
use super::date_arithmetic::{build_addition, parse_unit};
use super::distinct_text::{bind_zoned, bind_zoned_with, specialize_zone};
use super::signature::Function;
use crate::column::{Column, ColumnBuilder};
use crate::error::ConfigError;
use crate::expr::arguments::IntArg;
use crate::expr::interval::is_within_range;
use crate::expr::kernel::KernelContext;
use crate::expr::tree::{Expr, IntervalParts, TemporalKind};
use crate::field::Type;
use crate::time::{DAY, Date, Duration, TimeGrid, add_months, checked_instant};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "date_trunc('unit', timestamp, zone?)",
        "The start of the enclosing `hour`, `week`, `quarter`, `15 minutes` and so on",
        bind_date_trunc,
    ),
    Function::new(
        "date_bin(interval, timestamp, timestamp)",
        "The start of the enclosing bucket of a fixed length; the third argument is the origin",
        bind_date_bin,
    ),
    Function::new(
        "time_bucket(interval, timestamp, zone?)",
        "The start of the enclosing bucket, counted from Monday 2000-01-03, or for months from \
         2000-01-01",
        bind_time_bucket,
    ),
    Function::new(
        "time_bucket(interval, timestamp, timestamp)",
        "The same, counted from the third argument, or for months from the start of its month",
        bind_bucket_with_origin,
    ),
    Function::new(
        "time_bucket(interval, timestamp, interval)",
        "The same, with the boundaries moved later by the third argument",
        bind_bucket_with_offset,
    ),
];

/// 2000-01-03, as a wall time.
const DEFAULT_ORIGIN: i64 = 10_959 * DAY;

/// Marks `result` as a local time if `timestamp` is one.
fn inherit_wall_time(result: Expr, timestamp: &Expr) -> Expr {
    result.with_temporal_kind(timestamp.is_wall_time().then_some(TemporalKind::WallTime))
}

fn bind_date_trunc(arguments: Vec<Expr>) -> BindResult {
    let unit = parse_unit(get_constant_text(&arguments, 0).unwrap_or_default())?;
    let result = bind_zoned_with(
        Type::Timestamp,
        arguments[1..2].to_vec(),
        arguments.get(2),
        move |zone| TimeGrid::new(unit, Duration::default(), zone),
        |context, grid| {
            let timestamps = &context.arguments[0];
            // The value in a null row may be out of range, so it must not reach `bucket_starts`.
            if timestamps.null_count() > 0 {
                return context.map_rows::<IntArg>(&|row, _| {
                    to_timestamp_result(grid.bucket_start(row[0].as_int()))
                });
            }
            let starts = grid.bucket_starts(Column::new(timestamps).as_integers());
            let mut range_check = KernelContext {
                arguments: &[ColumnBuilder::from_ints(Type::Timestamp, starts)],
                report_error: &mut *context.report_error,
                ..*context
            };
            range_check.map_rows::<IntArg>(&|row, _| to_timestamp_result(row[0].as_int()))
        },
    )?;
    Ok(match arguments.get(2) {
        Some(_) => result,
        None => inherit_wall_time(result, &arguments[1]),
    })
}

/// The length of a bucket.
#[derive(Clone, Copy)]
enum BucketWidth {
    Months(i64),
    /// A multiple of a day, in microseconds of wall time.
    Days(i64),
    Micros(i64),
}

impl BucketWidth {
    fn from_argument(argument: &Expr) -> Result<Self, ConfigError> {
        let width = argument.as_interval().and_then(IntervalParts::as_constant);
        match width.filter(|width| is_within_range(*width)) {
            Some(Duration { months: months @ 1.., days: 0, micros: 0 }) => Ok(Self::Months(months)),
            Some(Duration { months: 0, days: days @ 1.., micros: 0 }) => Ok(Self::Days(days * DAY)),
            Some(Duration { months: 0, days, micros }) if days * DAY + micros > 0 => {
                Ok(Self::Micros(days * DAY + micros))
            }
            _ => Err(ConfigError::new(
                "the bucket width must be a positive constant, either in months or in shorter units",
            )
            .with_hint("as in `interval '15 minutes'` or `interval '3 months'`")),
        }
    }

    /// Returns the start of the bucket that contains `time`, given that one starts at `origin`.
    #[inline(always)]
    fn find_start(self, time: i64, origin: i64) -> i64 {
        match self {
            Self::Days(width) | Self::Micros(width) => time - (time - origin).rem_euclid(width),
            Self::Months(width) => {
                let to_date = |time: i64| Date::from_epoch_days(time.div_euclid(DAY));
                let to_month_index = |date: Date| i64::from(date.year) * 12 + i64::from(date.month);
                let date = to_date(time);
                let months_into_bucket =
                    (to_month_index(date) - to_month_index(to_date(origin))).rem_euclid(width);
                let month_start = (time.div_euclid(DAY) - i64::from(date.day - 1)) * DAY;
                add_months(month_start, -months_into_bucket)
            }
        }
    }
}

fn bind_date_bin(arguments: Vec<Expr>) -> BindResult {
    if let BucketWidth::Months(_) = BucketWidth::from_argument(&arguments[0])? {
        return Err(
            ConfigError::new("`date_bin` needs a fixed length, not months").with_hint(
                "use `time_bucket(interval '3 months', ts)` or `date_trunc('quarter', ts)`",
            ),
        );
    }
    bind_bucket_with_origin(arguments)
}

fn bind_bucket_with_origin(arguments: Vec<Expr>) -> BindResult {
    let width = BucketWidth::from_argument(&arguments[0])?;
    let result =
        bind_rows::<(IntArg, IntArg)>(Type::Timestamp, arguments[1..].to_vec(), move |row, _| {
            to_timestamp_result(width.find_start(row[0].as_int(), row[1].as_int()))
        })?;
    Ok(inherit_wall_time(result, &arguments[1]))
}

fn bind_bucket_with_offset(arguments: Vec<Expr>) -> BindResult {
    let shifted = build_addition(&arguments[1], -1, &arguments[2], None)?;
    let start = bind_time_bucket(vec![arguments[0].clone(), shifted])?;
    build_addition(&start, 1, &arguments[2], None)
}

fn bind_time_bucket(mut arguments: Vec<Expr>) -> BindResult {
    if arguments.len() == 2 {
        arguments.push(Expr::literal(Value::Time(DEFAULT_ORIGIN), Type::Timestamp));
        return bind_bucket_with_origin(arguments);
    }
    if arguments[2].is_text_constant()
        && let Ok(origin) = arguments[2].clone().cast(Type::Timestamp)
    {
        arguments[2] = origin;
        return bind_bucket_with_origin(arguments);
    }
    let width = BucketWidth::from_argument(&arguments[0])?;
    bind_zoned(
        Type::Timestamp,
        arguments[1..2].to_vec(),
        arguments.get(2),
        move |context, zone| {
            let origin = zone.resolve_wall_time(DEFAULT_ORIGIN).earlier;
            let batch_zone = specialize_zone(zone, context);
            context.map_rows::<IntArg>(&|row, _| {
                let instant = row[0].as_int();
                to_timestamp_result(match width {
                    BucketWidth::Micros(_) => width.find_start(instant, origin),
                    _ => {
                        let wall_time = checked_instant(batch_zone.to_wall_time(instant))
                            .ok_or_else(create_time_range_error)?;
                        let start = width.find_start(wall_time, DEFAULT_ORIGIN);
                        zone.resolve_wall_time(start).earlier
                    }
                })
            })
        },
    )
}
