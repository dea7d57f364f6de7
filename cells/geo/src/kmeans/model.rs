//! Converts buffered records to points, and clusters to result rows.

use weir_aggregate::Release;
use weir_core::text::write_json;
use weir_core::{Column, ColumnBuilder, Records, Type, Value, Workers};

use super::lloyd::find_clusters;
use super::metric::Metric;
use super::points::Points;
use super::seeding::{Init, sample_seeds, take_first_seeds};

/// The parameters of a `kmeans` cell. Its batches have the coordinate columns, then the id column.
pub struct KMeans {
    pub coordinate_names: Vec<String>,
    pub cluster_count: usize,
    pub max_iterations: u32,
    pub metric: Metric,
    pub init: Init,
    pub random_seed: u64,
    /// The type of the id column, if the `id` setting names one.
    pub id_type: Option<Type>,
}

/// For each cluster, the ids of its members as comma-separated JSON values.
pub type MemberLists = Vec<Vec<u8>>;

impl KMeans {
    pub fn dimension_count(&self) -> usize {
        self.coordinate_names.len()
    }

    /// Returns the coordinates of all records of `batches`, in row-major order.
    pub fn collect_coordinates(&self, batches: &[Records], workers: &Workers) -> Vec<f64> {
        let dimensions = self.dimension_count();
        let row_count: usize = batches.iter().map(|batch| batch.row_count).sum();
        let mut coordinates = vec![0.0; row_count * dimensions];
        let mut remaining = &mut coordinates[..];
        let mut tasks = Vec::with_capacity(batches.len());
        for batch in batches {
            let (destination, tail) = remaining.split_at_mut(batch.row_count * dimensions);
            tasks.push((batch, destination));
            remaining = tail;
        }
        workers.map(tasks, |(batch, destination)| {
            for (dimension, column) in batch.column_views()[..dimensions].iter().enumerate() {
                for (row, point) in destination.chunks_exact_mut(dimensions).enumerate() {
                    point[dimension] = column.get(row).to_float();
                }
            }
        });
        coordinates
    }

    pub fn view_points<'a>(&self, coordinates: &'a [f64]) -> Points<'a> {
        Points {
            dimensions: self.dimension_count(),
            coordinates,
            metric: self.metric,
        }
    }

    /// Groups the non-null ids of `batches` by cluster. `labels` has the cluster of each record.
    /// The result is empty if there is no id column.
    pub fn list_members(
        &self,
        batches: &[Records],
        labels: &[u32],
        cluster_count: usize,
    ) -> MemberLists {
        let Some(id_type) = self.id_type else {
            return Vec::new();
        };
        let mut member_lists = vec![Vec::new(); cluster_count];
        let mut first_row = 0;
        for batch in batches {
            let ids = Column::new(&batch.columns[self.dimension_count()]);
            for (row, &label) in labels[first_row..][..batch.row_count].iter().enumerate() {
                let id = ids.get(row);
                if id.is_null() {
                    continue;
                }
                let members = &mut member_lists[label as usize];
                if !members.is_empty() {
                    members.push(b',');
                }
                write_json(members, id, id_type, None);
            }
            first_row += batch.row_count;
        }
        member_lists
    }

    /// Builds one result row for each cluster.
    pub fn build_rows(
        &self,
        centroids: &[f64],
        weights: &[u64],
        member_lists: &MemberLists,
        release: &Release,
    ) -> Records {
        let dimensions = self.dimension_count();
        let mut columns = Vec::new();
        for dimension in 0..dimensions {
            let values = centroids
                .chunks(dimensions)
                .map(|centroid| Value::Float(centroid[dimension]));
            columns.push(ColumnBuilder::collect(Type::Float, values));
        }
        let weight_values = weights.iter().map(|&weight| Value::Int(weight as i64));
        columns.push(ColumnBuilder::collect(Type::Int, weight_values));
        if self.id_type.is_some() {
            let json_arrays: Vec<_> = member_lists
                .iter()
                .map(|members| format!("[{}]", String::from_utf8_lossy(members)))
                .collect();
            let values = json_arrays.iter().map(|json| Value::Text(json));
            columns.push(ColumnBuilder::collect(Type::Json, values));
        }
        release.build_records(columns, weights.len())
    }

    /// Runs the whole algorithm on `batches`, and returns the result rows.
    pub fn cluster_records(
        &self,
        batches: &[Records],
        release: &Release,
        workers: &Workers,
    ) -> Records {
        let coordinates = self.collect_coordinates(batches, workers);
        let points = self.view_points(&coordinates);
        let seeds = match self.init {
            Init::First => take_first_seeds(&points, self.cluster_count),
            Init::KMeansPlusPlus => {
                sample_seeds(&points, self.cluster_count, self.random_seed, workers)
            }
        };
        let clusters = find_clusters(&points, seeds, self.max_iterations, workers);
        let member_lists = self.list_members(batches, &clusters.labels, clusters.weights.len());
        self.build_rows(
            &clusters.centroids,
            &clusters.weights,
            &member_lists,
            release,
        )
    }
}
