//! A set of points in a flat array.

use super::metric::{BLOCK_SIZE, BlockVector, Metric};

/// The number of points in one parallel task. It is fixed, so that floating-point sums do not
/// depend on the batch sizes or the worker count.
pub const CHUNK_SIZE: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct Points<'a> {
    pub dimensions: usize,
    /// `dimensions` consecutive coordinates for each point.
    pub coordinates: &'a [f64],
    pub metric: Metric,
}

impl Points<'_> {
    pub fn len(&self) -> usize {
        self.coordinates.len() / self.dimensions
    }

    #[inline(always)]
    pub fn get_point(&self, index: usize) -> &[f64] {
        &self.coordinates[index * self.dimensions..][..self.dimensions]
    }

    /// Returns a copy of `centroids` with [`Metric::transform_point`] applied to each.
    pub fn transform_centroids(&self, centroids: &[f64]) -> Vec<f64> {
        let mut transformed = centroids.to_vec();
        for centroid in transformed.chunks_mut(self.dimensions) {
            self.metric.transform_point(centroid);
        }
        transformed
    }

    /// Allocates a block for [`Self::gather_block`].
    #[inline(always)]
    pub fn create_block(&self) -> Vec<BlockVector> {
        vec![[0.0; BLOCK_SIZE]; self.dimensions]
    }

    /// Fills `block` with the transformed points at `indices`, at most [`BLOCK_SIZE`] of them.
    #[inline(always)]
    pub fn gather_block(&self, indices: impl Iterator<Item = usize>, block: &mut [BlockVector]) {
        for (lane, index) in indices.enumerate() {
            for (vector, &coordinate) in block.iter_mut().zip(self.get_point(index)) {
                vector[lane] = coordinate;
            }
            if let (Metric::Karlsruhe, [first, second]) = (self.metric, &mut *block) {
                let mut point = [first[lane], second[lane]];
                self.metric.transform_point(&mut point);
                [first[lane], second[lane]] = point;
            }
        }
    }
}
