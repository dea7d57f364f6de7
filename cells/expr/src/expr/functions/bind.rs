//! Helpers that bind the implementation of a function to its arguments, giving a call expression.

use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::column::Column;
use crate::error::ConfigError;
use crate::expr::arguments::{ArgumentList, Row, RowIndexArg};
use crate::expr::kernel::{KernelContext, KernelError, NullHandling, RowResult};
use crate::expr::tree::{Expr, Node};
use crate::field::Type;
use crate::time::checked_instant;
use crate::value::Value;

/// A call expression, or the reason why its arguments are invalid.
pub(in crate::expr) type BindResult = Result<Expr, ConfigError>;

/// Builds a call whose `kernel` computes a whole column. Use this for setup that is done once for
/// each batch, or to handle nulls.
pub(in crate::expr) fn bind_batch(
    result_type: Type,
    arguments: Vec<Expr>,
    kernel: impl Fn(&mut KernelContext<'_>) -> ArrayRef + Send + Sync + 'static,
) -> BindResult {
    Expr::new(Node::Call(Arc::new(kernel), arguments), result_type)
}

/// Builds a call whose `body` computes one row from arguments of the types `A`, none of which is
/// null. `body` may build a text result in its second parameter, an empty scratch string.
pub(in crate::expr) fn bind_rows<A: ArgumentList>(
    result_type: Type,
    arguments: Vec<Expr>,
    body: impl for<'a> Fn(&[Value<'a>], &'a mut String) -> RowResult<'a> + Send + Sync + 'static,
) -> BindResult {
    bind_batch(result_type, arguments, move |context| {
        context.map_rows::<A>(&body)
    })
}

/// Calls `body` for each row of `context`, which has one or more arguments of any types.
pub(in crate::expr) fn map_variadic_rows(
    context: &mut KernelContext<'_>,
    null_handling: NullHandling,
    body: &impl for<'a> Fn(&Row<'_>, &'a mut String) -> RowResult<'a>,
) -> ArrayRef {
    let columns: Vec<_> = context.arguments.iter().map(Column::new).collect();
    context.map_rows_with::<RowIndexArg>(null_handling, &|values, scratch| {
        let row = Row {
            columns: &columns,
            index: values[0].as_int() as usize,
        };
        body(&row, scratch)
    })
}

/// Builds a call whose `body` computes one row from one or more `arguments` of any types.
pub(in crate::expr) fn bind_variadic(
    result_type: Type,
    arguments: Vec<Expr>,
    null_handling: NullHandling,
    body: impl for<'a> Fn(&Row<'_>, &'a mut String) -> RowResult<'a> + Send + Sync + 'static,
) -> BindResult {
    bind_batch(result_type, arguments, move |context| {
        map_variadic_rows(context, null_handling, &body)
    })
}

#[cold]
pub(in crate::expr) fn create_time_range_error() -> KernelError {
    KernelError::new("the result is outside the years 0 to 9999")
}

/// Returns `instant` as a result, or an error if it is outside the range of a timestamp.
#[inline(always)]
pub(in crate::expr) fn to_timestamp_result<'a>(instant: i64) -> RowResult<'a> {
    checked_instant(instant)
        .map(Value::Time)
        .ok_or_else(create_time_range_error)
}

/// Builds a call whose `body` computes a float from `N` floats. A non-finite result fails its row.
pub(in crate::expr) fn bind_floats<const N: usize>(
    arguments: Vec<Expr>,
    body: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
) -> BindResult {
    bind_batch(Type::Float, arguments, move |context| {
        context.map_floats(&body)
    })
}

/// Appends `default` to `arguments` until there are at least `count`.
pub(in crate::expr) fn pad_arguments(
    mut arguments: Vec<Expr>,
    count: usize,
    default: Expr,
) -> Vec<Expr> {
    arguments.resize(count.max(arguments.len()), default);
    arguments
}

/// Combines `arguments` two at a time with `combine`, as a balanced tree of minimal depth.
pub(in crate::expr) fn reduce_balanced(
    mut arguments: Vec<Expr>,
    combine: &impl Fn(Expr, Expr) -> BindResult,
) -> BindResult {
    if arguments.len() <= 1 {
        return Ok(arguments.pop().unwrap_or_else(Expr::null));
    }
    let second_half = arguments.split_off(arguments.len() / 2);
    combine(
        reduce_balanced(arguments, combine)?,
        reduce_balanced(second_half, combine)?,
    )
}

/// Returns the text of the constant argument at `index`, or `None` if it was omitted.
pub(in crate::expr) fn get_constant_text(arguments: &[Expr], index: usize) -> Option<&str> {
    Some(arguments.get(index)?.as_constant()?.as_text())
}
