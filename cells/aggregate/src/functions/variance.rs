//! `variance` and `stddev`, of a sample and of a population.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::AggregateFunction;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, check_finite};
use crate::binder::{Argument, CallBinder};

pub(super) const VARIANCE: AggregateFunction =
    AggregateFunction::new("variance(x)", "The sample variance", |call, arguments| {
        Variance::SAMPLE.bind(call, "variance", &arguments[0])
    })
    .with_aliases(&["var_samp"]);

pub(super) const STDDEV: AggregateFunction = AggregateFunction::new(
    "stddev(x)",
    "The sample standard deviation",
    |call, arguments| {
        Variance::SAMPLE
            .to_square_root()
            .bind(call, "stddev", &arguments[0])
    },
)
.with_aliases(&["stddev_samp"]);

pub(super) const VAR_POP: AggregateFunction = AggregateFunction::new(
    "var_pop(x)",
    "The population variance",
    |call, arguments| Variance::POPULATION.bind(call, "var_pop", &arguments[0]),
);

pub(super) const STDDEV_POP: AggregateFunction = AggregateFunction::new(
    "stddev_pop(x)",
    "The population standard deviation",
    |call, arguments| {
        Variance::POPULATION
            .to_square_root()
            .bind(call, "stddev_pop", &arguments[0])
    },
);

/// The variance, by Welford's method.
#[derive(Clone, Copy)]
struct Variance {
    /// The number that is subtracted from the count in the denominator.
    count_correction: f64,
    returns_square_root: bool,
}

impl Variance {
    const SAMPLE: Self = Self {
        count_correction: 1.0,
        returns_square_root: false,
    };
    const POPULATION: Self = Self {
        count_correction: 0.0,
        returns_square_root: false,
    };

    fn to_square_root(self) -> Self {
        Self {
            returns_square_root: true,
            ..self
        }
    }

    fn bind(
        self,
        call: &mut CallBinder<'_>,
        name: &str,
        value: &Argument,
    ) -> Result<Expr, ConfigError> {
        Ok(call.add_accumulator(name, &[value.to_float()?], Type::Float, self))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Moments {
    pub count: f64,
    /// The first value. `mean` is relative to it, so that a large common offset costs no precision.
    origin: f64,
    mean: f64,
    /// The sum of the squared deviations from the mean.
    pub squared_deviations: f64,
}

impl Moments {
    #[inline(always)]
    pub fn from_value(value: f64) -> Self {
        Self {
            count: 1.0,
            origin: value,
            ..Self::default()
        }
    }

    pub fn get_mean(&self) -> f64 {
        self.origin + self.mean
    }

    /// Returns the mean of `other` minus the mean of `self`.
    #[inline(always)]
    pub fn get_mean_difference(&self, other: &Self) -> f64 {
        other.origin - self.origin + other.mean - self.mean
    }

    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        if self.count == 0.0 {
            self.clone_from(other);
            return;
        }
        let count = self.count + other.count;
        let mean_difference = self.get_mean_difference(other);
        let mean_increment = mean_difference * (other.count / count);
        self.squared_deviations +=
            other.squared_deviations + mean_difference * mean_increment * self.count;
        self.mean += mean_increment;
        self.count = count;
    }
}

impl Accumulator for Variance {
    type State = Moments;

    fn create_state(&self) -> Moments {
        Moments::default()
    }

    fn update(&self, states: &mut [Moments], batch: &UpdateBatch<'_>) {
        let values: &[f64] = batch.get_argument(0).as_primitive::<Float64Type>().values();
        batch.for_each_row(states, |state, row| {
            state.merge(&Moments::from_value(values[row]));
        });
    }

    fn merge(&self, target: &mut Moments, source: &Moments, _: u64) {
        target.merge(source);
    }

    fn evaluate<'a>(
        &self,
        state: &'a Moments,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        if state.count <= self.count_correction {
            return Ok(Value::Null);
        }
        let variance = state.squared_deviations / (state.count - self.count_correction);
        check_finite(if self.returns_square_root {
            variance.sqrt()
        } else {
            variance
        })
    }
}
