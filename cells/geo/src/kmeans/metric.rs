//! Distance metrics. Each computes the distances from a block of points to one centroid, so that
//! the compiler vectorizes its loops.

use std::f64::consts::TAU;

use schemars::JsonSchema;
use serde::Deserialize;

/// The number of points in a block.
pub const BLOCK_SIZE: usize = 16;
/// One number for each point of a block. A block has one such vector for each dimension.
pub type BlockVector = [f64; BLOCK_SIZE];

/// A distance metric.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// The straight-line distance.
    #[default]
    Euclidean,
    /// The sum of the absolute coordinate differences.
    Manhattan,
    /// The largest absolute coordinate difference.
    Chebyshev,
    /// The sum of the absolute coordinate differences, each divided by the sum of the two absolute
    /// values.
    Canberra,
    /// The shortest path along rays from the origin and circles around the origin. It requires two
    /// dimensions.
    Karlsruhe,
}

/// Folds over the dimensions with `combine(accumulator, point_coordinate, centroid_coordinate)`.
#[inline(always)]
fn fold_dimensions(
    block: &[BlockVector],
    centroid: &[f64],
    combine: impl Fn(f64, f64, f64) -> f64,
) -> BlockVector {
    let mut accumulators = [0.0; BLOCK_SIZE];
    for (coordinates, &centroid_coordinate) in block.iter().zip(centroid) {
        for (accumulator, &coordinate) in accumulators.iter_mut().zip(coordinates) {
            *accumulator = combine(*accumulator, coordinate, centroid_coordinate);
        }
    }
    accumulators
}

impl Metric {
    /// Converts `point` to the coordinate system of [`Self::compute_reduced_distances`]: polar for
    /// `Karlsruhe`, and unchanged otherwise.
    #[inline(always)]
    pub(crate) fn transform_point(self, point: &mut [f64]) {
        if let (Self::Karlsruhe, [x, y]) = (self, point) {
            let radius = x.hypot(*y);
            let angle = y.atan2(*x);
            *x = radius;
            *y = angle;
        }
    }

    /// Returns the reduced distance from each point of `block` to `centroid`. It has the same order
    /// as the distance, but is cheaper: for `Euclidean`, it is the squared distance.
    #[inline(always)]
    pub(crate) fn compute_reduced_distances(
        self,
        block: &[BlockVector],
        centroid: &[f64],
    ) -> BlockVector {
        match self {
            Self::Euclidean => {
                fold_dimensions(block, centroid, |sum, p, q| sum + (p - q) * (p - q))
            }
            Self::Manhattan => fold_dimensions(block, centroid, |sum, p, q| sum + (p - q).abs()),
            Self::Chebyshev => fold_dimensions(block, centroid, |max, p, q| max.max((p - q).abs())),
            Self::Canberra => fold_dimensions(block, centroid, |sum, p, q| {
                sum + if p == q {
                    0.0
                } else {
                    (p - q).abs() / (p.abs() + q.abs())
                }
            }),
            Self::Karlsruhe => std::array::from_fn(|lane| {
                let radius = block[0][lane];
                let angle_difference = (block[1][lane] - centroid[1]).abs();
                let angle = angle_difference.min(TAU - angle_difference);
                // Beyond 2 radians, the path through the origin is shorter than the arc.
                if angle <= 2.0 {
                    radius.min(centroid[0]) * angle + (radius - centroid[0]).abs()
                } else {
                    radius + centroid[0]
                }
            }),
        }
    }

    /// Converts `reduced_distance` to the distance.
    #[inline(always)]
    pub(crate) fn to_distance(self, reduced_distance: f64) -> f64 {
        if self == Self::Euclidean {
            reduced_distance.sqrt()
        } else {
            reduced_distance
        }
    }

    /// Converts `reduced_distance` to the squared distance.
    #[inline(always)]
    pub(crate) fn to_squared_distance(self, reduced_distance: f64) -> f64 {
        if self == Self::Euclidean {
            reduced_distance
        } else {
            reduced_distance * reduced_distance
        }
    }

    /// Returns the distance between two transformed points.
    pub(crate) fn compute_distance(self, first: &[f64], second: &[f64]) -> f64 {
        let block: Vec<_> = first.iter().map(|&value| [value; BLOCK_SIZE]).collect();
        self.to_distance(self.compute_reduced_distances(&block, second)[0])
    }
}
