//! The connection settings of an MQTT cell.

use std::sync::Arc;
use std::time::Duration;

use rumqttc::v5::MqttOptions;
use rumqttc::v5::mqttbytes::v5::{ConnAck, Packet};
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use weir_core::{BuildContext, ConfigError};

use super::connection::{BrokerConnection, MAX_IN_FLIGHT, MAX_PACKET_BYTES, REQUEST_TIMEOUT};
use crate::service::address::ServiceAddress;
use crate::service::tls::TlsFiles;
use crate::service::{Credentials, ServiceError};

const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Declares a settings struct, and adds the keys for the connection.
macro_rules! with_broker_keys {
    ($(#[$attribute:meta])* pub struct $name:ident { $($keys:tt)* }) => {
        $crate::service::tls::with_tls_keys! {
            $(#[$attribute])*
            pub struct $name {
                /// The broker: `mqtt://host:1883`, or with TLS `mqtts://host:8883`.
                url: String,
                $($keys)*
                /// The client id, which must be unique at the broker. By default it is generated.
                client_id: Option<String>,
                /// The user name.
                username: Option<String>,
                /// The password.
                password: Option<String>,
            }
        }

        impl $name {
            fn build_broker(
                &self,
                context: &mut weir_core::BuildContext<'_>,
            ) -> Option<$crate::mqtt::broker::Broker> {
                let tls_files = self.build_tls_files(context);
                let credentials = $crate::service::Credentials {
                    username: self.username.clone(),
                    password: self.password.clone(),
                };
                $crate::mqtt::broker::Broker::build(&self.url, credentials, tls_files, context)
            }
        }
    };
}

pub(super) use with_broker_keys;

/// Returns a random id. Every broker must accept an id of up to 23 letters and digits.
pub fn generate_client_id() -> String {
    format!("weir{:016x}", uuid::Uuid::new_v4().as_u64_pair().1)
}

#[derive(Clone)]
pub struct Broker {
    address: ServiceAddress,
    credentials: Credentials,
    tls_files: TlsFiles,
}

impl Broker {
    pub fn build(
        url: &str,
        credentials: Credentials,
        tls_files: TlsFiles,
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        let address = ServiceAddress::parse(url, "mqtt", "mqtt://localhost:1883");
        let address = context.ok_or_report(&["url"], address)?;
        if url.contains('@') || address.url.path().len() > 1 {
            let error = ConfigError::new("the address has more than a host and a port")
                .with_hint("give the rest as `username`, `password` and `topic`");
            context.report_error(&["url"], error);
        } else if tls_files.is_set() && !address.uses_tls {
            let error = ConfigError::new("keys for TLS are set, which `mqtt` does not use");
            context.report_error(&["url"], error.with_hint("write `mqtts`"));
        }
        Some(Self {
            address,
            credentials,
            tls_files,
        })
    }

    pub fn name(&self) -> &str {
        &self.address.origin
    }

    /// Connects as `client_id`. With `session_expiry_seconds`, the session is persistent: the
    /// broker sends all unacknowledged messages again after a reconnection.
    pub fn connect(
        &self,
        client_id: &str,
        session_expiry_seconds: Option<u32>,
    ) -> Result<(BrokerConnection, ConnAck), ServiceError> {
        let mut options = self.build_options(client_id)?;
        options
            .set_clean_start(session_expiry_seconds.is_none())
            .set_session_expiry_interval(session_expiry_seconds);
        let connection = BrokerConnection::open(options, self.name())?;
        match connection.receive_packet(REQUEST_TIMEOUT)? {
            Some(Packet::ConnAck(response)) => Ok((connection, response)),
            _ => Err(connection.create_error("the broker does not answer")),
        }
    }

    fn build_options(&self, client_id: &str) -> Result<MqttOptions, ServiceError> {
        let ServiceAddress { url, uses_tls, .. } = &self.address;
        let default_port = if *uses_tls { 8883 } else { 1883 };
        let port = url.port_u16().unwrap_or(default_port);
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let mut options = MqttOptions::new(client_id, url.host().unwrap_or_default(), port);
        options
            .set_network_options(network)
            .set_keep_alive(KEEP_ALIVE)
            .set_manual_acks(true)
            .set_receive_maximum(Some(MAX_IN_FLIGHT))
            .set_outgoing_inflight_upper_limit(MAX_IN_FLIGHT)
            .set_max_packet_size(Some(MAX_PACKET_BYTES));
        if self.credentials.is_set() {
            options.set_credentials(
                self.credentials.username.as_deref().unwrap_or_default(),
                self.credentials.password.as_deref().unwrap_or_default(),
            );
        }
        if *uses_tls {
            let TlsFiles {
                authority,
                identity,
            } = &self.tls_files;
            let config = weir_tls::build_client_config(authority.as_deref(), identity.as_ref())
                .map_err(|error| ServiceError::permanent(self.name(), error))?;
            let config = TlsConfiguration::Rustls(Arc::new(config));
            options.set_transport(Transport::tls_with_config(config));
        }
        Ok(options)
    }
}
