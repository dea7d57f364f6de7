//! Chooses the seeds, which are the initial centroids.

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::Workers;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::metric::BLOCK_SIZE;
use super::points::{CHUNK_SIZE, Points};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Init {
    /// Samples random records as centroids, favoring records far from the earlier centroids.
    #[default]
    #[serde(rename = "kmeans++")]
    KMeansPlusPlus,
    /// Uses the first `k` records as centroids.
    #[serde(rename = "first")]
    First,
}

/// Returns the first `seed_count` points, or all points if there are fewer.
pub fn take_first_seeds(points: &Points<'_>, seed_count: usize) -> Vec<f64> {
    points.coordinates[..seed_count.min(points.len()) * points.dimensions].to_vec()
}

/// Samples up to `seed_count` seeds with k-means++: the probability of a point is proportional to
/// its squared distance from the nearest earlier seed.
pub fn sample_seeds(
    points: &Points<'_>,
    seed_count: usize,
    random_seed: u64,
    workers: &Workers,
) -> Vec<f64> {
    let first_index = (generate_uniform(random_seed, 0) * points.len() as f64) as usize;
    let mut seeds = points.get_point(first_index).to_vec();
    let mut weights = vec![f64::INFINITY; points.len()];
    for seed_index in 1..seed_count {
        let previous_seed = &seeds[(seed_index - 1) * points.dimensions..];
        let chunk_totals = update_sampling_weights(points, previous_seed, &mut weights, workers);
        let total_weight: f64 = chunk_totals.iter().sum();
        let mut offset = generate_uniform(random_seed, seed_index) * total_weight;
        // If all weights are 0, every point coincides with a seed.
        let Some(chunk) = select_weighted(&chunk_totals, &mut offset) else {
            break;
        };
        let start = chunk * CHUNK_SIZE;
        let end = points.len().min(start + CHUNK_SIZE);
        let index = start + select_weighted(&weights[start..end], &mut offset).unwrap_or(0);
        seeds.extend(points.get_point(index));
    }
    seeds
}

/// Lowers each of `weights` to at most the squared distance from its point to `seed`. Returns the
/// total weight of each chunk.
pub fn update_sampling_weights(
    points: &Points<'_>,
    seed: &[f64],
    weights: &mut [f64],
    workers: &Workers,
) -> Vec<f64> {
    let seed = points.transform_centroids(seed);
    let chunks = weights.chunks_mut(CHUNK_SIZE).enumerate().collect();
    workers.map(chunks, |(chunk, chunk_weights)| {
        let mut block = points.create_block();
        for (block_index, block_weights) in chunk_weights.chunks_mut(BLOCK_SIZE).enumerate() {
            let start = chunk * CHUNK_SIZE + block_index * BLOCK_SIZE;
            points.gather_block(start..start + block_weights.len(), &mut block);
            let distances = points.metric.compute_reduced_distances(&block, &seed);
            for (weight, distance) in block_weights.iter_mut().zip(distances) {
                *weight = weight.min(points.metric.to_squared_distance(distance));
            }
        }
        chunk_weights.iter().sum::<f64>()
    })
}

/// Returns the pseudorandom number in `0.0..1.0` at `index` of the sequence for `random_seed`.
pub fn generate_uniform(random_seed: u64, index: usize) -> f64 {
    let hash = xxh3_64_with_seed(&(index as u64).to_le_bytes(), random_seed);
    (hash >> 11) as f64 / (1_u64 << 53) as f64
}

/// Returns the index at which the cumulative sum of `weights` exceeds `offset`, and subtracts the
/// preceding weights from `offset`. Returns `None` if all weights are 0.
pub fn select_weighted(weights: &[f64], offset: &mut f64) -> Option<usize> {
    for (index, &weight) in weights.iter().enumerate() {
        if *offset < weight {
            return Some(index);
        }
        *offset -= weight;
    }
    // Rounding error has put `offset` past the total.
    weights.iter().rposition(|&weight| weight > 0.0)
}
