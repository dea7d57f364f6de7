//! One connection to an MQTT broker. It closes at its first error.

use std::fmt::Display;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rumqttc::Outgoing;
use rumqttc::v5::mqttbytes::v5::Packet;
use rumqttc::v5::{Client, Connection, ConnectionError, Event, MqttOptions};

use crate::service::ServiceError;

/// The maximum number of unacknowledged messages in each direction.
pub const MAX_IN_FLIGHT: u16 = 8192;
/// The protocol's limit. A broker silently drops a message that exceeds its client's limit.
pub const MAX_PACKET_BYTES: u32 = 268_435_455;
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[allow(clippy::large_enum_variant, reason = "nearly all events are packets")]
pub enum ConnectionEvent {
    Received(Packet),
    /// The next queued message was sent with this packet id.
    Published(u16),
    Closed(ConnectionError),
}

pub struct BrokerConnection {
    pub client: Client,
    events: mpsc::Receiver<ConnectionEvent>,
    event_loop: JoinHandle<()>,
    broker_name: String,
}

impl BrokerConnection {
    /// Starts to connect. rumqttc sends nothing unless its event loop is polled, so that loop has a
    /// dedicated thread.
    pub fn open(options: MqttOptions, broker_name: &str) -> Result<Self, ServiceError> {
        let capacity = 2 * usize::from(MAX_IN_FLIGHT);
        let (client, connection) = Client::new(options, capacity);
        let (sender, events) = mpsc::sync_channel(capacity);
        let event_loop = std::thread::Builder::new()
            .name("weir-mqtt".into())
            .spawn(move || run_event_loop(connection, &sender))
            .map_err(|error| ServiceError::transient(broker_name, error))?;
        Ok(Self {
            client,
            events,
            event_loop,
            broker_name: broker_name.to_owned(),
        })
    }

    pub fn create_error(&self, cause: impl Display) -> ServiceError {
        ServiceError::transient(&self.broker_name, cause)
    }

    pub fn is_closed(&self) -> bool {
        self.event_loop.is_finished()
    }

    /// Returns the next packet from the broker, if one arrives within `timeout`.
    pub fn receive_packet(&self, timeout: Duration) -> Result<Option<Packet>, ServiceError> {
        loop {
            match self.receive_event(timeout)? {
                Some(ConnectionEvent::Received(packet)) => return Ok(Some(packet)),
                Some(ConnectionEvent::Published(_)) => {}
                Some(ConnectionEvent::Closed(error)) => return Err(self.create_error(error)),
                None => return Ok(None),
            }
        }
    }

    /// Returns the next event, if one occurs within `timeout`.
    pub fn receive_event(
        &self,
        timeout: Duration,
    ) -> Result<Option<ConnectionEvent>, ServiceError> {
        match self.events.recv_timeout(timeout) {
            Ok(event) => Ok(Some(event)),
            Err(mpsc::RecvTimeoutError::Timeout) => Ok(None),
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                Err(self.create_error("the connection has closed"))
            }
        }
    }
}

impl Drop for BrokerConnection {
    /// Waits for the broker to close the connection, which shows that it has read all
    /// acknowledgements.
    fn drop(&mut self) {
        if self.client.try_disconnect().is_err() {
            return;
        }
        let deadline = Instant::now() + DISCONNECT_TIMEOUT;
        while Instant::now() < deadline {
            if self.receive_packet(Duration::from_millis(100)).is_err() {
                return;
            }
        }
    }
}

/// Forwards the events of `connection`, until it fails or the receiver is dropped.
fn run_event_loop(mut connection: Connection, sender: &mpsc::SyncSender<ConnectionEvent>) {
    let forward_event = |event| match event {
        Event::Outgoing(Outgoing::Publish(packet_id)) => {
            sender.send(ConnectionEvent::Published(packet_id)).is_ok()
        }
        Event::Incoming(Packet::PingResp(_)) | Event::Outgoing(_) => true,
        Event::Incoming(packet) => sender.send(ConnectionEvent::Received(packet)).is_ok(),
    };
    let mut events = connection.iter();
    let error = loop {
        match events.next() {
            Some(Ok(event)) => {
                if !forward_event(event) {
                    return;
                }
            }
            Some(Err(error)) => break error,
            None => return,
        }
    };
    // The packets that arrived just before the error may state its cause.
    let mut last_events = connection.eventloop.state.events.drain(..);
    if last_events.all(forward_event) {
        let _ = sender.send(ConnectionEvent::Closed(error));
    }
}
