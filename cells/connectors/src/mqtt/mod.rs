//! The `mqtt_source` and `mqtt_sink` cells. They use MQTT 5, in which a broker reports each message
//! that it refuses.

mod broker;
mod connection;
mod session;
mod sink;
mod source;
mod topic_template;

pub use sink::MqttSinkSettings;
pub use source::MqttSourceSettings;
