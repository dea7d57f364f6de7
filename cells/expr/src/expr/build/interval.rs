//! Builds interval expressions. An interval is compiled to one int expression for each component,
//! of which only those that a later operator uses are evaluated.

use std::sync::Arc;

use crate::error::ConfigError;
use crate::expr::arguments::{AnyArg, IntArg, Row, TextArg};
use crate::expr::functions::bind::{BindResult, bind_rows, bind_variadic};
use crate::expr::interval::{parse_interval, scale_interval, to_total_micros, write_interval};
use crate::expr::kernel::{KernelError, NullHandling};
use crate::expr::operator::{Arithmetic, CastMode};
use crate::expr::tree::{Expr, IntervalParts, TemporalKind};
use crate::field::Type;
use crate::time::{DAY, Duration};
use crate::value::Value;

/// The scale of an interval's value in seconds, whose digits are therefore microseconds.
pub(in crate::expr) const SECONDS_SCALE: u8 = 6;

/// One component of an interval.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Component {
    Months,
    Days,
    Micros,
}

impl Component {
    fn get_value(self, interval: Duration) -> Value<'static> {
        Value::Int(match self {
            Self::Months => interval.months,
            Self::Days => interval.days,
            Self::Micros => interval.micros,
        })
    }

    fn get_expr(self, parts: &IntervalParts) -> &Expr {
        match self {
            Self::Months => &parts.months,
            Self::Days => &parts.days,
            Self::Micros => &parts.micros,
        }
    }

    /// Returns whether this component of `parts` is always zero, and is not needed for its nulls.
    fn is_absent(self, parts: &IntervalParts) -> bool {
        self != Self::Micros && self.get_expr(parts).as_constant() == Some(Value::Int(0))
    }
}

impl Row<'_> {
    /// Returns the interval whose components are the first three arguments.
    #[inline(always)]
    pub(in crate::expr) fn get_interval(&self) -> Duration {
        Duration {
            months: self.get(0).as_int(),
            days: self.get(1).as_int(),
            micros: self.get(2).as_int(),
        }
    }
}

fn create_overflow_error() -> KernelError {
    KernelError::new("the interval is too long")
}

impl IntervalParts {
    fn build(
        mut build_component: impl FnMut(Component) -> BindResult,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            months: build_component(Component::Months)?,
            days: build_component(Component::Days)?,
            micros: build_component(Component::Micros)?,
        })
    }

    /// Builds the interval that `compute` returns for each row of `arguments`.
    pub(in crate::expr) fn from_rows(
        arguments: &[Expr],
        compute: impl Fn(&Row<'_>) -> Result<Duration, KernelError> + Copy + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        Self::build(|component| {
            bind_variadic(
                Type::Int,
                arguments.to_vec(),
                NullHandling::Propagate,
                move |row, _| Ok(component.get_value(compute(row)?)),
            )
        })
    }

    /// Returns the components as the leading arguments of a kernel, followed by `others`.
    pub(in crate::expr) fn to_arguments(&self, others: &[Expr]) -> Vec<Expr> {
        let components = [self.months.clone(), self.days.clone(), self.micros.clone()];
        [&components[..], others].concat()
    }

    /// Returns the value, if the interval is a constant that is not null.
    pub(in crate::expr) fn as_constant(&self) -> Option<Duration> {
        let get_int = |expr: &Expr| {
            expr.as_constant()
                .filter(|value| !value.is_null())
                .map(Value::as_int)
        };
        Some(Duration {
            months: get_int(&self.months)?,
            days: get_int(&self.days)?,
            micros: get_int(&self.micros)?,
        })
    }

    /// Returns the expression for the whole interval.
    pub(in crate::expr) fn into_expr(self) -> BindResult {
        let ty = Type::decimal(SECONDS_SCALE);
        let seconds = bind_variadic(
            ty,
            self.to_arguments(&[]),
            NullHandling::Propagate,
            |row, _| {
                Ok(Value::Decimal(
                    to_total_micros(row.get_interval()),
                    SECONDS_SCALE,
                ))
            },
        )?;
        Ok(seconds.with_temporal_kind(Some(TemporalKind::Interval(Arc::new(self)))))
    }

    /// Builds the sum or the difference of two intervals.
    pub(in crate::expr) fn combine(&self, operator: Arithmetic, other: &Self) -> BindResult {
        let combine_component = |component: Component| {
            let left = component.get_expr(self).clone();
            left.arithmetic(operator, component.get_expr(other).clone())
        };
        Self::build(combine_component)?.into_expr()
    }

    /// Builds the product of the interval and the number `factor`, or their quotient.
    pub(in crate::expr) fn scale(&self, operator: Arithmetic, factor: Expr) -> BindResult {
        if operator == Arithmetic::Multiply
            && matches!(factor.ty(), Type::Null | Type::Int | Type::Wide)
        {
            let factor = factor.cast(Type::Int)?;
            let multiply_component = |component: Component| {
                let value = component.get_expr(self).clone();
                if component.is_absent(self) {
                    Ok(value)
                } else {
                    value.arithmetic(operator, factor.clone())
                }
            };
            return Self::build(multiply_component)?.into_expr();
        }
        let arguments = self.to_arguments(&[factor.cast(Type::Float)?]);
        let scale_component = |component: Component| {
            if component == Component::Months && component.is_absent(self) {
                return Ok(self.months.clone());
            }
            bind_variadic(
                Type::Int,
                arguments.clone(),
                NullHandling::Propagate,
                move |row, _| {
                    let factor = row.get(3).to_float();
                    let result = match operator {
                        Arithmetic::Multiply => {
                            scale_interval(row.get_interval(), |value| value * factor)
                        }
                        _ if factor != 0.0 => {
                            scale_interval(row.get_interval(), |value| value / factor)
                        }
                        Arithmetic::DivideOrNull => return Ok(Value::Null),
                        _ => return Err(KernelError::new("interval / 0 is a division by zero")),
                    };
                    Ok(component.get_value(result.ok_or_else(create_overflow_error)?))
                },
            )
        };
        Self::build(scale_component)?.into_expr()
    }

    /// Builds the text of the interval, as in `1 day 02:00:00`.
    pub(in crate::expr) fn format(&self) -> BindResult {
        bind_variadic(
            Type::String,
            self.to_arguments(&[]),
            NullHandling::Propagate,
            |row, scratch| {
                // Writing to a string cannot fail.
                _ = write_interval(scratch, row.get_interval());
                Ok(Value::Text(scratch))
            },
        )
    }
}

impl Expr {
    /// Converts an interval, a null or a string to an interval. An invalid string fails its row.
    pub(in crate::expr) fn into_interval(self) -> BindResult {
        self.cast_to_interval(CastMode::Strict)
    }

    pub(in crate::expr) fn cast_to_interval(self, mode: CastMode) -> BindResult {
        if self.as_interval().is_some() {
            return Ok(self);
        }
        if !matches!(self.ty(), Type::Null | Type::String) {
            return Err(
                ConfigError::new(format!("{} cannot be cast to interval", self.ty()))
                    .with_hint("multiply a number by a unit, as in `n * interval '1 second'`"),
            );
        }
        if mode == CastMode::Strict
            && let Some(Value::Text(text)) = self.as_constant()
        {
            return Self::from_interval(parse_interval(text)?);
        }
        let text = self.cast(Type::String)?;
        let parse_component =
            |component: Component| {
                bind_rows::<TextArg>(Type::Int, vec![text.clone()], move |row, _| {
                    match parse_interval(row[0].as_text()) {
                        Ok(interval) => Ok(component.get_value(interval)),
                        Err(_) if mode == CastMode::NullOnError => Ok(Value::Null),
                        Err(error) => Err(error.into()),
                    }
                })
            };
        IntervalParts::build(parse_component)?.into_expr()
    }

    /// Creates a constant interval.
    pub(in crate::expr) fn from_interval(interval: Duration) -> BindResult {
        IntervalParts::build(|component| {
            Ok(Self::literal(component.get_value(interval), Type::Int))
        })?
        .into_expr()
    }

    /// Builds the interval of `count` times `unit`.
    pub(in crate::expr) fn multiply_unit(count: Self, unit: Duration) -> BindResult {
        IntervalParts::build(|component| Ok(Self::literal(component.get_value(unit), Type::Int)))?
            .scale(Arithmetic::Multiply, count)
    }

    /// Builds the interval from the timestamp `start` to `self`, in 24-hour days and microseconds.
    pub(in crate::expr) fn subtract_timestamp(self, start: Self) -> BindResult {
        let ty = Type::decimal(SECONDS_SCALE);
        let seconds = bind_rows::<(IntArg, IntArg)>(ty, vec![self, start], |row, _| {
            let micros = i128::from(row[0].as_int()) - i128::from(row[1].as_int());
            Ok(Value::Decimal(micros, SECONDS_SCALE))
        })?;
        seconds.convert_seconds_to_interval()
    }

    /// Converts a number of seconds to an interval of 24-hour days and microseconds.
    fn convert_seconds_to_interval(self) -> BindResult {
        let seconds = self.cast_explicitly(Type::decimal(SECONDS_SCALE), CastMode::Strict)?;
        let parts = IntervalParts::build(|component| {
            if component == Component::Months {
                return Ok(Self::from_int(0));
            }
            bind_rows::<AnyArg>(Type::Int, vec![seconds.clone()], move |row, _| {
                let Value::Decimal(digits, _) = row[0] else {
                    return Ok(Value::Null);
                };
                let micros = i64::try_from(digits).map_err(|_| create_overflow_error())?;
                Ok(Value::Int(if component == Component::Days {
                    micros / DAY
                } else {
                    micros % DAY
                }))
            })
        })?;
        Ok(seconds.with_temporal_kind(Some(TemporalKind::Interval(Arc::new(parts)))))
    }

    /// Returns whether one of `operands` is an interval, and the others are intervals, nulls or
    /// string constants.
    pub(super) fn are_intervals(operands: &[Self]) -> bool {
        let is_interval = |operand: &Self| operand.as_interval().is_some();
        let is_convertible =
            |operand: &Self| operand.ty() == Type::Null || operand.is_text_constant();
        operands.iter().any(is_interval)
            && operands
                .iter()
                .all(|operand| is_interval(operand) || is_convertible(operand))
    }

    /// Builds a conditional whose `results` satisfy [`Self::are_intervals`].
    pub(super) fn select_interval(conditions: &[Self], results: &[Self]) -> BindResult {
        let mut conditions = conditions.to_vec();
        let mut intervals = Vec::with_capacity(results.len());
        for (index, result) in results.iter().enumerate() {
            // In `coalesce`, all components must come from the same operand.
            if index == conditions.len() && index + 1 < results.len() {
                conditions.push(result.clone().is_null()?.negate_condition()?);
            }
            intervals.extend(result.clone().into_interval()?.as_interval().cloned());
        }
        let select_component = |component: Component| {
            let is_null = |parts: &IntervalParts| parts.micros.as_constant() == Some(Value::Null);
            let is_absent = |parts: &IntervalParts| component.is_absent(parts) || is_null(parts);
            if component != Component::Micros && intervals.iter().all(is_absent) {
                return Ok(Self::from_int(0));
            }
            let values = intervals
                .iter()
                .map(|parts| component.get_expr(parts).clone());
            Self::build_conditional(&conditions, values.collect())
        };
        IntervalParts::build(select_component)?.into_expr()
    }

    /// Returns whether the timestamps among `operands` are all dates, or else all without a zone.
    pub(super) fn find_common_timestamp_kind(operands: &[Self]) -> Option<TemporalKind> {
        let timestamps = || {
            operands
                .iter()
                .filter(|operand| operand.ty() == Type::Timestamp)
        };
        timestamps().next()?;
        if timestamps().all(Self::is_date) {
            return Some(TemporalKind::Date);
        }
        timestamps()
            .all(|operand| operand.is_date() || operand.is_wall_time())
            .then_some(TemporalKind::WallTime)
    }

    /// Marks this result, which has the unit of `operands`, as a date, a local time or an interval
    /// if they are. If they have months, the result stays a number of seconds.
    ///
    /// # Errors
    /// Fails if the expression is too large.
    pub fn inherit_temporal_kind(self, operands: &[Self]) -> Result<Self, ConfigError> {
        if self.ty() == Type::Timestamp {
            return Ok(self.with_temporal_kind(Self::find_common_timestamp_kind(operands)));
        }
        let mut intervals = operands.iter().filter_map(Self::as_interval);
        if self.ty().is_number()
            && Self::are_intervals(operands)
            && intervals.all(|parts| Component::Months.is_absent(parts))
        {
            return self.convert_seconds_to_interval();
        }
        Ok(self)
    }
}
