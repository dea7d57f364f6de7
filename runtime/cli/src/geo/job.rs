//! Builds the plan of an operation from its built-in spec, with the source and the sink replaced.

use serde_json::{Map, Value, json};
use weir_connectors::HintStyle;
use weir_core::{ConfigError, Registry};
use weir_engine::Report;
use weir_spec::{Mode, Plan, Spec};

use super::args::{CommonArgs, MeasurementClass, Operation, OptionalFields, is_endpoint};
use super::plot::{INPUT_SINK, RESULT_SINK};
use super::query::{build_measurement_query, check_aggregation_exists};
use crate::error::{CliError, CliResult};
use crate::spec_text::escape_parameters;

/// The keys that `-D` accepts.
const DEFINITION_KEYS: [&str; 10] = [
    "id_key",
    "source_key",
    "latitude_key",
    "longitude_key",
    "time_key",
    "query",
    "aggregation",
    "decimal",
    "thousands",
    "encoding",
];
const SINK_NAME: &str = "written";

pub struct GeoJob {
    pub common: CommonArgs,
    pub operation: Operation,
    /// Set if a master runs the job for a request in the store.
    pub claim: Option<Claim>,
}

/// A master's exclusive right to run one request.
pub struct Claim {
    pub request_iri: String,
    pub token: String,
}

/// The built-in spec of an operation.
struct Template {
    name: &'static str,
    spec_text: &'static str,
    params: Value,
    /// The properties that describe the aggregation in the triple store.
    properties: Value,
}

macro_rules! template {
    ($name:literal, params: $params:tt, properties: $properties:tt) => {
        Template {
            name: $name,
            spec_text: include_str!(concat!("../../../../specs/geo/", $name, ".toml")),
            params: json!($params),
            properties: json!($properties),
        }
    };
}

fn get_template(operation: &Operation) -> Template {
    let other_inputs = operation.get_other_inputs();
    let others = other_inputs.map(|others| escape_parameters(&others.paths.join(",")));
    let key = other_inputs.map(|others| escape_parameters(&others.key));
    match operation {
        Operation::Grid {
            grid_size,
            rounding,
        } => template!(
            "grid",
            params: { "size": grid_size, "rounding": rounding },
            properties: { "grid_size": grid_size }
        ),
        Operation::Time { max_detail } => {
            template!("time", params: { "max_detail": max_detail }, properties: {})
        }
        Operation::Kmeans {
            num_centroids,
            iterations,
            metric,
            init,
            seed,
        } => template!(
            "kmeans",
            params: {
                "k": num_centroids, "iterations": iterations, "metric": metric.name,
                "init": init, "seed": seed
            },
            properties: {
                "num_centroids": num_centroids, "iterations": iterations, "metric": metric.name
            }
        ),
        Operation::Combination => template!("combination", params: {}, properties: {}),
        Operation::Average { amount, .. } => template!(
            "average",
            params: { "amount": amount },
            properties: { "others": others, "key": key, "amount": amount }
        ),
        Operation::Diff(_) => {
            template!("diff", params: {}, properties: { "subtrahend": others, "key": key })
        }
    }
}

impl GeoJob {
    pub fn build_plan(&self, registry: &Registry) -> CliResult<Plan> {
        let file_name = format!("{}.toml", get_template(&self.operation).name);
        let spec = Spec::from_text(file_name, self.build_spec()?).mode(Mode::Run);
        let mut registry = registry.clone();
        registry.extensions_mut().insert(HintStyle::FixedFields {
            missing_field_hint: "see `--input-class`, `--key` and the keys of `-D`",
        });
        spec.load(&registry).map_err(|error| {
            // The user has not seen the generated spec, so its lines are omitted.
            let messages: Vec<_> = error
                .diagnostics
                .iter()
                .map(|diagnostic| diagnostic.error.to_string())
                .collect();
            ConfigError::new(messages.join("\n")).into()
        })
    }

    /// Returns the TOML text of the job's spec.
    pub fn build_spec(&self) -> CliResult<String> {
        for definition in &self.common.definitions {
            if !DEFINITION_KEYS.contains(&definition.name.as_str()) {
                return Err(
                    ConfigError::unknown_name("key", &definition.name, DEFINITION_KEYS).into(),
                );
            }
        }
        let Some(input) = &self.common.input else {
            return Err(ConfigError::new("name the measurements with `--input`").into());
        };
        if let Some(aggregation_id) = self.common.get_definition("aggregation") {
            check_aggregation_exists(input, aggregation_id)?;
        }
        let template = get_template(&self.operation);
        let sink = self.build_sink(&template)?;
        let invalid_template = |error: &dyn std::error::Error| {
            ConfigError::new(format!("cannot generate the spec: {error}"))
        };
        let mut spec: Map<String, Value> =
            toml::from_str(template.spec_text).map_err(|error| invalid_template(&error))?;
        spec.insert("params".into(), template.params);
        spec.shift_remove("tests");
        if let Some(Value::Object(cells)) = spec.get_mut("cells") {
            for cell in cells.values_mut() {
                adapt_to_input_fields(cell, self.get_input_fields());
            }
            self.replace_sources(cells, input);
            cells.insert("out".into(), self.build_projection());
            cells.insert(SINK_NAME.into(), sink);
            if self.common.plot.is_some() {
                add_plot_sink(cells, "input", INPUT_SINK);
                add_plot_sink(cells, "out", RESULT_SINK);
            }
        }
        Ok(toml::to_string(&spec).map_err(|error| invalid_template(&error))?)
    }

    fn get_input_fields(&self) -> OptionalFields {
        self.operation.get_input_fields(self.common.input_class)
    }

    /// Replaces the template's cell `input`, and expands `others` to one source for each file.
    fn replace_sources(&self, cells: &mut Map<String, Value>, input: &str) {
        cells["input"] = self.build_source(input, &cells["input"]["route"]);
        let placeholder = cells.shift_remove("others").unwrap_or_default();
        if let Some(others) = self.operation.get_other_inputs() {
            for (index, path) in others.paths.iter().enumerate() {
                let source = self.build_source(path.trim(), &placeholder["route"]);
                cells.insert(format!("other_{}", index + 1), source);
            }
        }
    }

    fn build_source(&self, input: &str, route: &Value) -> Value {
        let fields = self.build_source_fields();
        if is_endpoint(input) {
            let query = match self.common.get_definition("query") {
                Some(query) => escape_parameters(query),
                None => build_measurement_query(
                    self.common.get_definition("aggregation"),
                    self.get_input_fields(),
                ),
            };
            return json!({
                "type": "sparql_source",
                "endpoint": escape_parameters(input),
                "query": query,
                "fields": fields,
                "route": route,
            });
        }
        let mut source = json!({
            "type": "file_source",
            "path": escape_parameters(input),
            "fields": fields,
            "route": route,
        });
        for key in ["decimal", "thousands", "encoding"] {
            if let Some(value) = self.common.get_definition(key) {
                source[key] = escape_parameters(value).into();
            }
        }
        source
    }

    fn build_source_fields(&self) -> Value {
        let get_column =
            |key, default| escape_parameters(self.common.get_definition(key).unwrap_or(default));
        let latitude = get_column("latitude_key", "latitude");
        let longitude = get_column("longitude_key", "longitude");
        let mut fields = json!({
            "id": { "type": "string", "from": get_column("id_key", "id") },
            "latitude": { "type": "float", "from": latitude, "required": true },
            "longitude": { "type": "float", "from": longitude, "required": true },
        });
        if self.common.get_definition("id_key").is_none() {
            fields["id"]["required"] = false.into();
        }
        let input_fields = self.get_input_fields();
        if input_fields.has_timestamp {
            let column = get_column("time_key", "timestamp");
            fields["timestamp"] = json!({ "type": "timestamp", "from": column });
        }
        if input_fields.has_weight {
            let column = self
                .operation
                .get_other_inputs()
                .map_or("weight", |others| &others.key);
            fields["weight"] = json!({ "type": "float", "from": escape_parameters(column) });
        }
        fields
    }

    /// Returns the fields that identify the inputs of a result, for provenance.
    fn get_parent_fields(&self) -> &'static [&'static str] {
        match self.operation {
            Operation::Grid { .. } | Operation::Time { .. } => &["id"],
            Operation::Diff(_) => &["id", "sources"],
            _ => &["sources"],
        }
    }

    /// Builds the `map` cell that converts the results to the output class.
    fn build_projection(&self) -> Value {
        let OptionalFields {
            has_timestamp,
            has_weight,
        } = self.get_input_fields();
        let is_kmeans = matches!(self.operation, Operation::Kmeans { .. });
        let output_fields = match self.common.output_class {
            Some(class) => OptionalFields {
                has_timestamp: class == MeasurementClass::Timed,
                has_weight: class == MeasurementClass::Weighted,
            },
            None => OptionalFields {
                has_timestamp,
                has_weight: has_weight || is_kmeans,
            },
        };
        let mut keep = vec!["latitude", "longitude"];
        let mut set = json!({});
        if output_fields.has_timestamp {
            let expression = if has_timestamp {
                "timestamp"
            } else {
                "cast(null as timestamp)"
            };
            keep.push("timestamp");
            set["timestamp"] = expression.into();
        }
        if output_fields.has_weight {
            let expression = if is_kmeans && self.common.service.is_none() {
                "weight"
            } else if is_kmeans || has_weight {
                "cast(coalesce(weight, 0) as double)"
            } else {
                "cast(0 as double)"
            };
            keep.push("weight");
            set["weight"] = expression.into();
        }
        if matches!(self.operation, Operation::Time { .. }) {
            keep.extend(["slots", "slot", "slot_start", "slot_end"]);
        }
        keep.extend(self.get_parent_fields());
        json!({ "type": "map", "keep": keep, "set": set, "route": { "Record": SINK_NAME } })
    }

    fn build_sink(&self, template: &Template) -> Result<Value, ConfigError> {
        let common = &self.common;
        check_output_flags(common)?;
        if common.service.is_none() && common.output.is_none() {
            return Ok(json!({ "type": "file_sink" }));
        }
        let escape = |value: &Option<String>| value.as_deref().map(escape_parameters);
        let mut sink = json!({
            "type": "sparql_sink",
            "endpoint": escape(&common.service),
            "dataset": escape(&common.dataset_id).unwrap_or_default(),
            "aggregation": template.name,
            "properties": template.properties,
            "output": escape(&common.output).filter(|_| common.write_data_csv),
            "parents": self.get_parent_fields(),
            "provenance": common.write_provenance,
            "request": self.claim.as_ref().map(|claim| [&claim.request_iri, &claim.token]),
        });
        // TOML has no null.
        if let Value::Object(keys) = &mut sink {
            keys.retain(|_, value| !value.is_null());
        }
        Ok(sink)
    }
}

fn check_output_flags(common: &CommonArgs) -> Result<(), ConfigError> {
    let has_service = common.service.is_some();
    let message = if !has_service && (common.write_provenance || !common.write_data_csv) {
        "those triples need a store; name it with `--service`"
    } else if has_service && common.dataset_id.is_none() {
        "the store needs the name of a dataset; give `--dataset-id`"
    } else if has_service && common.write_data_csv && common.output.is_none() {
        "give `--output` for the CSV files, or `--write-data-csv=false`"
    } else {
        return Ok(());
    };
    Err(ConfigError::new(message))
}

/// Adds `timestamp` to the keys of a template's cell, or removes its `weight`, to match the input.
fn adapt_to_input_fields(cell: &mut Value, fields: OptionalFields) {
    if fields.has_timestamp {
        for key in ["group_by", "on", "keep"] {
            if let Some(Value::Array(names)) = cell.get_mut(key) {
                names.push("timestamp".into());
            }
        }
    }
    if !fields.has_weight
        && let Some(Value::Object(select)) = cell.get_mut("select")
    {
        select.shift_remove("weight");
    }
}

/// Also routes the records of the cell `from` to a placeholder, which `Plot::attach` replaces.
fn add_plot_sink(cells: &mut Map<String, Value>, from: &str, sink_name: &str) {
    let route = &mut cells[from]["route"]["Record"];
    *route = json!([route, sink_name]);
    cells.insert(
        sink_name.into(),
        json!({ "type": "file_sink", "path": "/dev/null" }),
    );
}

pub fn count_written_records(report: &Report) -> u64 {
    let sink = report.cells.iter().find(|cell| cell.name == SINK_NAME);
    sink.map_or(0, |cell| cell.counts.received)
}

/// Removes the advice to add a `route.Rejected`, which `weir geo` cannot set.
pub fn remove_rejection_hint(error: CliError) -> CliError {
    match error {
        CliError::RejectedRecord { record, .. } => CliError::Failed(record),
        error => error,
    }
}
