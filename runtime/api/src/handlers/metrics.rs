//! Exports the status of all systems in the OpenMetrics format, for Prometheus.

use std::sync::atomic::AtomicU64;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::systems::get_current_statuses;
use crate::error::{ApiError, ApiResult};
use crate::request::ApiRequest;
use crate::types::{CellStatus, Condition, SystemStatus};

type Labels = Vec<(&'static str, String)>;

/// The status of a system or a cell, with the labels that identify it.
struct Labeled<'a, T> {
    labels: Labels,
    status: &'a T,
}

struct GaugeDefinition<T> {
    name: &'static str,
    help: &'static str,
    /// Returns `None` if the gauge does not apply.
    get_value: fn(&T) -> Option<f64>,
}

const SYSTEM_GAUGES: &[GaugeDefinition<SystemStatus>] = &[
    GaugeDefinition {
        name: "system_up",
        help: "Whether the system's cells are running",
        get_value: |system| Some(f64::from(system.condition != Condition::Failed)),
    },
    GaugeDefinition {
        name: "system_taking_records",
        help: "Whether the system accepts records: not starting, failed, paused or full",
        get_value: |system| Some(f64::from(system.condition == Condition::Running)),
    },
    GaugeDefinition {
        name: "checkpoint_age_seconds",
        help: "The time since the last checkpoint",
        get_value: |system| Some(system.checkpoint_age),
    },
    GaugeDefinition {
        name: "checkpoint_duration_seconds",
        help: "The duration of the last checkpoint",
        get_value: |system| Some(system.checkpoint_seconds),
    },
    GaugeDefinition {
        name: "checkpoint_bytes",
        help: "The size of the state that the last checkpoint wrote",
        get_value: |system| Some(system.checkpoint_bytes as f64),
    },
    GaugeDefinition {
        name: "state_bytes",
        help: "The size of the saved state, excluding rollup tables",
        get_value: |system| Some(system.state_bytes as f64),
    },
    GaugeDefinition {
        name: "log_bytes",
        help: "The size of the ingest log",
        get_value: |system| Some(system.log_bytes as f64),
    },
    GaugeDefinition {
        name: "unsent_bytes",
        help: "The size of the rows that sinks have not yet delivered",
        get_value: |system| Some(system.unsent_bytes as f64),
    },
    GaugeDefinition {
        name: "release_bytes",
        help: "The size of the rows of past releases",
        get_value: |system| Some(system.release_bytes as f64),
    },
    GaugeDefinition {
        name: "evicted_releases",
        help: "The number of past releases that `release_budget` has deleted early",
        get_value: |system| Some(system.evicted_releases as f64),
    },
    GaugeDefinition {
        name: "rejected_rows",
        help: "The number of stored rejected rows",
        get_value: |system| Some(system.rejected_rows as f64),
    },
    GaugeDefinition {
        name: "rejected_bytes",
        help: "The size of the stored rejected rows",
        get_value: |system| Some(system.rejected_bytes as f64),
    },
];

const CELL_GAUGES: &[GaugeDefinition<CellStatus>] = &[
    GaugeDefinition {
        name: "cell_queued_bytes",
        help: "The approximate size of a cell's queued input",
        get_value: |cell| Some(cell.queued_bytes as f64),
    },
    GaugeDefinition {
        name: "connector_up",
        help: "Whether a source or sink can reach its service or files",
        get_value: |cell| cell.up.map(f64::from),
    },
    GaugeDefinition {
        name: "source_lag",
        help: "The messages, or for files the bytes, that a source has not yet read",
        get_value: |cell| cell.lag.map(|lag| lag as f64),
    },
    GaugeDefinition {
        name: "cell_keys",
        help: "The number of keys in a cell's state at the last checkpoint",
        get_value: |cell| cell.keys.map(|count| count as f64),
    },
    GaugeDefinition {
        name: "sink_unsent_rows",
        help: "The number of rows that a sink has not yet delivered",
        get_value: |cell| cell.unsent.map(|count| count as f64),
    },
];

pub async fn get_metrics(request: ApiRequest) -> ApiResult {
    let statuses = get_current_statuses(&request.state.daemon).await;
    let mut systems = Vec::new();
    let mut cells = Vec::new();
    for system in &statuses {
        let labels = vec![("system", system.name.clone())];
        for cell in &system.cells {
            cells.push(Labeled {
                labels: add_label(&labels, "cell", &cell.name),
                status: cell,
            });
        }
        systems.push(Labeled {
            labels,
            status: system,
        });
    }

    let mut registry = Registry::with_prefix("weir");
    register_gauges(&mut registry, SYSTEM_GAUGES, &systems);
    register_gauges(&mut registry, CELL_GAUGES, &cells);
    register_system_counters(&mut registry, &systems);
    register_cell_counters(&mut registry, &cells);
    registry.register(
        "http_responses",
        "The number of responses, by status code",
        request.state.response_counts.clone(),
    );

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(HttpResponse::Ok()
        .content_type("application/openmetrics-text; version=1.0.0; charset=utf-8")
        .body(text))
}

fn add_label(labels: &Labels, name: &'static str, value: &str) -> Labels {
    let mut labels = labels.clone();
    labels.push((name, value.to_owned()));
    labels
}

fn register_gauges<T>(
    registry: &mut Registry,
    definitions: &[GaugeDefinition<T>],
    series: &[Labeled<'_, T>],
) {
    for definition in definitions {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for Labeled { labels, status } in series {
            if let Some(value) = (definition.get_value)(status) {
                family.get_or_create(labels).set(value);
            }
        }
        registry.register(definition.name, definition.help, family);
    }
}

fn register_system_counters(registry: &mut Registry, systems: &[Labeled<'_, SystemStatus>]) {
    let checkpoints = Family::<Labels, Counter>::default();
    let failures = Family::<Labels, Counter>::default();
    for Labeled { labels, status } in systems {
        checkpoints.get_or_create(labels).inc_by(status.checkpoints);
        failures.get_or_create(labels).inc_by(status.failures);
    }
    registry.register("checkpoints", "The number of checkpoints", checkpoints);
    registry.register(
        "failures",
        "The number of restarts from a checkpoint, and of failed table refreshes",
        failures,
    );
}

fn register_cell_counters(registry: &mut Registry, cells: &[Labeled<'_, CellStatus>]) {
    let records = Family::<Labels, Counter>::default();
    let null_values = Family::<Labels, Counter>::default();
    for Labeled { labels, status } in cells {
        let counts = &status.records;
        for (outcome, count) in [
            ("received", counts.received),
            ("passed", counts.passed),
            ("absorbed", counts.absorbed),
            ("filtered", counts.filtered),
            ("duplicate", counts.duplicates),
            ("rejected", counts.rejected),
            ("sent", counts.sent),
        ] {
            records
                .get_or_create(&add_label(labels, "fate", outcome))
                .inc_by(count);
        }
        for (field, &count) in &status.null_counts {
            null_values
                .get_or_create(&add_label(labels, "field", field))
                .inc_by(count);
        }
    }
    registry.register(
        "records",
        "The number of records of each cell, by outcome",
        records,
    );
    registry.register(
        "null_values",
        "The number of nulls in each field of the records that a source has passed",
        null_values,
    );
}
