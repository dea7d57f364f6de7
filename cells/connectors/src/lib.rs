//! Formats, sources and sinks: the only cells that do I/O.

pub mod infer;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mqtt")]
mod mqtt;
mod service;
mod sink;
mod source;
pub mod sparql;
mod sql;
mod webhook;

pub use sink::{Destination, before_terminal_output};
pub use source::{RequestSplitter, count_lines};
use weir_core::{Contract, Kind, Registry};
pub use weir_formats::{HintStyle, InputNames};

/// Adds this crate's sources.
pub fn register_sources(registry: &mut Registry) {
    registry.add(
        "file_source",
        Kind::of::<source::FileSourceSettings>(Contract::SOURCE),
    );
    registry.add(
        "http_source",
        Kind::of::<source::HttpSourceSettings>(Contract::SOURCE),
    );
    #[cfg(feature = "kafka")]
    registry.add(
        "kafka_source",
        Kind::of::<kafka::KafkaSourceSettings>(Contract::SOURCE),
    );
    #[cfg(feature = "mqtt")]
    registry.add(
        "mqtt_source",
        Kind::of::<mqtt::MqttSourceSettings>(Contract::SOURCE),
    );
    registry.add(
        "sparql_source",
        Kind::of::<sparql::SparqlSourceSettings>(Contract::SOURCE),
    );
}

/// Adds this crate's sinks.
pub fn register_sinks(registry: &mut Registry) {
    registry.add(
        "file_sink",
        Kind::of::<sink::FileSinkSettings>(Contract::SINK),
    );
    registry.add("sql_sink", Kind::of::<sql::SqlSinkSettings>(Contract::SINK));
    registry.add(
        "http_sink",
        Kind::of::<webhook::HttpSinkSettings>(Contract::SINK),
    );
    #[cfg(feature = "kafka")]
    registry.add(
        "kafka_sink",
        Kind::of::<kafka::KafkaSinkSettings>(Contract::SINK),
    );
    #[cfg(feature = "mqtt")]
    registry.add(
        "mqtt_sink",
        Kind::of::<mqtt::MqttSinkSettings>(Contract::SINK),
    );
    registry.add(
        "sparql_sink",
        Kind::of::<sparql::SparqlSinkSettings>(Contract::SINK),
    );
}
