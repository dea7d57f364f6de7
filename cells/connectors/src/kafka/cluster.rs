//! The connection settings of a Kafka cell.

use std::sync::Arc;

use indexmap::IndexMap;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{BuildContext, ConfigError};

use super::client::{ClientEvents, KafkaConsumer};
use crate::service::tls::TlsFiles;
use crate::service::{Credentials, ServiceError};

const MAX_TOPIC_BYTES: usize = 249;

/// The defaults of both sources and sinks.
const COMMON_PROPERTIES: [(&str, &str); 3] = [
    ("client.id", "weir"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "5000"),
];
/// The properties on which the delivery guarantees depend. `options` cannot set them.
const FIXED_PROPERTIES: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "false"),
    ("auto.offset.reset", "error"),
    ("enable.idempotence", "true"),
    ("acks", "all"),
];
/// Aliases of the fixed properties, and properties that would circumvent them.
const RESERVED_PROPERTIES: [&str; 5] = [
    "auto.commit.enable",
    "request.required.acks",
    "transactional.id",
    "group.id",
    "delivery.report.only.error",
];

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[serde(rename = "PLAIN", alias = "plain")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256", alias = "scram-sha-256")]
    Scram256,
    #[serde(rename = "SCRAM-SHA-512", alias = "scram-sha-512")]
    Scram512,
}

impl SaslMechanism {
    fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram256 => "SCRAM-SHA-256",
            Self::Scram512 => "SCRAM-SHA-512",
        }
    }
}

/// A string or a list of strings.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a string such as \"localhost:9092\", or a list of such strings"
)]
pub enum Brokers {
    One(String),
    Many(Vec<String>),
}

/// Declares a settings struct, and adds the keys for the topic and the connection.
macro_rules! with_cluster_keys {
    ($(#[$attribute:meta])* pub struct $name:ident { $($keys:tt)* }) => {
        $crate::service::tls::with_tls_keys! {
            $(#[$attribute])*
            pub struct $name {
                /// The bootstrap brokers, each as `host:port`: a list, or a comma-separated string.
                brokers: $crate::kafka::cluster::Brokers,
                /// The topic.
                topic: String,
                $($keys)*
                /// A property of librdkafka, as in `options."fetch.max.bytes" = 1048576`.
                #[serde(default)]
                options: indexmap::IndexMap<String, serde_json::Value>,
                /// The SASL user name.
                username: Option<String>,
                /// The SASL password.
                password: Option<String>,
                /// The SASL mechanism; by default `PLAIN`.
                mechanism: Option<$crate::kafka::cluster::SaslMechanism>,
                /// Whether to use TLS. By default, true if `username` or any `tls_` key is set.
                tls: Option<bool>,
            }
        }

        impl $name {
            fn build_cluster(
                &self,
                default_properties: &[(&str, &str)],
                context: &mut weir_core::BuildContext<'_>,
            ) -> $crate::kafka::cluster::Cluster {
                use $crate::kafka::cluster::{Cluster, SecuritySettings};

                let mut cluster =
                    Cluster::new(&self.brokers, &self.topic, default_properties, context);
                let security = SecuritySettings {
                    tls: self.tls,
                    tls_files: self.build_tls_files(context),
                    credentials: $crate::service::Credentials {
                        username: self.username.clone(),
                        password: self.password.clone(),
                    },
                    mechanism: self.mechanism,
                };
                cluster.apply_security(security, context);
                cluster.apply_options(&self.options, context);
                cluster
            }
        }
    };
}

pub(super) use with_cluster_keys;

/// The keys for encryption and authentication.
pub struct SecuritySettings {
    pub tls: Option<bool>,
    pub tls_files: TlsFiles,
    pub credentials: Credentials,
    pub mechanism: Option<SaslMechanism>,
}

/// A topic, and the client configuration that reaches it.
#[derive(Clone)]
pub struct Cluster {
    pub config: ClientConfig,
    pub topic: String,
    /// The topic and the brokers, for messages.
    pub name: String,
}

/// Describes `error` without the value of a rejected property, which may be a password.
fn describe_error(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, message, ..) | KafkaError::ClientCreation(message) => message,
        other => match other.rdkafka_error_code() {
            Some(code) => code.to_string(),
            None => other.to_string(),
        },
    }
}

fn is_valid_topic(topic: &str) -> bool {
    let is_valid_char = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=MAX_TOPIC_BYTES).contains(&topic.len()) && topic.chars().all(is_valid_char)
}

/// Checks one entry of the key `options`.
fn check_property(key: &str, value: &str) -> Result<(), ConfigError> {
    let name = key.trim_start_matches("topic.");
    let is_fixed = FIXED_PROPERTIES.iter().any(|(fixed, _)| *fixed == name);
    if is_fixed || RESERVED_PROPERTIES.contains(&name) {
        return Err(ConfigError::new(format!("Weir sets `{key}` itself")).with_hint("remove it"));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(error) => Err(ConfigError::new(describe_error(error))
            .with_hint("see librdkafka's list of properties, and quote a name that has dots")),
    }
}

impl Cluster {
    pub fn new(
        brokers: &Brokers,
        topic: &str,
        default_properties: &[(&str, &str)],
        context: &mut BuildContext<'_>,
    ) -> Self {
        let mut brokers = match brokers {
            Brokers::One(list) => list.replace(' ', ""),
            Brokers::Many(list) => list.join(","),
        };
        if brokers.is_empty() || brokers.contains(['@', '/']) {
            let error = ConfigError::new("the value is not a list of brokers")
                .with_hint("write it like `one:9092,two:9092`");
            context.report_error(&["brokers"], error);
            brokers.clear();
        }
        if !is_valid_topic(topic) {
            let error = ConfigError::new(format!("`{topic}` is not the name of a topic"))
                .with_hint("use letters, digits, `.`, `_` and `-`");
            context.report_error(&["topic"], error);
        }
        let mut config = ClientConfig::new();
        for properties in [
            &COMMON_PROPERTIES[..],
            &FIXED_PROPERTIES,
            default_properties,
        ] {
            for (key, value) in properties {
                config.set(*key, *value);
            }
        }
        config.set("bootstrap.servers", &brokers);
        Self {
            config,
            topic: topic.to_owned(),
            name: format!("the topic `{topic}` at {brokers}"),
        }
    }

    pub fn apply_security(&mut self, settings: SecuritySettings, context: &mut BuildContext<'_>) {
        let SecuritySettings {
            tls,
            tls_files,
            credentials,
            mechanism,
        } = settings;
        let uses_tls = tls.unwrap_or(tls_files.is_set() || credentials.username.is_some());
        let mut protocol = if uses_tls { "ssl" } else { "plaintext" }.to_owned();
        if let (Some(username), Some(password)) = (&credentials.username, &credentials.password) {
            let mechanism = mechanism.unwrap_or(SaslMechanism::Plain);
            self.config
                .set("sasl.username", username)
                .set("sasl.password", password)
                .set("sasl.mechanism", mechanism.as_str());
            protocol.insert_str(0, "sasl_");
        } else if credentials.is_set() || mechanism.is_some() {
            let error = ConfigError::new("SASL needs both `username` and `password`");
            context.report_error(&["username"], error.with_hint("set both"));
        }
        if tls_files.is_set() && !uses_tls {
            let error = ConfigError::new("`tls` is false, but keys for TLS are set");
            context.report_error(
                &["tls"],
                error.with_hint("remove `tls`, or the `tls_` keys"),
            );
        }
        let ca_location = match &tls_files.authority {
            Some(path) => path.display().to_string(),
            // The bundled OpenSSL does not know the location of the system's certificates.
            None => "probe".into(),
        };
        self.config
            .set("security.protocol", protocol)
            .set("ssl.ca.location", ca_location);
        if let Some(identity) = tls_files.identity {
            self.config
                .set(
                    "ssl.certificate.location",
                    identity.certificate_path.to_string_lossy(),
                )
                .set("ssl.key.location", identity.key_path.to_string_lossy());
        }
    }

    pub fn apply_options(
        &mut self,
        options: &IndexMap<String, serde_json::Value>,
        context: &mut BuildContext<'_>,
    ) {
        for (key, value) in options {
            let value = match value.as_str() {
                Some(text) => text.to_owned(),
                None => value.to_string(),
            };
            match check_property(key, &value) {
                Ok(()) => _ = self.config.set(key, value),
                Err(error) => context.report_error(&["options", key], error),
            }
        }
    }

    /// Converts `error`, and adds the last connection failure in `events`.
    pub fn convert_error(&self, error: KafkaError, events: Option<&ClientEvents>) -> ServiceError {
        let is_config_error = matches!(
            error,
            KafkaError::ClientConfig(..) | KafkaError::ClientCreation(_)
        );
        let mut cause = describe_error(error);
        if let Some(connection_error) = events.and_then(ClientEvents::get_connection_error) {
            cause = format!("{cause}; {connection_error}");
        }
        if is_config_error {
            ServiceError::permanent(&self.name, cause)
        } else {
            ServiceError::transient(&self.name, cause)
        }
    }

    pub fn create_consumer(&self) -> Result<Arc<KafkaConsumer>, ServiceError> {
        self.config
            .create_with_context(ClientEvents::default())
            .map(Arc::new)
            .map_err(|error| self.convert_error(error, None))
    }
}
