//! The `sparql_sink` cell.

mod measurement_file;
mod triples;
mod writer;

use indexmap::IndexMap;
use oxrdf::NamedNode;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{
    BuildContext, BuiltCell, CellKind, ConfigError, DynSink, Field, Fields, Role, Type,
};

use self::triples::{ClaimedRequest, TripleBuffer};
use self::writer::SparqlSink;
use super::endpoint::Endpoint;
use super::vocabulary;

/// The columns that a measurement file has before the values.
const GENERATED_COLUMNS: [&str; 2] = ["id", "source"];

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AggregationType {
    /// `cls:GridAggregation`.
    Grid,
    /// One `cls:TimeAggregation` for each slot of a `time_levels` cell, empty slots included.
    Time,
    /// `cls:KMeansAggregation`.
    KMeans,
    /// `cls:BasicAggregation`.
    #[serde(rename = "combination")]
    Basic,
    /// `cls:AverageAggregation`.
    Average,
    /// `cls:DiffAggregation`.
    Diff,
}

impl AggregationType {
    fn class_name(self) -> &'static str {
        match self {
            Self::Grid => "GridAggregation",
            Self::Time => "TimeAggregation",
            Self::KMeans => "KMeansAggregation",
            Self::Basic => "BasicAggregation",
            Self::Average => "AverageAggregation",
            Self::Diff => "DiffAggregation",
        }
    }
}

/// Writes records as the measurements of an aggregation, in the vocabulary of the Aggr project.
///
/// Each record gets a new id, and goes to the store, or to a CSV file named after its aggregation.
/// The aggregations and their dataset are described last, in one update, so every described
/// aggregation is complete. This sink works only under `weir run`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SparqlSinkSettings {
    /// The store's HTTP address. With none, only the files are written.
    endpoint: Option<String>,
    /// The id of the dataset.
    dataset: String,
    /// The type of aggregation.
    aggregation: AggregationType,
    /// More `own:` properties of the aggregation, such as `grid_size`.
    #[serde(default)]
    properties: IndexMap<String, serde_json::Value>,
    /// The directory for the CSV files. With none, measurements go to the store.
    output: Option<String>,
    /// The fields that name a record's parents, each with an id or a `json` list of ids.
    #[serde(default)]
    parents: Vec<String>,
    /// Also links parents to the aggregation, and measurements to their parents.
    #[serde(default)]
    provenance: bool,
    /// The graph to write to, if not `http://mu.semte.ch/application`.
    graph: Option<String>,
    /// Set by `weir geo master`: a request and the claim on it. The last update then completes that
    /// request.
    request: Option<[String; 2]>,
}

/// The input columns in which a `time_levels` cell describes a record's slot.
#[derive(Clone, Copy)]
struct SlotColumns {
    slot_count: usize,
    slot_index: usize,
    start: usize,
    end: usize,
}

impl SlotColumns {
    fn find(fields: &Fields) -> Option<Self> {
        let find_column = |name: &str, ty: Type| {
            let index = fields.index_of(name)?;
            (fields[index].ty == ty).then_some(index)
        };
        Some(Self {
            slot_count: find_column("slots", Type::Int)?,
            slot_index: find_column("slot", Type::Int)?,
            start: find_column("slot_start", Type::Timestamp)?,
            end: find_column("slot_end", Type::Timestamp)?,
        })
    }

    fn contains(self, column: usize) -> bool {
        [self.slot_count, self.slot_index, self.start, self.end].contains(&column)
    }
}

/// The purpose of each input column.
struct ColumnLayout {
    input_fields: Fields,
    /// Set for a time aggregation.
    slot_columns: Option<SlotColumns>,
    parent_columns: Vec<usize>,
    value_columns: Vec<usize>,
    /// The fields of a measurement file.
    file_fields: Fields,
}

fn parse_iri(key: &str, text: &str, context: &mut BuildContext<'_>) -> Option<NamedNode> {
    let iri = NamedNode::new(text)
        .map_err(|error| ConfigError::new(format!("the value is not an IRI: {error}")));
    context.ok_or_report(&[key], iri)
}

impl SparqlSinkSettings {
    fn build_layout(&self, context: &mut BuildContext<'_>) -> Option<ColumnLayout> {
        let input_fields = context.input.clone();
        let mut slot_columns = None;
        if self.aggregation == AggregationType::Time {
            let columns = SlotColumns::find(&input_fields).ok_or_else(|| {
                ConfigError::new("`time` needs the results of a `time_levels` cell")
            });
            slot_columns = Some(context.ok_or_report(&["aggregation"], columns)?);
        }
        let parent_columns = context.resolve_columns("parents", &self.parents)?;
        // With no store to describe the slots, the files keep the slot columns.
        let is_described = |column: usize| {
            self.endpoint.is_some() && slot_columns.is_some_and(|slot| slot.contains(column))
        };
        let value_columns: Vec<usize> = (0..input_fields.len())
            .filter(|&column| !is_described(column) && !parent_columns.contains(&column))
            .collect();
        let value_fields = input_fields.project(&value_columns);
        if let Some(name) = value_fields
            .names()
            .find(|name| GENERATED_COLUMNS.contains(name))
        {
            let error = ConfigError::new(format!("each measurement gets its own `{name}`"))
                .with_hint("list that field in `parents`, or rename it");
            context.report_error(&["parents"], error);
        }
        let mut file_fields =
            Vec::from(GENERATED_COLUMNS.map(|name| Field::new(name, Type::String)));
        file_fields.extend_from_slice(&value_fields);
        Some(ColumnLayout {
            input_fields,
            slot_columns,
            parent_columns,
            value_columns,
            file_fields: file_fields.into_iter().collect(),
        })
    }
}

impl CellKind for SparqlSinkSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if context.is_serving {
            let error = ConfigError::new("an aggregation is described when its input ends");
            context.report_error(&["type"], error.with_hint("use `weir run`"));
        }
        if self.endpoint.is_none() && self.output.is_none() {
            let error = ConfigError::new("the measurements would go nowhere");
            context.report_error(&[], error.with_hint("set `endpoint`, `output` or both"));
        }
        let endpoint = match &self.endpoint {
            Some(url) => context.ok_or_report(&["endpoint"], Endpoint::new(url)),
            None => None,
        };
        let mut request = None;
        if let Some([iri, claim]) = &self.request {
            request = parse_iri("request", iri, context).map(|iri| ClaimedRequest {
                iri,
                claim: claim.clone(),
            });
        }
        let graph_name = self.graph.as_deref().unwrap_or(vocabulary::GRAPH);
        let graph = parse_iri("graph", graph_name, context)?;
        let layout = self.build_layout(context)?;
        let base_directory = context.base_directory("output");
        let output_directory = self.output.as_ref().map(|path| base_directory.join(path));
        let triples = TripleBuffer::new(endpoint, graph);
        let sink = SparqlSink::new(self.clone(), layout, output_directory, triples, request);
        let role = Role::Sink(DynSink::new(sink));
        Some(BuiltCell::new(Fields::default(), role))
    }
}
