//! Converts the properties of a request in the store to a job.
//!
//! The properties become command-line flags first, so that requests and commands have the same
//! defaults and validation.

use std::collections::{BTreeMap, BTreeSet};

use clap::Parser;
use weir_connectors::sparql::vocabulary::build_property_iri;
use weir_core::ConfigError;
use weir_core::number::parse_bool;

use super::access_policy::{AccessPolicy, authorize_query};
use super::args::{CommonArgs, Operation};
use super::job::{Claim, GeoJob};

const AGGREGATION_TYPES: [&str; 6] = ["grid", "time", "kmeans", "combination", "average", "diff"];
/// The properties that become `-D` flags.
const DEFINITION_PROPERTIES: [&str; 6] = [
    "query",
    "aggregation",
    "id_key",
    "latitude_key",
    "longitude_key",
    "time_key",
];

/// A property whose value is passed unchanged to a flag.
struct PropertyFlag {
    property: &'static str,
    flag: &'static str,
    aggregation_types: &'static [&'static str],
}

const fn map_property(
    property: &'static str,
    flag: &'static str,
    aggregation_types: &'static [&'static str],
) -> PropertyFlag {
    PropertyFlag {
        property,
        flag,
        aggregation_types,
    }
}

const PROPERTY_FLAGS: [PropertyFlag; 10] = [
    map_property("dataset", "dataset-id", &AGGREGATION_TYPES),
    map_property("input_class", "input-class", &AGGREGATION_TYPES),
    map_property("output_class", "output-class", &AGGREGATION_TYPES),
    map_property("grid_size", "grid-size", &["grid"]),
    map_property("levels", "max-detail", &["time"]),
    map_property("iterations", "iterations", &["kmeans"]),
    map_property("centroids", "num-centroids", &["kmeans"]),
    map_property("metric", "metric", &["kmeans"]),
    map_property("amount", "amount", &["average"]),
    map_property("key", "key", &["average", "diff"]),
];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_subcommand = true)]
struct RequestArgs {
    #[command(flatten)]
    common: CommonArgs,
    #[command(subcommand)]
    operation: Operation,
}

/// The triples about one request.
#[derive(Default)]
pub struct RequestProperties {
    values_by_predicate: BTreeMap<String, BTreeSet<String>>,
}

impl RequestProperties {
    pub fn insert(&mut self, predicate_iri: &str, value: &str) {
        let values = self
            .values_by_predicate
            .entry(predicate_iri.to_owned())
            .or_default();
        values.insert(value.to_owned());
    }

    /// Returns the distinct values of the predicate `own:NAME`.
    pub fn get_all(&self, name: &str) -> Vec<&str> {
        match self
            .values_by_predicate
            .get(build_property_iri(name).as_str())
        {
            Some(values) => values.iter().map(String::as_str).collect(),
            None => Vec::new(),
        }
    }

    /// Returns whether the request has an outcome, and has not been resubmitted.
    pub fn has_ended(&self) -> bool {
        let statuses = self.get_all("status");
        !statuses.contains(&"not_started")
            && (statuses.contains(&"success") || statuses.contains(&"failure"))
    }

    fn get_optional(&self, name: &str) -> Result<Option<&str>, ConfigError> {
        match self.get_all(name)[..] {
            [_, _, ..] => Err(ConfigError::new(format!("`{name}` has several values"))),
            [value] if !value.trim().is_empty() => Ok(Some(value.trim())),
            _ => Ok(None),
        }
    }

    fn get_required(&self, name: &str) -> Result<&str, ConfigError> {
        self.get_optional(name)?
            .ok_or_else(|| ConfigError::new(format!("`{name}` is missing")))
    }

    fn get_bool(&self, name: &str) -> Result<Option<bool>, ConfigError> {
        let Some(text) = self.get_optional(name)? else {
            return Ok(None);
        };
        parse_bool(text.as_bytes())
            .map(Some)
            .map_err(|error| ConfigError::new(format!("`{name}`: {error}")))
    }

    /// Builds the job, which describes its results in the store at `service_url`.
    pub fn to_job(
        &self,
        service_url: &str,
        policy: &AccessPolicy,
        claim: Claim,
    ) -> Result<GeoJob, ConfigError> {
        let flags = self.to_flags(service_url, policy)?;
        let RequestArgs {
            common,
            mut operation,
        } = RequestArgs::try_parse_from(flags).map_err(|error| convert_clap_error(&error))?;
        if let Operation::Average { others, .. } | Operation::Diff(others) = &mut operation {
            for path in &mut others.paths {
                *path = policy.authorize_input(path.trim())?;
            }
        }
        Ok(GeoJob {
            common,
            operation,
            claim: Some(claim),
        })
    }

    fn to_flags(
        &self,
        service_url: &str,
        policy: &AccessPolicy,
    ) -> Result<Vec<String>, ConfigError> {
        let aggregation_type = self.get_required("aggregation_type")?.to_lowercase();
        let aggregation_type = aggregation_type.as_str();
        let writes_csv = self.get_bool("big_data")?.unwrap_or(true);
        if !AGGREGATION_TYPES.contains(&aggregation_type) {
            return Err(ConfigError::unknown_name(
                "aggregation type",
                aggregation_type,
                AGGREGATION_TYPES,
            ));
        }
        self.get_required("dataset")?;
        let input = policy.authorize_input(self.get_required("input")?)?;
        let writes_provenance = self.get_bool("provenance")?.unwrap_or(false);
        let mut flags = vec![
            aggregation_type.to_owned(),
            format!("--service={service_url}"),
            format!("--input={input}"),
            format!("--write-data-csv={writes_csv}"),
            format!("--write-provenance={writes_provenance}"),
        ];
        if writes_csv {
            let output_directory = policy.authorize_path(self.get_required("output")?)?;
            flags.push(format!("--output={output_directory}"));
        }
        for mapping in &PROPERTY_FLAGS {
            if mapping.aggregation_types.contains(&aggregation_type)
                && let Some(value) = self.get_optional(mapping.property)?
            {
                flags.push(format!("--{}={value}", mapping.flag));
            }
        }
        for name in DEFINITION_PROPERTIES {
            if let Some(value) = self.get_optional(name)? {
                flags.push(format!("-D{name}={value}"));
            }
        }
        if let Some(query) = self.get_optional("query")? {
            authorize_query(query)?;
        }
        if matches!(aggregation_type, "average" | "diff") {
            flags.push(format!("--others={}", self.get_required("others")?));
        }
        Ok(flags)
    }
}

/// Keeps clap's first paragraph, without the severity label. The rest is usage text.
fn convert_clap_error(error: &clap::Error) -> ConfigError {
    let report = error.to_string();
    let summary = report.split("\n\n").next().unwrap_or_default();
    ConfigError::new(summary.trim_start_matches("error: "))
}
