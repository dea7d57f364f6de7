//! Functions of the covariance of two values: `covar_samp`, `covar_pop`, `corr`, `regr_slope` and
//! `regr_intercept`.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::AggregateFunction;
use super::variance::Moments;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, check_finite};
use crate::binder::{Argument, CallBinder};

pub(super) const COVAR_SAMP: AggregateFunction = AggregateFunction::new(
    "covar_samp(y, x)",
    "The sample covariance",
    |call, arguments| bind_statistic(call, "covar_samp", arguments, Statistic::SampleCovariance),
);

pub(super) const COVAR_POP: AggregateFunction = AggregateFunction::new(
    "covar_pop(y, x)",
    "The population covariance",
    |call, arguments| {
        bind_statistic(
            call,
            "covar_pop",
            arguments,
            Statistic::PopulationCovariance,
        )
    },
);

pub(super) const CORR: AggregateFunction = AggregateFunction::new(
    "corr(y, x)",
    "Pearson's correlation coefficient; null if either value is constant",
    |call, arguments| bind_statistic(call, "corr", arguments, Statistic::Correlation),
);

pub(super) const REGR_SLOPE: AggregateFunction = AggregateFunction::new(
    "regr_slope(y, x)",
    "The slope of the least-squares line; null if `x` is constant",
    |call, arguments| bind_statistic(call, "regr_slope", arguments, Statistic::Slope),
);

pub(super) const REGR_INTERCEPT: AggregateFunction = AggregateFunction::new(
    "regr_intercept(y, x)",
    "The value of the least-squares line where `x` is 0",
    |call, arguments| bind_statistic(call, "regr_intercept", arguments, Statistic::Intercept),
);

fn bind_statistic(
    call: &mut CallBinder<'_>,
    name: &str,
    arguments: &[Argument],
    statistic: Statistic,
) -> Result<Expr, ConfigError> {
    let values = [arguments[0].to_float()?, arguments[1].to_float()?];
    Ok(call.add_accumulator(name, &values, Type::Float, statistic))
}

#[derive(Clone, Copy)]
enum Statistic {
    SampleCovariance,
    PopulationCovariance,
    Correlation,
    Slope,
    Intercept,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct CoMoments {
    y: Moments,
    x: Moments,
    /// The sum of the products of the deviations from the means.
    deviation_products: f64,
}

impl CoMoments {
    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        if other.x.count == 0.0 {
            return;
        }
        if self.x.count > 0.0 {
            let weight = self.x.count * other.x.count / (self.x.count + other.x.count);
            self.deviation_products += self.x.get_mean_difference(&other.x)
                * weight
                * self.y.get_mean_difference(&other.y);
        }
        self.deviation_products += other.deviation_products;
        self.x.merge(&other.x);
        self.y.merge(&other.y);
    }
}

impl Accumulator for Statistic {
    type State = CoMoments;

    fn create_state(&self) -> CoMoments {
        CoMoments::default()
    }

    fn update(&self, states: &mut [CoMoments], batch: &UpdateBatch<'_>) {
        let y_values: &[f64] = batch.get_argument(0).as_primitive::<Float64Type>().values();
        let x_values: &[f64] = batch.get_argument(1).as_primitive::<Float64Type>().values();
        batch.for_each_row(states, |state, row| {
            state.merge(&CoMoments {
                y: Moments::from_value(y_values[row]),
                x: Moments::from_value(x_values[row]),
                deviation_products: 0.0,
            });
        });
    }

    fn merge(&self, target: &mut CoMoments, source: &CoMoments, _: u64) {
        target.merge(source);
    }

    fn evaluate<'a>(
        &self,
        state: &'a CoMoments,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        let CoMoments {
            y,
            x,
            deviation_products,
        } = state;
        let denominator = match self {
            Self::SampleCovariance => x.count - 1.0,
            Self::PopulationCovariance => x.count,
            Self::Correlation => x.squared_deviations.sqrt() * y.squared_deviations.sqrt(),
            Self::Slope | Self::Intercept => x.squared_deviations,
        };
        if denominator <= 0.0 {
            return Ok(Value::Null);
        }
        check_finite(denominator)?;
        let quotient = deviation_products / denominator;
        check_finite(match self {
            // Rounding errors could exceed the range.
            Self::Correlation if quotient.is_finite() => quotient.clamp(-1.0, 1.0),
            Self::Intercept => y.get_mean() - quotient * x.get_mean(),
            _ => quotient,
        })
    }
}
