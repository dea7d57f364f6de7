//! The `mqtt_sink` cell.

use std::collections::HashMap;
use std::sync::Arc;

use rumqttc::v5::mqttbytes::v5::{
    DisconnectReasonCode, Packet, PubAckReason, Publish, PublishProperties,
};
use rumqttc::v5::mqttbytes::{Error as PacketError, QoS};
use rumqttc::v5::{ConnectionError, StateError};
use weir_core::state::StoredBatch;
use weir_core::text::quote_text;
use weir_core::{BuildContext, BuiltCell, CellKind};
use weir_formats::{Format, MessageEncoder, MessageFormat};

use super::broker::{Broker, generate_client_id, with_broker_keys};
use super::connection::{BrokerConnection, ConnectionEvent, MAX_PACKET_BYTES, REQUEST_TIMEOUT};
use super::topic_template::TopicTemplate;
use crate::service::acknowledgements::Acknowledgements;
use crate::service::at_least_once::{AtLeastOnceSink, Response, Transport};
use crate::service::{self, ServiceError};

const MAX_REQUEST_ROWS: usize = 1000;
/// The protocol's limit.
const MAX_TOPIC_BYTES: usize = u16::MAX as usize;

with_broker_keys! {
    /// Publishes each record as an MQTT message, at least once.
    ///
    /// Its user property `weir-id` is the same on every retry, so a subscriber can drop duplicates.
    pub struct MqttSinkSettings {
        /// The topic. A field in braces, as in `totals/{meter}`, is replaced by its value, in which
        /// `/`, `+`, `#`, `$` and `%` are percent-encoded.
        topic: String,
        /// Whether the broker retains each topic's last message for new subscribers.
        #[serde(default)]
        retain: bool,
        /// By default `json`.
        format: Option<MessageFormat>,
        /// How long `weir run` retries after a transient error.
        #[serde(default = "service::default_timeout")]
        retry_for: String,
    }
}

impl CellKind for MqttSinkSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let topic = TopicTemplate::build(&self.topic, context);
        let sink = MqttSink {
            broker: self.build_broker(context)?,
            client_id: self.client_id.clone().unwrap_or_else(generate_client_id),
            topic,
            retain: self.retain,
            format: self
                .format
                .clone()
                .unwrap_or_default()
                .resolve_for_sink(context)?,
            connection: None,
            max_packet_bytes: MAX_PACKET_BYTES as usize,
            max_accepted_bytes: 0,
            suspect_count: 0,
            acknowledgements: Acknowledgements::default(),
        };
        Some(AtLeastOnceSink::build(
            sink,
            MAX_REQUEST_ROWS,
            &self.retry_for,
            context,
        ))
    }
}

/// The message of one row.
struct EncodedRow {
    index: usize,
    topic: String,
    packet: Publish,
}

/// Returns the reason, if the connection was closed because of the content of a message.
fn find_refusal_reason(error: &ConnectionError) -> Option<DisconnectReasonCode> {
    use DisconnectReasonCode::{
        NotAuthorized, PacketTooLarge, PayloadFormatInvalid, TopicNameInvalid,
    };
    match error {
        ConnectionError::MqttState(StateError::ServerDisconnect {
            reason_code:
                reason @ (NotAuthorized | PacketTooLarge | PayloadFormatInvalid | TopicNameInvalid),
            ..
        }) => Some(*reason),
        // Past `message_size_limit`, Mosquitto puts this code in a PUBACK, where the protocol does
        // not allow it.
        ConnectionError::MqttState(StateError::Deserialization(
            PacketError::InvalidConnectReturnCode(code),
        )) if *code == PacketTooLarge as u8 => Some(PacketTooLarge),
        _ => None,
    }
}

struct MqttSink {
    broker: Broker,
    client_id: String,
    topic: TopicTemplate,
    retain: bool,
    format: Arc<dyn Format>,
    connection: Option<BrokerConnection>,
    /// The limit that the broker has announced.
    max_packet_bytes: usize,
    /// The largest payload that the broker has accepted.
    max_accepted_bytes: usize,
    /// The number of messages to send one at a time, because the broker has disconnected because of
    /// one of them.
    suspect_count: usize,
    acknowledgements: Acknowledgements,
}

impl MqttSink {
    /// Takes the open connection, or opens one.
    fn take_connection(&mut self) -> Result<BrokerConnection, ServiceError> {
        if let Some(connection) = self
            .connection
            .take()
            .filter(|connection| !connection.is_closed())
        {
            return Ok(connection);
        }
        let (connection, response) = self.broker.connect(&self.client_id, None)?;
        let announced_limit = response
            .properties
            .and_then(|properties| properties.max_packet_size);
        self.max_packet_bytes = announced_limit.unwrap_or(MAX_PACKET_BYTES) as usize;
        Ok(connection)
    }

    /// Encodes the pending rows, and refuses those that exceed a known limit.
    fn encode_pending_rows(
        &mut self,
        rows: &StoredBatch,
        payload_encoder: &MessageEncoder,
        request_id: &str,
    ) -> Vec<EncodedRow> {
        let columns = rows.column_views();

        let mut messages = Vec::new();
        for index in self.acknowledgements.list_pending() {
            let topic = self.topic.expand(&rows.fields, &columns, index);
            let mut payload = Vec::new();
            payload_encoder.encode_row(&columns, index, &mut payload);
            let user_properties = vec![("weir-id".into(), format!("{request_id}-{index}"))];
            let properties = PublishProperties {
                user_properties,
                ..PublishProperties::default()
            };
            // The packet id counts towards the size only if it is set.
            let packet = Publish {
                pkid: 1,
                ..Publish::new(&topic, QoS::AtLeastOnce, payload, Some(properties))
            };
            if topic.len() > MAX_TOPIC_BYTES {
                let cause = format!(
                    "the topic has {} bytes, and MQTT allows {MAX_TOPIC_BYTES}",
                    topic.len()
                );
                self.acknowledgements.refuse_row(index, cause);
            } else if packet.size() > self.max_packet_bytes {
                let cause = format!(
                    "the message has {} bytes, and the broker allows {}",
                    packet.size(),
                    self.max_packet_bytes
                );
                self.acknowledgements.refuse_row(index, cause);
            } else {
                messages.push(EncodedRow {
                    index,
                    topic,
                    packet,
                });
            }
        }
        messages
    }

    fn create_refusal_error(
        &self,
        message: &EncodedRow,
        reason: impl std::fmt::Debug,
    ) -> ServiceError {
        let cause = format!(
            "the broker has refused a message to {}: {reason:?}",
            quote_text(&message.topic)
        );
        ServiceError::permanent(self.broker.name(), cause)
    }

    /// Records the broker's response to `message`. Fails if the row must be sent again.
    fn record_response(
        &mut self,
        message: &EncodedRow,
        reason: PubAckReason,
    ) -> Result<(), ServiceError> {
        let is_row_error = match reason {
            PubAckReason::Success | PubAckReason::NoMatchingSubscribers => {
                self.acknowledgements.accept_row(message.index);
                self.max_accepted_bytes = self.max_accepted_bytes.max(message.packet.payload.len());
                return Ok(());
            }
            PubAckReason::NotAuthorized | PubAckReason::TopicNameInvalid => self.topic.has_fields(),
            PubAckReason::PayloadFormatInvalid | PubAckReason::ImplementationSpecificError => true,
            _ => {
                return Err(ServiceError {
                    is_transient: true,
                    ..self.create_refusal_error(message, reason)
                });
            }
        };
        let refusal = self.create_refusal_error(message, reason);
        if !is_row_error {
            return Err(refusal);
        }
        self.acknowledgements
            .refuse_row(message.index, refusal.message);
        Ok(())
    }

    /// Publishes `messages`, and waits for the response to each.
    fn publish_messages(&mut self, messages: &[EncodedRow]) -> Result<(), ServiceError> {
        let connection = self.take_connection()?;
        for EncodedRow { topic, packet, .. } in messages {
            let payload = packet.payload.clone();
            let properties = packet.properties.clone().unwrap_or_default();
            // If the connection has closed, the loop below returns the cause.
            let _ = connection.client.try_publish_with_properties(
                topic,
                packet.qos,
                self.retain,
                payload,
                properties,
            );
        }
        let mut queued = messages.iter();
        let mut in_flight = HashMap::new();
        let mut result = Ok(());
        while queued.len() + in_flight.len() > 0 {
            match connection.receive_event(REQUEST_TIMEOUT)?.ok_or_else(|| {
                connection.create_error("the broker does not acknowledge a message")
            })? {
                ConnectionEvent::Published(packet_id) => {
                    in_flight.extend(queued.next().map(|message| (packet_id, message)))
                }
                ConnectionEvent::Received(Packet::PubAck(response)) => {
                    if let Some(message) = in_flight.remove(&response.pkid) {
                        result = result.and(self.record_response(message, response.reason));
                    }
                }
                ConnectionEvent::Received(_) => {}
                ConnectionEvent::Closed(error) => {
                    let is_row_error = |reason: &DisconnectReasonCode| {
                        self.topic.has_fields()
                            || matches!(
                                reason,
                                DisconnectReasonCode::PacketTooLarge
                                    | DisconnectReasonCode::PayloadFormatInvalid
                            )
                    };
                    match (find_refusal_reason(&error).filter(is_row_error), messages) {
                        (Some(reason), [message]) => {
                            let cause = self.create_refusal_error(message, reason).message;
                            self.acknowledgements.refuse_row(message.index, cause);
                            return Ok(());
                        }
                        (Some(_), _) => self.suspect_count = in_flight.len(),
                        (None, _) => {}
                    }
                    return Err(connection.create_error(error));
                }
            }
        }
        self.connection = Some(connection);
        result
    }
}

impl Transport for MqttSink {
    fn probe(&mut self) -> Result<(), ServiceError> {
        self.connection = Some(self.take_connection()?);
        Ok(())
    }

    fn send(&mut self, rows: &StoredBatch, request_id: &str) -> Result<Response, ServiceError> {
        self.probe()?;
        self.acknowledgements
            .start_request(request_id, rows.row_count);
        let encoder = MessageEncoder::new(&rows.fields, &*self.format)
            .map_err(|error| ServiceError::permanent("the key `format`", error))?;
        let messages = self.encode_pending_rows(rows, &encoder, request_id);
        let mut remaining = &messages[..];
        while !remaining.is_empty() {
            // A broker may disconnect because of a message that is too large, and then does not
            // acknowledge those in flight with it. So a message that is larger than any accepted
            // one is sent alone.
            let is_safe = |message: &&EncodedRow| {
                self.suspect_count == 0 && message.packet.payload.len() <= self.max_accepted_bytes
            };
            let (next_messages, rest) =
                remaining.split_at(remaining.iter().take_while(is_safe).count().max(1));
            self.suspect_count = self.suspect_count.saturating_sub(1);
            self.publish_messages(next_messages)?;
            remaining = rest;
        }
        Ok(self.acknowledgements.to_response())
    }
}
