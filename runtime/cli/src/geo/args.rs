//! The flags of `weir geo`, which are compatible with Aggr's.

use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};
use weir_geo::Metric;

use crate::spec_args::Assignment;

/// The field that a measurement has in addition to its position.
#[derive(Clone, Copy, PartialEq)]
pub enum MeasurementClass {
    Plain,
    Timed,
    Weighted,
}

/// Also accepts Aggr's qualified Java class names, such as `a.b.TimedGeoMeasurement`.
fn parse_class(text: &str) -> Result<MeasurementClass, &'static str> {
    let simple_name = text.rsplit('.').next().unwrap_or(text).to_lowercase();
    match simple_name.trim_end_matches("geomeasurement") {
        "" | "plain" if !text.is_empty() => Ok(MeasurementClass::Plain),
        "timed" => Ok(MeasurementClass::Timed),
        "weighted" => Ok(MeasurementClass::Weighted),
        _ => Err("the classes are plain, timed and weighted"),
    }
}

#[derive(Clone)]
pub struct NamedMetric {
    /// The value of the spec key `metric`.
    pub name: String,
    pub metric: Metric,
}

fn parse_metric(text: &str) -> Result<NamedMetric, serde_json::Error> {
    let name = text.to_lowercase();
    let metric = serde_json::from_value(name.as_str().into())?;
    Ok(NamedMetric { name, metric })
}

#[derive(Args)]
pub struct CommonArgs {
    /// The measurements: a file, or the URL of a SPARQL endpoint
    #[arg(short, long, global = true, value_name = "FILE|URL")]
    pub input: Option<String>,
    /// A directory for one CSV file per aggregation [default: rows go to standard output]
    #[arg(short, long, global = true, value_name = "DIR")]
    pub output: Option<String>,
    /// The SPARQL endpoint that receives the descriptions of the aggregations
    #[arg(long, global = true, value_name = "URL")]
    pub service: Option<String>,
    /// The dataset in that endpoint to which the aggregations belong
    #[arg(long, global = true, value_name = "ID")]
    pub dataset_id: Option<String>,
    /// plain, timed or weighted, or Aggr's class name [default: timed; plain for kmeans; weighted
    /// for average and diff]
    #[arg(long, global = true, value_name = "CLASS", value_parser = parse_class)]
    pub input_class: Option<MeasurementClass>,
    /// The class of the results [default: all fields that the command produces]
    #[arg(long, global = true, value_name = "CLASS", value_parser = parse_class)]
    pub output_class: Option<MeasurementClass>,
    /// If false, the measurements are written to the service
    #[arg(long, global = true, value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true")]
    pub write_data_csv: bool,
    /// Link each result to its input measurements, in the service
    #[arg(long, global = true, value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true")]
    pub write_provenance: bool,
    /// Set id_key, latitude_key, longitude_key or time_key to a column, query to a SELECT,
    /// aggregation to an id to read, or the decimal, thousands or encoding of the files
    #[arg(short = 'D', global = true, value_name = "KEY=VALUE")]
    pub definitions: Vec<Assignment>,
    /// Plot the points, with their grid cells or clusters
    #[arg(long, global = true, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
}

impl CommonArgs {
    /// Returns the last value that `-D` assigns to `key`.
    pub fn get_definition(&self, key: &str) -> Option<&str> {
        let definition = self
            .definitions
            .iter()
            .rfind(|definition| definition.name == key)?;
        Some(&definition.value)
    }
}

#[derive(Args)]
pub struct OtherInputs {
    /// The other files, separated by commas
    #[arg(
        short = 's',
        long = "others",
        required = true,
        value_name = "FILES",
        value_delimiter = ','
    )]
    pub paths: Vec<String>,
    /// The column that holds the weight
    #[arg(short, long, default_value = "weight")]
    pub key: String,
}

#[derive(Subcommand)]
pub enum Operation {
    /// Snap each measurement to a grid
    #[command(after_help = "Example:\n  weir geo grid -i quakes.csv -g 5 --plot grid.svg")]
    Grid {
        /// The distance between grid lines
        #[arg(short, long, default_value_t = 0.0005)]
        grid_size: f64,
        /// How a coordinate is rounded to a grid line
        #[arg(long, default_value = "floor", value_parser = ["floor", "nearest"])]
        rounding: String,
    },
    /// Assign each measurement to one time slot at each level of detail
    #[command(after_help = "Example:\n  weir geo time -i quakes.csv -d 4 -o slots")]
    Time {
        /// The maximum number of slots in a level
        #[arg(short = 'd', long, default_value_t = 8)]
        max_detail: u32,
    },
    /// Cluster the measurements with k-means
    #[command(after_help = "Example:\n  weir geo kmeans -i quakes.csv -k 5 --plot clusters.svg")]
    Kmeans {
        /// The number of clusters
        #[arg(short = 'k', long, default_value_t = 10)]
        num_centroids: u32,
        /// The maximum number of iterations
        #[arg(short = 'n', long, default_value_t = 50)]
        iterations: u32,
        /// euclidean, manhattan, chebyshev, canberra or karlsruhe
        #[arg(short, long, default_value = "euclidean", value_parser = parse_metric)]
        metric: NamedMetric,
        /// How the initial centroids are chosen
        #[arg(long, default_value = "kmeans++", value_parser = ["kmeans++", "first"])]
        init: String,
        /// The random seed; the same seed gives the same clusters
        #[arg(long, default_value_t = 0)]
        seed: u32,
    },
    /// Merge the measurements that have the same position and, if timed, the same time
    #[command(after_help = "Example:\n  weir geo combination -i counts.csv --input-class weighted")]
    Combination,
    /// Sum the weights of all files at each position, and divide the sum
    #[command(after_help = "Example:\n  weir geo average -i monday.csv \
                            -s tuesday.csv,wednesday.csv -n 3")]
    Average {
        #[command(flatten)]
        others: OtherInputs,
        /// The divisor: usually the number of files
        #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..))]
        amount: u32,
    },
    /// Subtract from each measurement the weight that the other files have at its position
    #[command(after_help = "Example:\n  weir geo diff -i today.csv -s yesterday.csv")]
    Diff(OtherInputs),
}

impl Operation {
    pub fn get_other_inputs(&self) -> Option<&OtherInputs> {
        match self {
            Self::Average { others, .. } | Self::Diff(others) => Some(others),
            _ => None,
        }
    }

    /// Returns the optional fields that the operation reads, given `--input-class`.
    pub fn get_input_fields(&self, class: Option<MeasurementClass>) -> OptionalFields {
        let is_timed = class == Some(MeasurementClass::Timed);
        let is_weighted = class == Some(MeasurementClass::Weighted);
        match self {
            Self::Kmeans { .. } => OptionalFields {
                has_timestamp: false,
                has_weight: false,
            },
            Self::Time { .. } => OptionalFields {
                has_timestamp: true,
                has_weight: is_weighted,
            },
            Self::Average { .. } | Self::Diff(_) => OptionalFields {
                has_timestamp: is_timed,
                has_weight: true,
            },
            Self::Grid { .. } | Self::Combination => OptionalFields {
                has_timestamp: is_timed || class.is_none(),
                has_weight: is_weighted,
            },
        }
    }
}

/// The fields that measurements have in addition to `id`, `latitude` and `longitude`.
#[derive(Clone, Copy)]
pub struct OptionalFields {
    pub has_timestamp: bool,
    pub has_weight: bool,
}

/// Returns whether the value of `--input` or `--others` is a SPARQL endpoint and not a file.
pub fn is_endpoint(input: &str) -> bool {
    input.starts_with("http://") || input.starts_with("https://")
}
