//! `--plot`: samples the input and the results of a run, and writes them as SVG.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_connectors::Destination;
use weir_core::{BuiltCell, CellError, ConfigError, DynSink, Fields, Records, Role, Sink};
use weir_spec::Plan;

use super::args::Operation;
use super::svg::{Overlay, Point, Scene};
use crate::error::{CliError, CliResult};

/// The names of the placeholder sinks that receive the input points and the results.
pub const INPUT_SINK: &str = "points";
pub const RESULT_SINK: &str = "marks";
const MAX_SAMPLE_SIZE: usize = 20_000;

/// A systematic sample, which halves its rate whenever it exceeds `MAX_SAMPLE_SIZE`.
#[derive(Default)]
struct Sample {
    points: Vec<Point>,
    total_count: u64,
    /// One in `2^stride_log2` points is sampled.
    stride_log2: u32,
}

impl Sample {
    fn add_point(&mut self, point: Point) {
        if self.total_count.trailing_zeros() >= self.stride_log2 {
            self.points.push(point);
        }
        if self.points.len() > MAX_SAMPLE_SIZE {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.stride_log2 += 1;
        }
        self.total_count += 1;
    }
}

struct SamplingSink {
    sample: Arc<Mutex<Sample>>,
    latitude_index: usize,
    longitude_index: usize,
}

impl Sink for SamplingSink {
    type Batch = Records;

    fn write(&mut self, records: Records) -> Result<(), CellError> {
        let columns = records.column_views();
        let mut sample = self.sample.lock();
        for row in 0..records.row_count {
            sample.add_point(Point {
                latitude: columns[self.latitude_index].get(row).to_float(),
                longitude: columns[self.longitude_index].get(row).to_float(),
            });
        }
        Ok(())
    }
}

/// Replaces the cell `sink_name` with a sink that fills the returned sample.
fn attach_sampling_sink(plan: &mut Plan, sink_name: &str) -> Arc<Mutex<Sample>> {
    let sample = Arc::<Mutex<Sample>>::default();
    if let Some(node) = plan.nodes.iter_mut().find(|node| node.name == sink_name) {
        let sink = SamplingSink {
            sample: sample.clone(),
            latitude_index: node.input.index_of("latitude").unwrap_or(0),
            longitude_index: node.input.index_of("longitude").unwrap_or(0),
        };
        node.built = BuiltCell::new(Fields::default(), Role::Sink(DynSink::new(sink)));
    }
    sample
}

pub struct Plot {
    path: PathBuf,
    destination: Destination,
    input: Arc<Mutex<Sample>>,
    results: Arc<Mutex<Sample>>,
}

impl Plot {
    /// Replaces the placeholder sinks of `plan`, and opens a temporary file for `path`.
    pub fn attach(plan: &mut Plan, path: &Path) -> CliResult<Self> {
        if !path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("svg"))
        {
            return Err(ConfigError::new("the name of a plot must end in `.svg`").into());
        }
        Ok(Self {
            path: path.to_owned(),
            destination: Destination::open(Some(path))
                .map_err(|error| CliError::cannot_write(path, error.kind()))?,
            input: attach_sampling_sink(plan, INPUT_SINK),
            results: attach_sampling_sink(plan, RESULT_SINK),
        })
    }

    pub fn write_file(mut self, operation: &Operation) -> CliResult {
        let input = self.input.lock();
        let overlay = match operation {
            Operation::Grid {
                grid_size,
                rounding,
            } => Overlay::Grid {
                size: *grid_size,
                is_centered: rounding == "nearest",
            },
            Operation::Kmeans { metric, .. } => Overlay::Clusters(metric.metric),
            _ => Overlay::None,
        };
        let svg = Scene {
            input: &input.points,
            total_input_count: input.total_count,
            results: &self.results.lock().points,
            overlay,
        }
        .to_string();
        self.destination
            .write(svg.as_bytes())
            .and_then(|()| self.destination.sync())
            .and_then(|()| self.destination.commit())
            .map_err(|error| CliError::cannot_write(&self.path, error))
    }
}
