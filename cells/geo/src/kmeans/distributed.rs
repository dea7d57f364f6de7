//! k-means over records that are partitioned among several runs.
//!
//! In each round, every run computes a [`Partial`] for the same [`RoundParameters`], and the merged
//! partials determine the next parameters. The seeds and the iterations are the same as those of a
//! single run over all records.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_aggregate::Release;
use weir_core::{CellError, IterationPlan, IterativeCell, Records, Workers, state};
use xxhash_rust::xxh3::Xxh3;

use super::lloyd::{ClusterSums, assign_points};
use super::model::{KMeans, MemberLists};
use super::points::Points;
use super::seeding::{
    Init, generate_uniform, select_weighted, take_first_seeds, update_sampling_weights,
};
use crate::buffered::DistributedAnalysis;

/// The input that all runs of one round share.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct RoundParameters {
    /// During seeding, the seeds that have been chosen so far.
    centroids: Vec<f64>,
    step: Step,
}

/// What each run computes in a round.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Step {
    /// The total sampling weight of its points. With [`Init::First`], its first points instead.
    #[default]
    WeighPartitions,
    /// If its points have the digest `partition_digest`, the point at the cumulative sampling
    /// weight `offset`.
    SampleSeed { partition_digest: u64, offset: f64 },
    /// Its cluster sums, after `update_count` updates of the centroids.
    SumClusters { update_count: u32 },
    /// The same sums as in the last [`Step::SumClusters`], and the members of each cluster.
    ListMembers,
}

const FIRST_LLOYD_STEP: Step = Step::SumClusters { update_count: 0 };

/// The total sampling weight of the points of one run.
#[derive(Clone, Serialize, Deserialize)]
struct PartitionWeight {
    digest: u64,
    weight: f64,
}

/// The result of one or more runs in one round. Only the fields of the round's [`Step`] are set.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Partial {
    partition_weights: Vec<PartitionWeight>,
    seed_candidates: Vec<f64>,
    sums: ClusterSums,
    member_lists: MemberLists,
}

impl Partial {
    fn append_partial(&mut self, other: Self) {
        self.partition_weights.extend(other.partition_weights);
        self.seed_candidates.extend(other.seed_candidates);
        self.sums.add_sums(other.sums);
        self.member_lists
            .resize(other.member_lists.len(), Vec::new());
        for (members, other_members) in self.member_lists.iter_mut().zip(other.member_lists) {
            if !members.is_empty() && !other_members.is_empty() {
                members.push(b',');
            }
            members.extend(other_members);
        }
    }
}

/// Hashes `points`. The digest identifies a run independently of the order of the runs.
fn compute_digest(points: &Points<'_>) -> u64 {
    let mut hasher = Xxh3::new();
    for coordinate in points.coordinates {
        hasher.update(&coordinate.to_le_bytes());
    }
    hasher.digest()
}

pub struct DistributedKMeans {
    kmeans: Arc<KMeans>,
    parameters: RoundParameters,
    /// The combination of the partials that have been merged in this round.
    merged: Option<Partial>,
}

impl DistributedKMeans {
    pub fn new(kmeans: Arc<KMeans>) -> Self {
        Self {
            kmeans,
            parameters: RoundParameters::default(),
            merged: None,
        }
    }

    /// Returns the k-means++ weight of each of `points`. The first seed is sampled uniformly.
    fn compute_sampling_weights(&self, points: &Points<'_>, workers: &Workers) -> Vec<f64> {
        let seeds = &self.parameters.centroids;
        let initial_weight = if seeds.is_empty() { 1.0 } else { f64::INFINITY };
        let mut weights = vec![initial_weight; points.len()];
        for seed in seeds.chunks(points.dimensions) {
            update_sampling_weights(points, seed, &mut weights, workers);
        }
        weights
    }

    /// Runs the current step on the local `batches`.
    fn run_step(&self, batches: &[Records], workers: &Workers) -> Partial {
        let kmeans = &self.kmeans;
        let coordinates = kmeans.collect_coordinates(batches, workers);
        let points = kmeans.view_points(&coordinates);
        let mut partial = Partial::default();
        match self.parameters.step {
            Step::WeighPartitions if kmeans.init == Init::First => {
                partial.seed_candidates = take_first_seeds(&points, kmeans.cluster_count);
            }
            Step::WeighPartitions => partial.partition_weights.push(PartitionWeight {
                digest: compute_digest(&points),
                weight: self.compute_sampling_weights(&points, workers).iter().sum(),
            }),
            Step::SampleSeed {
                partition_digest,
                mut offset,
            } => {
                if partition_digest == compute_digest(&points) {
                    let weights = self.compute_sampling_weights(&points, workers);
                    if let Some(index) = select_weighted(&weights, &mut offset) {
                        partial.seed_candidates.extend(points.get_point(index));
                    }
                }
            }
            Step::SumClusters { .. } => {
                partial.sums = assign_points(&points, &self.parameters.centroids, workers).sums;
            }
            Step::ListMembers => {
                let assignment = assign_points(&points, &self.parameters.centroids, workers);
                let cluster_count = assignment.sums.weights.len();
                partial.member_lists =
                    kmeans.list_members(batches, &assignment.labels, cluster_count);
                partial.sums = assignment.sums;
            }
        }
        partial
    }

    fn compute_updated_centroids(&self, merged: &Partial) -> Vec<f64> {
        let mut centroids = self.parameters.centroids.clone();
        merged
            .sums
            .update_centroids(&mut centroids, self.kmeans.dimension_count());
        centroids
    }

    /// Selects the run from which the next seed is sampled. Ends seeding if all weights are 0.
    fn select_seed_partition(&self, partitions: &[PartitionWeight]) -> Step {
        let seed_index = self.parameters.centroids.len() / self.kmeans.dimension_count();
        let weights: Vec<_> = partitions
            .iter()
            .map(|partition| partition.weight)
            .collect();
        let total_weight: f64 = weights.iter().sum();
        let mut offset = generate_uniform(self.kmeans.random_seed, seed_index) * total_weight;
        match select_weighted(&weights, &mut offset) {
            Some(index) => Step::SampleSeed {
                partition_digest: partitions[index].digest,
                offset,
            },
            None => FIRST_LLOYD_STEP,
        }
    }

    /// Returns the parameters of the next round, or `None` if `merged` is the final result.
    fn plan_next_round(&self, merged: &Partial) -> Result<Option<RoundParameters>, CellError> {
        let kmeans = &self.kmeans;
        let dimensions = kmeans.dimension_count();
        let coordinate_count = kmeans.cluster_count * dimensions;
        let mut centroids = self.parameters.centroids.clone();
        let step = match self.parameters.step {
            Step::WeighPartitions if kmeans.init == Init::First => {
                centroids.extend(merged.seed_candidates.iter().take(coordinate_count));
                FIRST_LLOYD_STEP
            }
            Step::WeighPartitions => self.select_seed_partition(&merged.partition_weights),
            Step::SampleSeed { .. } => {
                let Some(seed) = merged.seed_candidates.get(..dimensions) else {
                    let message = "the input has changed since the previous round";
                    return Err(CellError::Data(message.into()));
                };
                centroids.extend(seed);
                if centroids.len() < coordinate_count {
                    Step::WeighPartitions
                } else {
                    FIRST_LLOYD_STEP
                }
            }
            Step::SumClusters { update_count } => {
                let updated_centroids = self.compute_updated_centroids(merged);
                let update_count = update_count + 1;
                if updated_centroids != centroids && update_count < kmeans.max_iterations {
                    centroids = updated_centroids;
                    Step::SumClusters { update_count }
                } else if kmeans.id_type.is_some() {
                    Step::ListMembers
                } else {
                    return Ok(None);
                }
            }
            Step::ListMembers => return Ok(None),
        };
        Ok(Some(RoundParameters { centroids, step }))
    }
}

impl IterativeCell for DistributedKMeans {
    fn begin_iteration(&mut self, parameters: &[u8]) -> Result<(), CellError> {
        self.parameters = state::decode(parameters)?;
        Ok(())
    }

    fn plan_next_iteration(&self) -> Result<IterationPlan, CellError> {
        let next_parameters = match &self.merged {
            Some(merged) => self.plan_next_round(merged)?,
            None => None,
        };
        Ok(IterationPlan {
            parameters: state::encode(next_parameters.as_ref().unwrap_or(&self.parameters))?,
            has_converged: next_parameters.is_none(),
        })
    }
}

impl DistributedAnalysis for DistributedKMeans {
    fn compute_partial(
        &self,
        batches: &[Records],
        workers: &Workers,
    ) -> Result<Vec<u8>, CellError> {
        match &self.merged {
            Some(merged) => state::encode(&(&self.parameters, merged)),
            None if batches.is_empty() => Ok(Vec::new()),
            None => state::encode(&(&self.parameters, self.run_step(batches, workers))),
        }
    }

    fn merge_partial(&mut self, partial: &[u8]) -> Result<(), CellError> {
        let (parameters, partial): (RoundParameters, Partial) = state::decode(partial)?;
        if parameters != self.parameters {
            let message = "the partial is from another round; give both phases the same `--round`";
            return Err(CellError::Data(message.into()));
        }
        self.merged.get_or_insert_default().append_partial(partial);
        Ok(())
    }

    fn build_results(&self, release: &Release) -> Option<Records> {
        let merged = self.merged.as_ref()?;
        let centroids = self.compute_updated_centroids(merged);
        Some(self.kmeans.build_rows(
            &centroids,
            &merged.sums.weights,
            &merged.member_lists,
            release,
        ))
    }
}
