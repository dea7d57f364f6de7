//! `approx_quantile`, on a DDSketch.

use serde::{Deserialize, Serialize};
use sketches_ddsketch::{Config, DDSketch};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Type, Value};

use super::AggregateFunction;
use super::quantile::interpolate_linearly;
use crate::accumulator::stored_value::StoredValue;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch, check_finite};
use crate::binder::{Argument, CallBinder};

pub(super) const APPROX_QUANTILE: AggregateFunction = AggregateFunction::new(
    "approx_quantile(x, q)",
    "A value within 1% of `quantile(x, q)`, in bounded memory",
    bind_approx_quantile,
);

const RELATIVE_ERROR: f64 = 0.01;
/// With this many bins, the lowest bins collapse only if the values span 70 powers of ten.
const MAX_BINS: u32 = 8192;
/// A value of smaller magnitude counts as zero.
const MIN_MAGNITUDE: f64 = 1e-30;

fn bind_approx_quantile(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    let fraction = arguments[1].to_fraction()?;
    let value = arguments[0].to_float()?;
    let name = format!("approx_quantile {fraction}");
    Ok(call.add_accumulator(&name, &[value], Type::Float, ApproxQuantile { fraction }))
}

#[derive(Clone)]
struct ApproxQuantile {
    fraction: f64,
}

impl Accumulator for ApproxQuantile {
    type State = QuantileSketch;
    const GROWS_WITH_ROWS: bool = true;

    fn estimate_heap_size(sketch: &QuantileSketch) -> usize {
        sketch.get_bins().map_or(0, |bins| {
            size_of::<BoundedSketch>() + bins.length() * size_of::<u64>()
        })
    }

    fn create_state(&self) -> QuantileSketch {
        QuantileSketch::Empty
    }

    fn update(&self, states: &mut [QuantileSketch], batch: &UpdateBatch<'_>) {
        let read_value = f64::create_reader(batch.arguments[0]);
        batch.for_each_row(states, |sketch, row| {
            sketch.add_value(read_value(row).to_float())
        });
    }

    fn merge(&self, target: &mut QuantileSketch, source: &QuantileSketch, _: u64) {
        target.merge(source);
    }

    fn evaluate<'a>(
        &self,
        sketch: &'a QuantileSketch,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        match sketch.estimate_quantile(self.fraction) {
            Some(estimate) => check_finite(estimate),
            None => Ok(Value::Null),
        }
    }
}

/// The order of the variants is part of the store format. The first two have the encoding of the
/// `Option` in format 1.
#[derive(Clone, Serialize, Deserialize)]
enum QuantileSketch {
    Empty,
    /// A sketch with values from store format 1, which did not record [`InnerBounds`].
    Unbounded(Box<DDSketch>),
    Bounded(Box<BoundedSketch>),
}

#[derive(Clone, Serialize, Deserialize)]
struct BoundedSketch {
    bins: DDSketch,
    bounds: InnerBounds,
}

/// The values nearest to zero. A quantile between the two needs their exact values, because the
/// values cancel in the interpolation and their errors do not.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct InnerBounds {
    max_negative: f64,
    min_positive: f64,
}

impl InnerBounds {
    const EMPTY: Self = Self {
        max_negative: f64::NEG_INFINITY,
        min_positive: f64::INFINITY,
    };

    #[inline(always)]
    fn add_value(&mut self, value: f64) {
        if value > 0.0 {
            self.min_positive = self.min_positive.min(value);
        } else if value < 0.0 {
            self.max_negative = self.max_negative.max(value);
        }
    }
}

impl QuantileSketch {
    fn get_bins(&self) -> Option<&DDSketch> {
        match self {
            Self::Empty => None,
            Self::Unbounded(bins) => Some(bins),
            Self::Bounded(sketch) => Some(&sketch.bins),
        }
    }

    #[inline(always)]
    fn add_value(&mut self, value: f64) {
        if let Self::Empty = self {
            let bins = DDSketch::new(Config::new(RELATIVE_ERROR, MAX_BINS, MIN_MAGNITUDE));
            *self = Self::Bounded(Box::new(BoundedSketch {
                bins,
                bounds: InnerBounds::EMPTY,
            }));
        }
        match self {
            Self::Empty => {}
            Self::Unbounded(bins) => bins.add(value),
            Self::Bounded(sketch) => {
                sketch.bins.add(value);
                sketch.bounds.add_value(value);
            }
        }
    }

    /// `DDSketch::merge` fails only for different configurations, so its result is ignored.
    fn merge(&mut self, other: &Self) {
        let Some(other_bins) = other.get_bins() else {
            return;
        };
        match (&mut *self, other) {
            (Self::Empty, _) => self.clone_from(other),
            (Self::Unbounded(bins), _) => _ = bins.merge(other_bins),
            (Self::Bounded(sketch), Self::Bounded(other)) => {
                _ = sketch.bins.merge(other_bins);
                sketch.bounds.add_value(other.bounds.max_negative);
                sketch.bounds.add_value(other.bounds.min_positive);
            }
            (Self::Bounded(sketch), _) => {
                _ = sketch.bins.merge(other_bins);
                *self = Self::Unbounded(Box::new(sketch.bins.clone()));
            }
        }
    }

    /// Interpolates between the two values adjacent to `fraction`, as the exact quantile does.
    fn estimate_quantile(&self, fraction: f64) -> Option<f64> {
        let bins = self.get_bins()?;
        let last_rank = bins.count().checked_sub(1)?;
        let position = fraction * last_rank as f64;
        let mut lower = estimate_value_at_rank(bins, position as usize, last_rank)?;
        let mut upper = estimate_value_at_rank(bins, position as usize + 1, last_rank)?;
        if let Self::Bounded(sketch) = self
            && lower < 0.0
            && upper > 0.0
        {
            lower = sketch.bounds.max_negative;
            upper = sketch.bounds.min_positive;
        }
        Some(interpolate_linearly(lower, upper, position.fract()))
    }
}

/// Estimates the value at index `rank` of the sorted values. The first and the last are exact.
fn estimate_value_at_rank(bins: &DDSketch, rank: usize, last_rank: usize) -> Option<f64> {
    if rank == 0 {
        return bins.min();
    }
    if rank >= last_rank {
        return bins.max();
    }
    let fraction = (rank as f64 + 0.5) / last_rank as f64;
    let midpoint = bins.quantile(fraction).ok()??;
    // The value 1 is on the lower edge of its bin, where rounding would put the error just over 1%.
    Some((midpoint * (1.0 - 1e-12)).clamp(bins.min()?, bins.max()?))
}
