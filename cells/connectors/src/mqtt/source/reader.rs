//! Receives the messages of an `mqtt_source`, and acknowledges them once they are stored.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Filter, Packet, Publish, RetainForwardRule, SubAck, SubscribeReasonCode,
};
use weir_core::{CellError, OffsetUpdate, SourceBatch, SourceOffsets, SourceReader};
use weir_formats::{FieldLocation, MessageBuffer, MetadataValue};

use super::{MqttSource, PARTITION};
use crate::mqtt::connection::{BrokerConnection, MAX_IN_FLIGHT, REQUEST_TIMEOUT};
use crate::mqtt::session::Session;
use crate::service::ServiceError;

const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_BATCH_BYTES: usize = 16 << 20;

pub(super) struct MqttReader {
    source: Arc<MqttSource>,
    connection: BrokerConnection,
    session: Session,
    /// Whether the next batch must include `session` even if it has no messages.
    is_session_dirty: bool,
    has_subscribed: bool,
    /// Messages that arrived before the SUBACK, or while the reader was paused.
    buffered: VecDeque<Publish>,
    /// The messages of the last batch.
    unacknowledged: Vec<Publish>,
}

/// Returns the metadata of `message` that `location` names.
fn get_metadata<'a>(message: &'a Publish, location: &FieldLocation) -> MetadataValue<&'a [u8]> {
    let text = match location {
        FieldLocation::Topic(None) => Some(&message.topic[..]),
        FieldLocation::Topic(Some(level)) => message.topic.split(|&byte| byte == b'/').nth(*level),
        FieldLocation::Header(name) => find_user_property(message, name),
        _ => None,
    };
    text.map_or(MetadataValue::Null, MetadataValue::Text)
}

/// Returns the value of the last user property called `name`, in any letter case.
fn find_user_property<'a>(message: &'a Publish, name: &str) -> Option<&'a [u8]> {
    let mut properties = message.properties.as_ref()?.user_properties.iter();
    let (_, value) = properties.rfind(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.as_bytes())
}

impl MqttReader {
    pub fn open(source: Arc<MqttSource>, offsets: &SourceOffsets) -> Result<Self, CellError> {
        let stored_session = match offsets.get(&PARTITION) {
            Some(offset) => Some(Session::decode(offset)?),
            None => None,
        };
        let client_id = match (&source.client_id, &stored_session) {
            (Some(client_id), _) => client_id,
            (None, Some(stored)) => &stored.client_id,
            (None, None) => &source.generated_client_id,
        };
        let broker = &source.broker;
        let (connection, response) =
            broker.connect(client_id, Some(source.session_expiry_seconds))?;
        let mut session = Session::new(client_id, broker.name(), &source.filters);
        if let Some(stored) = &stored_session {
            if !response.session_present {
                tracing::error!(
                    "{} no longer had the session of `{client_id}`, so the messages that were \
                     published meanwhile are lost",
                    broker.name()
                );
            }
            session.continue_from(stored, response.session_present);
        }
        let mut reader = Self {
            source,
            connection,
            session,
            is_session_dirty: true,
            has_subscribed: false,
            buffered: VecDeque::new(),
            unacknowledged: Vec::new(),
        };
        // A new session subscribes only after its client id is stored. Otherwise a crash would
        // orphan the session, together with its queued messages.
        if let Some(stored) = stored_session {
            reader.subscribe(&stored.topics)?;
        }
        Ok(reader)
    }

    /// Subscribes to the source's filters, and unsubscribes from the other `previous_filters`.
    fn subscribe(&mut self, previous_filters: &[String]) -> Result<(), ServiceError> {
        self.has_subscribed = true;
        self.send_subscription(previous_filters)?;
        let response = self.receive_subscription_response()?;
        for (code, filter) in response.return_codes.iter().zip(&self.session.topics) {
            if *code != SubscribeReasonCode::Success(QoS::AtLeastOnce) {
                let cause = format!("the broker does not grant `{filter}` at QoS 1: {code:?}");
                return Err(self.connection.create_error(cause));
            }
        }
        self.session.granted_filters = self.session.topics.clone();
        self.is_session_dirty = true;
        Ok(())
    }

    fn send_subscription(&self, previous_filters: &[String]) -> Result<(), ServiceError> {
        let client = &self.connection.client;
        let convert_error = |_| self.connection.create_error("the connection has closed");
        let mut filters = Vec::new();
        for topic in &self.session.topics {
            filters.push(Filter {
                // With the default rule, each reconnection would deliver the retained messages.
                retain_forward_rule: RetainForwardRule::OnNewSubscribe,
                ..Filter::new(topic, QoS::AtLeastOnce)
            });
        }
        client.subscribe_many(filters).map_err(convert_error)?;
        for filter in previous_filters {
            if !self.session.topics.contains(filter) {
                client.unsubscribe(filter).map_err(convert_error)?;
            }
        }
        Ok(())
    }

    fn receive_subscription_response(&mut self) -> Result<SubAck, ServiceError> {
        while let Some(packet) = self.connection.receive_packet(REQUEST_TIMEOUT)? {
            match packet {
                Packet::Publish(message) => self.buffered.push_back(message),
                Packet::SubAck(response) => return Ok(response),
                _ => {}
            }
        }
        let cause = "the broker does not answer the subscription";
        Err(self.connection.create_error(cause))
    }

    /// Returns the next message. It waits only for the first message of a batch.
    fn receive_message(&mut self) -> Result<Option<Publish>, ServiceError> {
        if let Some(message) = self.buffered.pop_front() {
            return Ok(Some(message));
        }
        let timeout = if self.unacknowledged.is_empty() && self.has_subscribed {
            FIRST_MESSAGE_TIMEOUT
        } else {
            Duration::ZERO
        };
        while let Some(packet) = self.connection.receive_packet(timeout)? {
            if let Packet::Publish(message) = packet {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}

impl SourceReader for MqttReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        let mut batch = SourceBatch::default();
        let mut buffer = MessageBuffer::default();
        let mut byte_count = 0;
        while self.unacknowledged.len() < usize::from(MAX_IN_FLIGHT)
            && byte_count < MAX_BATCH_BYTES
            && let Some(message) = self.receive_message()?
        {
            let decoder = &self.source.decoder;
            self.session.received_count += 1;
            byte_count += message.payload.len();
            if message.retain && self.session.has_received_retained(&message.topic) {
                batch.skipped.duplicates += 1;
            } else if message.payload.is_empty() && decoder.has_body_fields() {
                // An empty message deletes the topic's retained message.
                batch.skipped.filtered += 1;
            } else {
                let number = self.session.received_count;
                decoder.push(&mut buffer, number, &message.payload, |location| {
                    get_metadata(&message, location)
                });
            }
            self.unacknowledged.push(message);
        }
        if !self.unacknowledged.is_empty() || std::mem::take(&mut self.is_session_dirty) {
            let offset = self.session.encode()?.into();
            batch.offsets.push(OffsetUpdate::new(PARTITION, offset));
        }
        let output = self
            .source
            .decoder
            .decode(&mut buffer, &self.source.origin)?;
        batch.messages = output.messages;
        batch.partitions.insert(PARTITION, true);
        Ok(batch)
    }

    fn acknowledge(&mut self) -> Result<(), CellError> {
        for message in self.unacknowledged.drain(..) {
            // If the connection has closed, the next fetch returns the cause.
            let _ = self.connection.client.ack(&message);
        }
        if !self.has_subscribed {
            self.subscribe(&[])?;
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<u64, CellError> {
        while self.buffered.len() < usize::from(MAX_IN_FLIGHT)
            && let Some(packet) = self.connection.receive_packet(Duration::ZERO)?
        {
            if let Packet::Publish(message) = packet {
                self.buffered.push_back(message);
            }
        }
        Ok((self.unacknowledged.len() + self.buffered.len()) as u64)
    }
}
