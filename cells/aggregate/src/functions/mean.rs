//! `avg`, `wmean` and `filled_sum`. They are expressions over sums and counts, and have no
//! accumulator of their own.

use weir_core::expr::{Arithmetic, Expr, WhenClause};
use weir_core::{ConfigError, Type, decimal};

use super::AggregateFunction;
use super::count::bind_count;
use super::count_distinct::bind_count_distinct;
use super::distinct::bind_sum_distinct;
use super::sum::bind_sum;
use crate::binder::{Argument, CallBinder};

pub(super) const AVG: AggregateFunction = AggregateFunction::new(
    "avg(x)",
    "The mean, also called `mean`: for decimals, a decimal with six more digits of scale (at most \
     18); otherwise a float",
    bind_mean,
)
.with_aliases(&["mean"])
.with_distinct(bind_mean_distinct)
.preserving_unit()
.into_composite();

pub(super) const WMEAN: AggregateFunction = AggregateFunction::new(
    "wmean(x, weight)",
    "The weighted mean; null if the sum of the weights is zero",
    bind_weighted_mean,
)
.into_composite();

pub(super) const FILLED_SUM: AggregateFunction = AggregateFunction::new(
    "filled_sum(x)",
    "The sum, with each null replaced by the mean",
    bind_filled_sum,
)
.into_composite();

/// A mean has the magnitude of its values, so six more digits of scale suffice for the result.
fn divide_by_weight(sum: Expr, weight: Expr) -> Result<Expr, ConfigError> {
    let scale = decimal::extend_scale(sum.ty().scale().max(weight.ty().scale()));
    let quotient = sum.arithmetic(Arithmetic::DivideOrNull, weight)?;
    Ok(quotient.with_result_scale(scale))
}

fn bind_mean(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    divide_by_weight(bind_sum(call, arguments)?, bind_count(call, arguments)?)
}

fn bind_mean_distinct(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    divide_by_weight(
        bind_sum_distinct(call, arguments)?,
        bind_count_distinct(call, arguments)?,
    )
}

fn bind_weighted_mean(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    let value = &arguments[0];
    let weight = &arguments[1];
    value.require_number()?;
    weight.require_number()?;

    let mut factor = value.expr.clone();
    if factor.ty() == Type::Int {
        // The product of two ints always fits a wide int.
        factor = factor.cast(Type::Wide)?;
    }
    let product = Argument::new(
        format!("({}) * ({})", value.text, weight.text),
        factor.arithmetic(Arithmetic::Multiply, weight.expr.clone())?,
    );
    let when_value_is_null = WhenClause {
        condition: value.expr.clone().is_null()?,
        result: Expr::null(),
    };
    let effective_weight = Argument::new(
        format!("({}) where ({}) is not null", weight.text, value.text),
        Expr::case(vec![when_value_is_null], weight.expr.clone())?,
    );
    divide_by_weight(
        bind_sum(call, &[product])?,
        bind_sum(call, &[effective_weight])?,
    )
}

/// `sum + sum * null_count / value_count`.
fn bind_filled_sum(call: &mut CallBinder<'_>, arguments: &[Argument]) -> Result<Expr, ConfigError> {
    let row_count = bind_count(call, &[])?;
    let value_count = bind_count(call, arguments)?;
    let null_count = row_count.arithmetic(Arithmetic::Subtract, value_count.clone())?;
    let sum = bind_sum(call, arguments)?;
    let scaled_sum = sum.clone().arithmetic(Arithmetic::Multiply, null_count)?;
    sum.arithmetic(Arithmetic::Add, divide_by_weight(scaled_sum, value_count)?)
}
