//! Polls the end offsets of a topic on a separate thread, so that a broker that is down does not
//! delay the partitions of other brokers.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;

use crate::kafka::client::{KafkaConsumer, fetch_bounds, fetch_partition_count};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// An older response does not prove that an idle partition has no messages.
const MAX_RESPONSE_AGE: Duration = Duration::from_millis(1500);
/// The partition count is fetched once in this many polls.
const POLLS_PER_METADATA_REQUEST: u32 = 20;

/// The latest response of the brokers.
#[derive(Clone)]
pub struct EndOffsets {
    /// The end offset of each partition that the topic now has.
    pub offsets: Vec<i64>,
    /// The error of the last poll.
    pub error: Option<KafkaError>,
    fetched_at: Instant,
}

impl EndOffsets {
    fn new(offsets: Vec<i64>) -> Self {
        Self {
            offsets,
            error: None,
            fetched_at: Instant::now(),
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.error.is_none() && self.fetched_at.elapsed() < MAX_RESPONSE_AGE
    }
}

/// The handle of the polling thread, which stops when the handle is dropped.
pub struct EndOffsetPoller(Arc<Mutex<EndOffsets>>);

impl EndOffsetPoller {
    pub fn start(
        consumer: Arc<KafkaConsumer>,
        topic: String,
        initial_offsets: Vec<i64>,
    ) -> io::Result<Self> {
        let partition_count = initial_offsets.len();
        let latest = Arc::new(Mutex::new(EndOffsets::new(initial_offsets)));
        let weak_latest = Arc::downgrade(&latest);
        std::thread::Builder::new()
            .name("weir-kafka".into())
            .spawn(move || poll_until_dropped(&weak_latest, &consumer, &topic, partition_count))?;
        Ok(Self(latest))
    }

    pub fn get_latest(&self) -> EndOffsets {
        self.0.lock().clone()
    }
}

fn poll_until_dropped(
    latest: &Weak<Mutex<EndOffsets>>,
    consumer: &KafkaConsumer,
    topic: &str,
    initial_partition_count: usize,
) {
    for poll_number in (1..=POLLS_PER_METADATA_REQUEST).cycle() {
        std::thread::sleep(POLL_INTERVAL);
        if latest.strong_count() == 0 {
            return;
        }
        let partition_count = if poll_number == POLLS_PER_METADATA_REQUEST {
            fetch_partition_count(consumer.client(), topic)
        } else {
            Ok(initial_partition_count)
        };
        let response =
            partition_count.and_then(|count| fetch_bounds(consumer, topic, count, Offset::End));
        let Some(latest) = latest.upgrade() else {
            return;
        };
        match response {
            Ok(offsets) => *latest.lock() = EndOffsets::new(offsets),
            Err(error) => latest.lock().error = Some(error),
        }
    }
}
