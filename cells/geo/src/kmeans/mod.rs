//! The `kmeans` cell.
//!
//! | Module | Purpose |
//! |---|---|
//! | [`metric`], [`points`] | Vectorized distances over a flat array of coordinates |
//! | [`seeding`] | The initial centroids |
//! | [`lloyd`] | Lloyd's algorithm |
//! | [`model`] | Conversion from records to points, and from clusters to result rows |
//! | [`distributed`] | The same algorithm over records that are partitioned among several runs |

mod distributed;
mod lloyd;
mod metric;
mod model;
mod points;
mod seeding;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_aggregate::Release;
use weir_core::{
    BuildContext, BuiltCell, CellKind, ConfigError, Field, Message, Records, RejectReason,
    ResultStream, RowErrors, Type, Workers,
};

use self::distributed::DistributedKMeans;
pub use self::metric::Metric;
use self::model::KMeans;
use self::points::Points;
use self::seeding::Init;
use crate::buffered::{Analysis, BufferedCellConfig, DistributedAnalysis};
use crate::position::{default_position, resolve_position};

const MAX_CLUSTERS: usize = 100_000;
/// Sums of the squares of larger coordinates could overflow.
const MAX_COORDINATE: f64 = 1e100;

/// Partitions the records into `k` clusters. Emits one row per cluster, with the mean position of
/// its members and the member count as `weight`.
///
/// A record that is equidistant from two centroids joins the earlier cluster. A cluster that loses
/// all members keeps its centroid and has weight 0. With fewer than `k` distinct positions, there
/// can be fewer than `k` rows. Positions and ids are buffered until a reset.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KMeansSettings {
    /// The coordinate fields, one for each dimension. Any number of dimensions is supported.
    #[serde(default = "default_position")]
    position: Vec<String>,
    /// The number of clusters, at most 100,000.
    #[serde(default = "default_k")]
    k: usize,
    /// The maximum number of iterations. The algorithm stops earlier if no record changes its
    /// cluster.
    #[serde(default = "default_iterations")]
    iterations: u32,
    /// The distance metric. It is applied to the raw coordinates, without projection or scaling.
    #[serde(default)]
    metric: Metric,
    /// How the initial centroids are chosen.
    #[serde(default)]
    init: Init,
    /// The random seed. The same seed and the same records produce the same clusters.
    #[serde(default)]
    seed: u64,
    /// A field that identifies a record. If set, each result row lists the ids of the cluster's
    /// members in the `json` column `sources`.
    id: Option<String>,
    /// Emits a final release when all input has ended.
    #[serde(default)]
    release_on_end_data: bool,
}

fn default_k() -> usize {
    10
}

fn default_iterations() -> u32 {
    50
}

impl KMeansSettings {
    fn report_invalid_settings(&self, context: &mut BuildContext<'_>) {
        let mut report_error =
            |key: &str, message: &str| context.report_error(&[key], ConfigError::new(message));
        if !(1..=MAX_CLUSTERS).contains(&self.k) {
            report_error("k", "`k` must be from 1 to 100,000");
        }
        if self.iterations == 0 {
            report_error("iterations", "`iterations` must be at least 1");
        }
        if self.metric == Metric::Karlsruhe && self.position.len() != 2 {
            report_error("metric", "`karlsruhe` needs a position of two fields");
        }
        if self
            .position
            .iter()
            .any(|name| name == "weight" || name == "sources")
        {
            report_error(
                "position",
                "`weight` and `sources` are result columns; rename the field in a `map` first",
            );
        }
    }
}

impl CellKind for KMeansSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        self.report_invalid_settings(context);
        let id_column = match &self.id {
            Some(name) => context.ok_or_report(&["id"], context.input.find(name)),
            None => None,
        };
        let position_columns = resolve_position(context, &self.position)?;
        let mut output_fields = Vec::new();
        for name in &self.position {
            output_fields.push(Field::new(name, Type::Float));
        }
        output_fields.push(Field::new("weight", Type::Int));
        if self.id.is_some() {
            output_fields.push(Field::new("sources", Type::Json));
        }
        let kmeans = KMeans {
            coordinate_names: self.position.clone(),
            cluster_count: self.k,
            max_iterations: self.iterations,
            metric: self.metric,
            init: self.init,
            random_seed: self.seed,
            id_type: id_column.map(|column| context.input[column].ty),
        };
        let config = BufferedCellConfig {
            buffered_columns: position_columns.iter().copied().chain(id_column).collect(),
            required_columns: position_columns,
            analysis: Arc::new(kmeans),
            output_fields: output_fields.into_iter().collect(),
            release_on_end_data: self.release_on_end_data,
        };
        Some(config.build_cell(context))
    }
}

impl Analysis for KMeans {
    fn validate_records(&self, records: &Records, errors: &mut RowErrors) {
        for (column, name) in records.column_views().iter().zip(&self.coordinate_names) {
            for row in 0..records.row_count {
                if column.get(row).to_float().abs() > MAX_COORDINATE {
                    let message = format!("the absolute value of `{name}` exceeds 1e100");
                    errors.push(row, RejectReason::Limit, message);
                }
            }
        }
    }

    fn stream_results(self: Arc<Self>, batches: Vec<Records>, release: Release) -> ResultStream {
        let mut pending_batches = Some(batches);
        Box::new(move |workers| {
            let Some(batches) = pending_batches.take() else {
                return Ok(Vec::new());
            };
            let results = self.cluster_records(&batches, &release, workers);
            Ok(vec![Message::Records(results)])
        })
    }

    fn create_distributed(self: Arc<Self>) -> Option<Box<dyn DistributedAnalysis>> {
        Some(Box::new(DistributedKMeans::new(self)))
    }
}

/// Returns the index of the nearest of `centroids` for each of `points`. Both slices have
/// `dimensions` consecutive coordinates for each point.
pub fn nearest(points: &[f64], centroids: &[f64], dimensions: usize, metric: Metric) -> Vec<u32> {
    let points = Points {
        dimensions,
        coordinates: points,
        metric,
    };
    lloyd::assign_points(&points, centroids, &Workers::new(1)).labels
}
