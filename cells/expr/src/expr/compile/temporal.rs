//! Compiles interval literals, and arithmetic on timestamps, dates and intervals.

use sqlparser::ast::{self, Expr as Ast};

use super::{Scope, Syntax, create_unsupported_error};
use crate::error::ConfigError;
use crate::expr::functions;
use crate::expr::interval::{find_unit, parse_interval};
use crate::expr::operator::Arithmetic::{self, Add, Divide, DivideOrNull, Multiply, Subtract};
use crate::expr::tree::{Expr, TemporalKind};
use crate::field::Type;
use crate::time::Duration;

impl<'a> Syntax<'a> {
    /// Compiles `interval '1 day'`, `interval '1' day` or `interval (n) day`.
    pub(super) fn compile_interval(
        self,
        interval: &'a ast::Interval,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        let unit_name = interval
            .leading_field
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        if let Ast::Value(literal) = &*interval.value {
            let literal = literal.to_string();
            // `'1 02:03:04' day to second` needs no unit.
            let has_units = interval.last_field == Some(ast::DateTimeField::Second)
                && literal.matches(':').count() == 2;
            let text = format!(
                "{} {}",
                literal.trim_matches('\''),
                if has_units { "" } else { &unit_name }
            );
            return Expr::from_interval(parse_interval(text.trim_end())?);
        }
        let count = self.compile_child(&interval.value, scope)?;
        match find_unit(&unit_name) {
            Some(unit) if count.ty().is_number() => Expr::multiply_unit(count, unit),
            None if unit_name.is_empty() => count.into_interval(),
            _ => Err(create_unsupported_error(self)
                .with_hint("multiply a number by a unit, as in `n * interval '1 day'`")),
        }
    }
}

/// Builds `left operator right` for numbers, timestamps, dates and intervals.
pub(super) fn build_arithmetic(
    left: Expr,
    operator: Arithmetic,
    right: Expr,
) -> Result<Expr, ConfigError> {
    let is_timestamp = |operand: &Expr| operand.ty() == Type::Timestamp;
    let may_be_timestamp = |operand: &Expr| {
        is_timestamp(operand) || operand.ty() == Type::Null || is_timestamp_constant(operand)
    };
    let is_int = |operand: &Expr| matches!(operand.ty(), Type::Int | Type::Wide);
    let add_function = if operator == Add {
        "date_add"
    } else {
        "date_sub"
    };
    match (left.as_interval(), operator, right.as_interval()) {
        (Some(left), Add | Subtract, Some(right)) => left.combine(operator, right),
        (None, Add | Subtract, Some(_)) if may_be_timestamp(&left) => {
            functions::build_call(add_function, vec![left, right])
        }
        (Some(_), Add, None) if may_be_timestamp(&right) => {
            functions::build_call(add_function, vec![right, left])
        }
        (Some(_), Add | Subtract, None) if right.is_text_constant() => {
            build_arithmetic(left, operator, right.into_interval()?)
        }
        (Some(parts), Multiply | Divide | DivideOrNull, None) if right.ty().is_number() => {
            parts.scale(operator, right)
        }
        (None, Multiply, Some(parts)) if left.ty().is_number() => parts.scale(operator, left),
        // The quotient or the remainder of two lengths.
        (Some(_), _, Some(_)) if operator != Multiply => left.arithmetic(operator, right),
        (Some(_), ..) | (.., Some(_)) => Err(create_operand_error(&left, operator, &right)),
        (_, Subtract, _)
            if (is_timestamp(&left) && may_be_timestamp(&right))
                || (may_be_timestamp(&left) && is_timestamp(&right)) =>
        {
            subtract_timestamps(left, right)
        }
        (_, Add | Subtract, _) if left.is_date() && is_int(&right) => {
            let days = Expr::multiply_unit(right, Duration::from_days(1))?;
            let date = functions::build_call(add_function, vec![left, days])?;
            Ok(date.with_temporal_kind(Some(TemporalKind::Date)))
        }
        (_, Add, _) if is_int(&left) && right.is_date() => build_arithmetic(right, operator, left),
        (_, Add | Subtract, _)
            if is_timestamp(&left) && (right.is_text_constant() || right.ty() == Type::Null) =>
        {
            functions::build_call(add_function, vec![left, right])
        }
        _ => left.arithmetic(operator, right),
    }
}

fn is_timestamp_constant(operand: &Expr) -> bool {
    operand.is_text_constant() && operand.clone().cast(Type::Timestamp).is_ok()
}

/// Builds `end - start`: a number of days for dates, and otherwise an interval.
fn subtract_timestamps(end: Expr, start: Expr) -> Result<Expr, ConfigError> {
    let may_be_date = |operand: &Expr| operand.is_date() || operand.ty() != Type::Timestamp;
    if may_be_date(&end) && may_be_date(&start) {
        return functions::build_call("date_diff", vec![Expr::from_text("day"), start, end]);
    }
    end.cast(Type::Timestamp)?
        .subtract_timestamp(start.cast(Type::Timestamp)?)
}

fn create_operand_error(left: &Expr, operator: Arithmetic, right: &Expr) -> ConfigError {
    let format_type = |operand: &Expr| match operand.as_interval() {
        Some(_) => "interval".to_owned(),
        None => operand.ty().to_string(),
    };
    let message = format!(
        "`{operator}` is not defined for {} and {}",
        format_type(left),
        format_type(right)
    );
    ConfigError::new(message).with_hint(
        "add an interval to a timestamp or another interval; `epoch(interval)` gives its seconds, \
         and `to_timestamp(n)` or `cast(text as timestamp)` a timestamp",
    )
}
