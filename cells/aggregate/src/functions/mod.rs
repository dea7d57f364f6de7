//! The aggregate functions.
//!
//! To add a function, write one module and list its entry in [`AGGREGATE_FUNCTIONS`]. The module
//! has three items, as in `variance.rs`:
//!
//! 1. an [`AggregateFunction`] constant with the signature and the text for the reference;
//! 2. a [`BindFunction`], which checks the arguments and adds accumulators to the query;
//! 3. an [`Accumulator`](crate::accumulator::Accumulator), unless the function is an expression
//!    over existing accumulators, as those in `mean.rs` are.

mod approx_distinct;
mod approx_quantile;
mod arg_extreme;
mod count;
mod count_distinct;
mod covariance;
mod discrete_quantile;
mod distinct;
mod failure_count;
mod last_arrival;
mod last_update;
mod list;
mod mean;
mod min_max;
mod mode;
mod quantile;
mod sequence;
mod subtractable_sum;
mod sum;
mod summation;
mod time_weighted;
mod variance;

pub(crate) use arg_extreme::bind_latest;
pub(crate) use count::bind_record_count;
pub(crate) use failure_count::bind_failure_count;
pub(crate) use last_arrival::bind_last_arrival;
pub(crate) use last_update::bind_last_update;
pub use time_weighted::Reading;
pub(crate) use time_weighted::TimeWeighted;
use weir_core::ConfigError;
use weir_core::expr::{Call, Expr, Syntax};

use crate::binder::{Argument, CallBinder};

/// Every aggregate function, in the order of the reference. They skip nulls, unless their
/// description says otherwise. Over no values, the counts return 0 and the others return null.
pub const AGGREGATE_FUNCTIONS: &[AggregateFunction] = &[
    count::COUNT,
    count::COUNT_IF,
    sum::SUM,
    mean::AVG,
    min_max::MIN,
    min_max::MAX,
    arg_extreme::FIRST,
    arg_extreme::LAST,
    arg_extreme::ANY_VALUE,
    arg_extreme::MIN_BY,
    arg_extreme::MAX_BY,
    mode::MODE,
    mean::WMEAN,
    mean::FILLED_SUM,
    time_weighted::INTEGRAL,
    time_weighted::TIME_WEIGHTED_AVG,
    variance::STDDEV,
    variance::VARIANCE,
    variance::STDDEV_POP,
    variance::VAR_POP,
    covariance::COVAR_SAMP,
    covariance::COVAR_POP,
    covariance::CORR,
    covariance::REGR_SLOPE,
    covariance::REGR_INTERCEPT,
    quantile::MEDIAN,
    quantile::QUANTILE,
    quantile::PERCENTILE_CONT,
    discrete_quantile::QUANTILE_DISC,
    discrete_quantile::PERCENTILE_DISC,
    approx_quantile::APPROX_QUANTILE,
    approx_distinct::APPROX_DISTINCT,
    list::LIST,
    list::ARRAY_AGG,
    list::STRING_AGG,
    min_max::BOOL_AND,
    min_max::BOOL_OR,
];

/// Adds the accumulators for a call with these arguments, and returns the expression for its
/// result. The argument count has been checked against the signature.
pub(crate) type BindFunction = fn(&mut CallBinder<'_>, &[Argument]) -> Result<Expr, ConfigError>;

/// What the sort keys of a call mean.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OrderClause {
    /// They order the rows, which has no effect on most functions.
    Rows,
    /// The one key of `within group` is the function's first argument.
    WithinGroup,
    /// The function has its own order.
    Refused,
}

/// The registration of an aggregate function.
pub struct AggregateFunction {
    /// The name and the parameters, such as `quantile(x, q)`. A `?` marks an optional parameter.
    pub signature: &'static str,
    /// The description in the reference.
    pub doc: &'static str,
    aliases: &'static [&'static str],
    bind: BindFunction,
    bind_distinct: Option<BindFunction>,
    accepts_star: bool,
    is_composite: bool,
    order_clause: OrderClause,
    preserves_unit: bool,
}

impl AggregateFunction {
    const fn new(signature: &'static str, doc: &'static str, bind: BindFunction) -> Self {
        Self {
            signature,
            doc,
            aliases: &[],
            bind,
            bind_distinct: None,
            accepts_star: false,
            is_composite: false,
            order_clause: OrderClause::Rows,
            preserves_unit: false,
        }
    }

    /// Adds the names that other SQL dialects have for the function.
    const fn with_aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// Allows `distinct` before the argument. `bind` binds such a call.
    const fn with_distinct(self, bind: BindFunction) -> Self {
        Self {
            bind_distinct: Some(bind),
            ..self
        }
    }

    /// Allows `*` as the argument, which is bound as an empty argument list, and a row such as
    /// `(a, b)`.
    const fn with_star_argument(self) -> Self {
        Self {
            accepts_star: true,
            ..self
        }
    }

    /// Marks a function whose result combines several accumulators, which must all have seen the
    /// same rows.
    const fn into_composite(self) -> Self {
        Self {
            is_composite: true,
            ..self
        }
    }

    const fn with_order_clause(self, order_clause: OrderClause) -> Self {
        Self {
            order_clause,
            ..self
        }
    }

    /// Marks a function whose result has the unit of its first argument, so that the `max` of
    /// intervals is an interval.
    const fn preserving_unit(self) -> Self {
        Self {
            preserves_unit: true,
            ..self
        }
    }

    /// The name in the signature.
    pub fn name(&self) -> &'static str {
        self.signature.split('(').next().unwrap_or_default()
    }

    pub(crate) fn is_composite(&self) -> bool {
        self.is_composite
    }

    pub(crate) fn preserves_unit(&self) -> bool {
        self.preserves_unit
    }

    pub(crate) fn accepts_tuple(&self) -> bool {
        self.accepts_star
    }

    /// Returns the arguments of `call` in the order that the bind function expects.
    pub(crate) fn list_arguments<'a>(&self, call: &Call<'a>) -> Vec<Syntax<'a>> {
        let mut arguments = Vec::new();
        if self.order_clause == OrderClause::WithinGroup {
            arguments.extend(call.within_group.iter().map(|key| key.syntax));
        }
        arguments.extend(&call.arguments);
        arguments
    }

    /// Checks `call` against the signature, and returns the function that binds it.
    pub(crate) fn select_binding(&self, call: &Call<'_>) -> Result<BindFunction, ConfigError> {
        let create_error = |predicate: String| {
            ConfigError::new(format!("`{}` {predicate}", call.name))
                .with_hint(format!("call it as `{}`", self.signature))
        };
        let requires_within_group = self.signature.contains("within group");
        let has_valid_order = match (
            self.order_clause,
            call.order_by.len(),
            call.within_group.len(),
        ) {
            (_, 0, 0) => !requires_within_group,
            (OrderClause::Rows, 0, _)
            | (OrderClause::Rows, _, 0)
            | (OrderClause::WithinGroup, 0, 1) => true,
            _ => false,
        };
        if !has_valid_order {
            return Err(create_error(match self.order_clause {
                OrderClause::WithinGroup => "takes one sort key, in `within group`".into(),
                _ => "cannot take this `order by`".into(),
            }));
        }
        let argument_count = self.list_arguments(call).len();
        let parameter_count =
            self.signature.split(',').count() + usize::from(requires_within_group);
        let required_count = parameter_count - self.signature.matches('?').count();
        let is_star_call = self.accepts_star && argument_count == 0 && !call.distinct;
        if !(required_count..=parameter_count).contains(&argument_count) && !is_star_call {
            let error = create_error(format!("cannot take {} arguments", call.arguments.len()));
            return Err(if self.accepts_star && call.distinct {
                error.with_hint("put several values in parentheses, as in `count(distinct (a, b))`")
            } else {
                error
            });
        }
        if !call.distinct {
            return Ok(self.bind);
        }
        self.bind_distinct.ok_or_else(|| {
            ConfigError::new(format!("`{}` takes no `distinct`", self.name())).with_hint(
                "group by the value in one aggregate, and apply the function in the next",
            )
        })
    }
}

/// Returns the function that has `name` as its name or as an alias.
pub(crate) fn find_function(name: &str) -> Option<&'static AggregateFunction> {
    AGGREGATE_FUNCTIONS
        .iter()
        .find(|function| function.name() == name || function.aliases.contains(&name))
}
