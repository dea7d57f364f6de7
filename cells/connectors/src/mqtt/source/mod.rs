//! The `mqtt_source` cell.

mod reader;

use std::sync::Arc;

use indexmap::IndexMap;
use rumqttc::v5::mqttbytes::valid_filter;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellError, CellKind, ConfigError, Origin,
    PartitionId, Source, SourceOffsets, SourceReader,
};
use weir_formats::{FieldLocation, FieldSpec, MessageDecoder, MessageFormat, SourceKind};

use self::reader::MqttReader;
use super::broker::{Broker, generate_client_id, with_broker_keys};
use super::session::do_filters_overlap;
use crate::service;

/// The index of the source's only partition.
const PARTITION: u32 = 0;

/// A string or a list of strings.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a string such as \"meters/+/reading\", or a list of such strings"
)]
enum Topics {
    One(String),
    Many(Vec<String>),
}

with_broker_keys! {
    /// Subscribes to MQTT topics, at least once: a message is acknowledged only when it is on disk.
    ///
    /// The session is persistent, so the broker queues the messages that arrive while Weir is down.
    /// Route the records to a `dedupe` for exact totals. A field can be `from` `@topic`, `@topic.N`
    /// (one level, counted from 0), `@header.NAME` (a user property), or `@payload`, which is the
    /// whole message, such as a bare number.
    pub struct MqttSourceSettings {
        /// A topic filter such as `meters/+/reading`, or a list of filters that do not overlap.
        topic: Topics,
        /// The fields to read, each with its type.
        #[serde(default)]
        fields: IndexMap<String, FieldSpec>,
        /// By default `json`. A message may hold several records.
        format: Option<MessageFormat>,
        /// Strings that are read as null.
        #[serde(default)]
        nulls: Vec<String>,
        /// How long the broker keeps the session while Weir is disconnected.
        #[serde(default = "default_session_expiry")]
        session_expiry: String,
        /// A file source. Its files are always read before the first message.
        after: Option<String>,
    }
}

fn default_session_expiry() -> String {
    "30 days".into()
}

fn check_filters(filters: &[String], context: &mut BuildContext<'_>) {
    if filters.is_empty() || !filters.iter().all(|filter| valid_filter(filter)) {
        let error = ConfigError::new("the value is not a topic filter")
            .with_hint("`+` matches one whole level, and a final `#` matches all remaining levels");
        context.report_error(&["topic"], error);
    }
    for (index, filter) in filters.iter().enumerate() {
        let mut earlier_filters = filters[..index].iter();
        if let Some(earlier) = earlier_filters.find(|other| do_filters_overlap(other, filter)) {
            let error = ConfigError::new(format!(
                "a message for both `{earlier}` and `{filter}` would be counted twice"
            ));
            let error = error.with_hint("keep only the wider filter");
            context.report_error(&["topic", &index.to_string()], error);
        }
    }
}

/// Checks that each `@topic.N` in `decoder` names a level that some filter can match.
fn check_topic_levels(
    decoder: &MessageDecoder,
    filters: &[String],
    context: &mut BuildContext<'_>,
) {
    for field in &decoder.schema().fields {
        let name = field.name.as_str();
        let location = &field.from;
        let FieldLocation::Topic(Some(level)) = *location else {
            continue;
        };
        let has_level =
            |filter: &String| filter.ends_with('#') || filter.split('/').count() > level;
        if !filters.iter().any(has_level) {
            let error = ConfigError::new(format!("the topic has no level {level}"));
            context.report_error(
                &["fields", name],
                error.with_hint("the first is `@topic.0`"),
            );
        }
    }
}

impl CellKind for MqttSourceSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies {
            after: self.after.clone(),
            is_unbounded: true,
            ..CellDependencies::default()
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let filters = match &self.topic {
            Topics::One(filter) => vec![filter.clone()],
            Topics::Many(filters) => filters.clone(),
        };
        check_filters(&filters, context);
        let session_expiry =
            service::parse_duration("session_expiry", &self.session_expiry, context);
        let broker = self.build_broker(context);
        let decoder = MessageDecoder::build(
            &self.fields,
            &self.nulls,
            &self.format.clone().unwrap_or_default(),
            SourceKind::Mqtt,
            context,
        )?;
        check_topic_levels(&decoder, &filters, context);
        let fields = decoder.schema().to_fields();
        let origin = Origin {
            name: filters.join(", ").into(),
            unit: Some("message"),
            partition: PartitionId {
                cell: context.id(),
                index: PARTITION,
            },
        };
        let source = MqttSource {
            broker: broker?,
            filters,
            client_id: self.client_id.clone(),
            generated_client_id: generate_client_id(),
            session_expiry_seconds: session_expiry.as_secs().try_into().unwrap_or(u32::MAX),
            decoder,
            origin,
        };
        Some(BuiltCell::source(fields, source))
    }
}

struct MqttSource {
    broker: Broker,
    filters: Vec<String>,
    client_id: Option<String>,
    /// The id to use if neither the spec nor the stored session has one.
    generated_client_id: String,
    session_expiry_seconds: u32,
    decoder: MessageDecoder,
    origin: Origin,
}

impl Source for MqttSource {
    fn is_bounded(&self) -> bool {
        false
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        Ok(Box::new(MqttReader::open(self, offsets)?))
    }
}
