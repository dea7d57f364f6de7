//! Lloyd's algorithm, accelerated with distance bounds.
//!
//! Each point stores its *margin*: a lower bound on how much nearer its centroid is than the second
//! nearest. By the triangle inequality, its cluster cannot change until the centroids have moved by
//! that margin, so its distances are recomputed only then. The result is the same as if all
//! distances were computed in every iteration.

use serde::{Deserialize, Serialize};
use weir_core::Workers;

use super::metric::{BLOCK_SIZE, BlockVector, Metric};
use super::points::{CHUNK_SIZE, Points};

/// The relative tolerance of a margin. It is much larger than the rounding error of a distance.
const TOLERANCE: f64 = 1e-9;

/// The result of [`find_clusters`].
pub struct Clusters {
    pub centroids: Vec<f64>,
    /// The member count of each cluster.
    pub weights: Vec<u64>,
    /// The cluster index of each point.
    pub labels: Vec<u32>,
}

/// The result of [`assign_points`].
pub struct Assignment {
    pub sums: ClusterSums,
    /// The cluster index of each point.
    pub labels: Vec<u32>,
}

/// The per-cluster sums of some points, from which the next centroids are computed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClusterSums {
    coordinates: Vec<f64>,
    /// The member count of each cluster.
    pub weights: Vec<u64>,
    /// Whether any point has changed its cluster.
    has_changed: bool,
}

impl ClusterSums {
    pub fn add_sums(&mut self, other: Self) {
        if self.weights.is_empty() {
            *self = other;
            return;
        }
        for (sum, other_sum) in self.coordinates.iter_mut().zip(other.coordinates) {
            *sum += other_sum;
        }
        for (weight, other_weight) in self.weights.iter_mut().zip(other.weights) {
            *weight += other_weight;
        }
        self.has_changed |= other.has_changed;
    }

    /// Sets each of `centroids` to the mean of its members. An empty cluster keeps its centroid.
    pub fn update_centroids(&self, centroids: &mut [f64], dimensions: usize) {
        for (index, (coordinate, sum)) in centroids.iter_mut().zip(&self.coordinates).enumerate() {
            let weight = self.weights[index / dimensions];
            if weight > 0 {
                *coordinate = sum / weight as f64;
            }
        }
    }
}

/// The centroids of one iteration.
struct Iteration {
    is_first: bool,
    transformed_centroids: Vec<f64>,
    /// By cluster, an upper bound on how much the last centroid update reduced a member's margin.
    margin_decrements: Vec<f64>,
}

impl Iteration {
    fn create_first(points: &Points<'_>, centroids: &[f64]) -> Self {
        Self {
            is_first: true,
            transformed_centroids: points.transform_centroids(centroids),
            margin_decrements: vec![0.0; centroids.len() / points.dimensions],
        }
    }

    /// Returns the iteration after `self`, in which the centroids have moved to `centroids`.
    fn create_next(&self, points: &Points<'_>, centroids: &[f64]) -> Self {
        let transformed_centroids = points.transform_centroids(centroids);
        let displacements: Vec<_> = transformed_centroids
            .chunks(points.dimensions)
            .zip(self.transformed_centroids.chunks(points.dimensions))
            .map(|(current, previous)| points.metric.compute_distance(current, previous))
            .collect();
        let max_displacement = displacements.iter().copied().fold(0.0, f64::max);
        let margin_decrements = displacements
            .iter()
            .map(|displacement| (displacement + max_displacement) * (1.0 + TOLERANCE))
            .collect();
        Self {
            is_first: false,
            transformed_centroids,
            margin_decrements,
        }
    }
}

/// For each point of a block, its nearest centroid and its two smallest reduced distances.
struct NearestCentroids {
    labels: [u64; BLOCK_SIZE],
    nearest: BlockVector,
    second_nearest: BlockVector,
}

/// The loop is branch-free so that it is vectorized. A tie goes to the earlier centroid.
#[inline(always)]
fn find_nearest_centroids(
    points: &Points<'_>,
    block: &[BlockVector],
    centroids: &[f64],
) -> NearestCentroids {
    let mut labels = [0_u64; BLOCK_SIZE];
    let mut nearest = [f64::INFINITY; BLOCK_SIZE];
    let mut second_nearest = [f64::INFINITY; BLOCK_SIZE];
    for (label, centroid) in (0..).zip(centroids.chunks_exact(points.dimensions)) {
        let distances = points.metric.compute_reduced_distances(block, centroid);
        for lane in 0..BLOCK_SIZE {
            let distance = distances[lane];
            let best = nearest[lane];
            let second = second_nearest[lane];
            let lower = if distance < best { distance } else { best };
            let higher = if distance > best { distance } else { best };
            let mask = u64::from(distance < best).wrapping_neg();
            labels[lane] = (label & mask) | (labels[lane] & !mask);
            nearest[lane] = lower;
            second_nearest[lane] = if higher < second { higher } else { second };
        }
    }
    NearestCentroids {
        labels,
        nearest,
        second_nearest,
    }
}

/// Updates the `labels` and `margins` of the points from index `start`, and returns their sums.
#[inline(always)]
fn assign_chunk(
    points: &Points<'_>,
    iteration: &Iteration,
    start: usize,
    labels: &mut [u32],
    margins: &mut [f64],
) -> ClusterSums {
    if iteration.is_first {
        // A zeroed page that is read before it is written causes two page faults.
        labels.fill(std::hint::black_box(0));
        margins.fill(std::hint::black_box(0.0));
    }
    // Select the rows whose margin is exhausted, without branches.
    let mut stale_rows = vec![0_u32; labels.len() + 1];
    let mut stale_count = 0;
    for (row, (margin, &label)) in margins.iter_mut().zip(&*labels).enumerate() {
        *margin -= iteration.margin_decrements[label as usize];
        stale_rows[stale_count] = row as u32;
        stale_count += usize::from(*margin <= 0.0);
    }

    let mut block = points.create_block();
    let mut has_changed = false;
    for rows in stale_rows[..stale_count].chunks(BLOCK_SIZE) {
        points.gather_block(rows.iter().map(|&row| start + row as usize), &mut block);
        let found = find_nearest_centroids(points, &block, &iteration.transformed_centroids);
        for (lane, &row) in rows.iter().enumerate() {
            let row = row as usize;
            let label = found.labels[lane] as u32;
            has_changed |= labels[row] != label;
            labels[row] = label;
            // The rounding error of an angle is multiplied by the radius.
            let angular_error = if points.metric == Metric::Karlsruhe {
                block[0][lane] * TOLERANCE
            } else {
                0.0
            };
            margins[row] = points.metric.to_distance(found.second_nearest[lane])
                * (1.0 - TOLERANCE)
                - points.metric.to_distance(found.nearest[lane])
                - angular_error;
        }
    }

    let dimensions = points.dimensions;
    let mut coordinates = vec![0.0; iteration.transformed_centroids.len()];
    let mut weights = vec![0; iteration.margin_decrements.len()];
    let chunk_points = points.coordinates[start * dimensions..].chunks_exact(dimensions);
    for (point, &label) in chunk_points.zip(&*labels) {
        weights[label as usize] += 1;
        let sums = &mut coordinates[label as usize * dimensions..][..dimensions];
        for (sum, coordinate) in sums.iter_mut().zip(point) {
            *sum += coordinate;
        }
    }
    ClusterSums {
        coordinates,
        weights,
        has_changed,
    }
}

/// Inlines [`assign_chunk`] a second time with a constant metric and dimension count, for the
/// common case.
#[inline(always)]
fn assign_chunk_specialized(
    points: &Points<'_>,
    iteration: &Iteration,
    start: usize,
    labels: &mut [u32],
    margins: &mut [f64],
) -> ClusterSums {
    match (points.metric, points.dimensions) {
        (Metric::Euclidean, 2) => {
            let planar_points = Points {
                metric: Metric::Euclidean,
                dimensions: 2,
                ..*points
            };
            assign_chunk(&planar_points, iteration, start, labels, margins)
        }
        _ => assign_chunk(points, iteration, start, labels, margins),
    }
}

/// Runs [`assign_chunk_specialized`] with the widest SIMD instructions that the CPU supports.
fn assign_chunk_simd(
    points: &Points<'_>,
    iteration: &Iteration,
    start: usize,
    labels: &mut [u32],
    margins: &mut [f64],
) -> ClusterSums {
    macro_rules! dispatch_if_supported {
        ($feature:tt) => {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!($feature) {
                #[target_feature(enable = $feature)]
                fn assign_with_feature(
                    points: &Points<'_>,
                    iteration: &Iteration,
                    start: usize,
                    labels: &mut [u32],
                    margins: &mut [f64],
                ) -> ClusterSums {
                    assign_chunk_specialized(points, iteration, start, labels, margins)
                }
                #[allow(unsafe_code)]
                // SAFETY: the function's body is safe code, and the CPU has its target feature.
                return unsafe { assign_with_feature(points, iteration, start, labels, margins) };
            }
        };
    }
    dispatch_if_supported!("avx512f");
    dispatch_if_supported!("avx2");
    assign_chunk_specialized(points, iteration, start, labels, margins)
}

/// Runs the assignment step on all chunks in parallel, and adds their sums in chunk order.
fn run_iteration(
    points: &Points<'_>,
    iteration: &Iteration,
    labels: &mut [u32],
    margins: &mut [f64],
    workers: &Workers,
) -> ClusterSums {
    let chunks = labels
        .chunks_mut(CHUNK_SIZE)
        .zip(margins.chunks_mut(CHUNK_SIZE))
        .enumerate()
        .collect();
    let chunk_sums = workers.map(chunks, |(chunk, (labels, margins))| {
        assign_chunk_simd(points, iteration, chunk * CHUNK_SIZE, labels, margins)
    });
    let mut total = ClusterSums::default();
    for sums in chunk_sums {
        total.add_sums(sums);
    }
    total
}

/// Assigns each of `points` to the nearest of `centroids`, without moving the centroids.
pub fn assign_points(points: &Points<'_>, centroids: &[f64], workers: &Workers) -> Assignment {
    let mut labels = vec![0; points.len()];
    let mut margins = vec![0.0; points.len()];
    let iteration = Iteration::create_first(points, centroids);
    let sums = run_iteration(points, &iteration, &mut labels, &mut margins, workers);
    Assignment { sums, labels }
}

/// Iterates from the initial `centroids` until no point changes its cluster, or for
/// `max_iterations`.
pub fn find_clusters(
    points: &Points<'_>,
    mut centroids: Vec<f64>,
    max_iterations: u32,
    workers: &Workers,
) -> Clusters {
    let mut labels = vec![0; points.len()];
    let mut margins = vec![0.0; points.len()];
    let mut weights = Vec::new();
    let mut iteration = Iteration::create_first(points, &centroids);
    for _ in 0..max_iterations {
        let sums = run_iteration(points, &iteration, &mut labels, &mut margins, workers);
        sums.update_centroids(&mut centroids, points.dimensions);
        weights = sums.weights;
        if !iteration.is_first && !sums.has_changed {
            break;
        }
        iteration = iteration.create_next(points, &centroids);
    }
    Clusters {
        centroids,
        weights,
        labels,
    }
}
