//! The `kafka_source` and `kafka_sink` cells.

mod client;
mod cluster;
mod native;
mod sink;
mod source;

pub use sink::KafkaSinkSettings;
pub use source::KafkaSourceSettings;
