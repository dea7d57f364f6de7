//! The `kafka_source` cell.

mod bounded;
mod end_offsets;
mod group;
mod partition_offset;
mod reader;
mod recovery;
mod verifier;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use indexmap::IndexMap;
use weir_core::time::TimeFormat;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellError, CellId, CellKind, ConfigError, Source,
    SourceOffsets, SourceReader,
};
use weir_formats::{FieldSpec, MessageDecoder, MessageFormat, SourceKind};

use self::bounded::BoundedReader;
use self::group::GroupMember;
use self::reader::KafkaReader;
use super::cluster::{Cluster, with_cluster_keys};

with_cluster_keys! {
    /// Reads all partitions of a Kafka topic, exactly once: its offsets are stored with the totals.
    ///
    /// `weir run` reads one partition after another, from `start` to the end offsets that it finds
    /// when it connects, and commits no offsets to `group`.
    ///
    /// Each partition has its own event time. A field can be `from` `@topic`, `@key`, `@partition`,
    /// `@offset`, `@timestamp`, `@header.NAME`, or `@payload`, which is the whole message.
    pub struct KafkaSourceSettings {
        /// The fields to read, each with its type.
        #[serde(default)]
        fields: IndexMap<String, FieldSpec>,
        /// By default `json`. A message may hold several records.
        format: Option<MessageFormat>,
        /// Strings that are read as null.
        #[serde(default)]
        nulls: Vec<String>,
        /// Where to begin when no offsets are stored: `earliest`, `latest`, or a time such as
        /// `2026-05-01T00:00:00Z`.
        #[serde(default = "default_start")]
        start: String,
        /// For the partition with this number: the offset at which to continue if the broker has
        /// deleted the next offset, or has truncated the log.
        #[serde(default)]
        resume_at: BTreeMap<String, u64>,
        /// A consumer group to which a daemon commits its offsets, for tools that monitor lag. They
        /// are never read back. Daemons with `--shared` join a group whose name starts with this.
        group: Option<String>,
        /// A file source. Its files are always read before the first message.
        after: Option<String>,
    }
}

fn default_start() -> String {
    "earliest".into()
}

/// The value of the key `start`.
#[derive(Clone, Copy)]
enum StartPosition {
    Earliest,
    Latest,
    Timestamp { millis: i64 },
}

impl StartPosition {
    fn parse(text: &str) -> Result<Self, ConfigError> {
        match &*text.to_lowercase() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => match TimeFormat::default().parse(text.as_bytes()) {
                Ok(micros) => Ok(Self::Timestamp {
                    millis: (micros.max(0) + 999) / 1000,
                }),
                Err(error) => Err(ConfigError::new(error.to_string())
                    .with_hint("give `earliest`, `latest` or a time")),
            },
        }
    }
}

impl KafkaSourceSettings {
    fn parse_resume_offsets(&self, context: &mut BuildContext<'_>) -> BTreeMap<usize, i64> {
        let mut offsets = BTreeMap::new();
        for (key, &offset) in &self.resume_at {
            match key.parse() {
                Ok(partition) => _ = offsets.insert(partition, offset as i64),
                Err(_) => context.report_error(
                    &["resume_at", key],
                    ConfigError::new(format!("`{key}` is not the number of a partition")),
                ),
            }
        }
        offsets
    }
}

impl CellKind for KafkaSourceSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies {
            after: self.after.clone(),
            is_unbounded: true,
            ..CellDependencies::default()
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let default_properties = [
            // librdkafka assigns partitions only to a consumer that has a group id.
            ("group.id", self.group.as_deref().unwrap_or("weir")),
            ("session.timeout.ms", "15000"),
            ("check.crcs", "true"),
            // Other requests to a broker wait behind a fetch.
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "5"),
            ("queued.min.messages", "300000"),
        ];
        let cluster = self.build_cluster(&default_properties, context);
        let start = context.ok_or_report(&["start"], StartPosition::parse(&self.start));
        let resume_offsets = self.parse_resume_offsets(context);
        let decoder = MessageDecoder::build(
            &self.fields,
            &self.nulls,
            &self.format.clone().unwrap_or_default(),
            SourceKind::Kafka,
            context,
        )?;
        let fields = decoder.schema().to_fields();
        let source = KafkaSource {
            cell: context.id(),
            cluster,
            decoder,
            start: start.unwrap_or(StartPosition::Earliest),
            resume_offsets,
            has_group: self.group.is_some(),
            is_bounded: !context.is_serving,
            is_topic_replaced: AtomicBool::new(false),
        };
        Some(BuiltCell::source(fields, source))
    }
}

struct KafkaSource {
    cell: CellId,
    cluster: Cluster,
    decoder: MessageDecoder,
    start: StartPosition,
    /// The key `resume_at`, by partition number.
    resume_offsets: BTreeMap<usize, i64>,
    has_group: bool,
    is_bounded: bool,
    /// Whether a reader has found that the stored offsets belong to another log.
    is_topic_replaced: AtomicBool,
}

impl Source for KafkaSource {
    fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        if self.is_bounded {
            return Ok(Box::new(BoundedReader::open(self, offsets)?));
        }
        let consumer = self.cluster.create_consumer()?;
        let reader = KafkaReader::open(self, consumer, offsets, None)?;
        reader.start_fetching()?;
        Ok(Box::new(reader))
    }

    fn check_group_support(&self) -> Result<(), ConfigError> {
        if self.has_group {
            Ok(())
        } else {
            Err(ConfigError::new("it names no consumer group").with_hint("set `group`"))
        }
    }

    fn join_group(self: Arc<Self>, group_tag: &str) -> Result<Arc<dyn Source>, CellError> {
        Ok(Arc::new(GroupMember::join(self, group_tag)?))
    }
}
