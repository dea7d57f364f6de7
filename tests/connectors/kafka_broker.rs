//! A Kafka broker with one partition of the topic `usage`. Unlike librdkafka's mock, it can
//! truncate its log, re-create the topic, and limit the size of a record batch.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

const PRODUCE: i16 = 0;
const FETCH: i16 = 1;
const LIST_OFFSETS: i16 = 2;
const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const API_VERSIONS: i16 = 18;
const INIT_PRODUCER_ID: i16 = 22;
const OFFSET_FOR_LEADER_EPOCH: i16 = 23;
/// Each request type with the version that is implemented.
const VERSIONS: [(i16, i16); 8] = [
    (PRODUCE, 3),
    (FETCH, 11),
    (LIST_OFFSETS, 2),
    (METADATA, 12),
    (FIND_COORDINATOR, 0),
    (API_VERSIONS, 3),
    (INIT_PRODUCER_ID, 0),
    (OFFSET_FOR_LEADER_EPOCH, 2),
];
const OFFSET_OUT_OF_RANGE: i16 = 1;
const MESSAGE_TOO_LARGE: i16 = 10;
const FENCED_LEADER_EPOCH: i16 = 74;
/// A list of the one topic, up to the entry of its one partition.
const TOPIC_LIST: &[u8] = b"\0\0\0\x01\0\x05usage\0\0\0\x01";

/// Concatenates byte strings, and integers in network order.
macro_rules! encode {
    ($($part:expr),* $(,)?) => { [$(Encode::to_bytes(&$part)),*].concat() };
}

trait Encode {
    fn to_bytes(&self) -> Vec<u8>;
}

macro_rules! encode_integers {
    ($($ty:ty),*) => { $(impl Encode for $ty { fn to_bytes(&self) -> Vec<u8> { self.to_be_bytes().into() } })* };
}

encode_integers!(u8, i16, i32, u32, i64, u128);

impl<T: AsRef<[u8]> + ?Sized> Encode for &T {
    fn to_bytes(&self) -> Vec<u8> {
        self.as_ref().into()
    }
}

fn read_i32(bytes: &[u8], index: usize) -> i32 {
    i32::from_be_bytes(*bytes[index..].first_chunk().unwrap())
}

fn read_i64(bytes: &[u8], index: usize) -> i64 {
    i64::from_be_bytes(*bytes[index..].first_chunk().unwrap())
}

fn compute_crc32c(bytes: &[u8]) -> u32 {
    let shift_bit = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), shift_bit)
    })
}

/// Prefixes up to 63 bytes with their length as a zigzag varint.
fn prefix_length(bytes: &[u8]) -> Vec<u8> {
    assert!(bytes.len() < 64);
    encode![bytes.len() as u8 * 2, bytes]
}

struct RecordBatch {
    offsets: std::ops::Range<i64>,
    leader_epoch: i32,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Log {
    /// Zero means that the broker has no topic ids.
    pub topic_id: u128,
    pub max_batch_bytes: usize,
    leader_epoch: i32,
    end_offset: i64,
    batches: Vec<RecordBatch>,
}

impl Log {
    fn append_batch(&mut self, batch: &[u8]) {
        let offsets = self.end_offset..self.end_offset + i64::from(read_i32(batch, 57));
        let bytes = encode![
            offsets.start,
            &batch[8..12],
            self.leader_epoch,
            &batch[16..]
        ];
        self.end_offset = offsets.end;
        self.batches.push(RecordBatch {
            offsets,
            leader_epoch: self.leader_epoch,
            bytes,
        });
    }

    /// Appends a message that has no key. A message with no `payload` is a tombstone.
    pub fn append_message(&mut self, payload: Option<&str>, headers: &[(&[u8], &str)]) {
        let payload = payload.map_or(vec![1], |payload| prefix_length(payload.as_bytes()));
        let mut record = encode![b"\0\0\0\x01", &payload, headers.len() as u8 * 2];
        for (name, value) in headers {
            record.extend(encode![
                &prefix_length(name),
                &prefix_length(value.as_bytes())
            ]);
        }
        let body = encode![
            0_i16,
            0,
            0_i64,
            0_i64,
            -1_i64,
            -1_i16,
            -1,
            1,
            &prefix_length(&record)
        ];
        self.append_batch(&encode![
            0_i64,
            body.len() as i32 + 9,
            0,
            2_u8,
            compute_crc32c(&body),
            &body
        ]);
    }

    /// Appends `count` records with the fields `k` = `key` and `v` = 1.
    pub fn append_records(&mut self, key: &str, count: usize) {
        for _ in 0..count {
            self.append_message(Some(&format!(r#"{{"k":"{key}","v":1}}"#)), &[]);
        }
    }

    /// Elects a leader whose log ends at `end_offset`.
    pub fn elect_leader(&mut self, end_offset: i64) {
        self.batches.retain(|batch| batch.offsets.end <= end_offset);
        self.end_offset = end_offset;
        self.leader_epoch += 1;
    }

    /// Removes the message at `offset`, as compaction does.
    pub fn remove_message(&mut self, offset: i64) {
        self.batches.retain(|batch| batch.offsets.start != offset);
    }

    pub fn recreate_topic(&mut self) {
        *self = Self {
            topic_id: self.topic_id * 2,
            ..Self::default()
        };
    }

    /// Returns the response body for the request body `request`.
    fn build_response(&mut self, request_type: i16, request: &[u8], port: i32) -> Vec<u8> {
        // The fields of the partition follow its index.
        let partition_fields =
            |prefix_bytes: usize| &request[prefix_bytes + TOPIC_LIST.len() + 4..];
        match request_type {
            API_VERSIONS => {
                let entries = VERSIONS
                    .map(|(request_type, version)| encode![request_type, 0_i16, version, 0_u8]);
                encode![0_i16, VERSIONS.len() as u8 + 1, &entries.concat(), 0, 0_u8]
            }
            METADATA => {
                let broker = encode![1, b"\x0a127.0.0.1", port, b"\0\0"];
                let partition =
                    encode![0_i16, 0, 1, self.leader_epoch, 2_u8, 1, 2_u8, 1, b"\x01\0"];
                let topic = encode![
                    0_i16,
                    b"\x06usage",
                    self.topic_id,
                    b"\0\x02",
                    &partition,
                    0,
                    0_u8
                ];
                encode![
                    0_u8,
                    0,
                    2_u8,
                    &broker,
                    b"\x08cluster",
                    1,
                    2_u8,
                    &topic,
                    0_u8
                ]
            }
            FIND_COORDINATOR => encode![0_i16, 1, b"\0\x09127.0.0.1", port],
            INIT_PRODUCER_ID => encode![0, 0_i16, 1_i64, 0_i16],
            LIST_OFFSETS => {
                let is_earliest = read_i64(partition_fields(5), 0) == -2;
                encode![
                    0,
                    TOPIC_LIST,
                    0,
                    0_i16,
                    -1_i64,
                    if is_earliest { 0 } else { self.end_offset }
                ]
            }
            OFFSET_FOR_LEADER_EPOCH => {
                let epoch = read_i32(partition_fields(0), 4);
                let next_batch = self.batches.iter().find(|batch| batch.leader_epoch > epoch);
                encode![
                    0,
                    TOPIC_LIST,
                    0_i16,
                    0,
                    epoch,
                    next_batch.map_or(self.end_offset, |batch| batch.offsets.start)
                ]
            }
            FETCH => {
                let offset = read_i64(partition_fields(25), 4);
                let error = match read_i32(partition_fields(25), 0) {
                    epoch if (0..self.leader_epoch).contains(&epoch) => FENCED_LEADER_EPOCH,
                    _ if offset > self.end_offset => OFFSET_OUT_OF_RANGE,
                    _ => 0,
                };
                let batches = self
                    .batches
                    .iter()
                    .filter(|batch| error == 0 && batch.offsets.end > offset);
                let records: Vec<u8> = batches.flat_map(|batch| batch.bytes.clone()).collect();
                let offsets = encode![self.end_offset, self.end_offset, 0_i64];
                encode![
                    0,
                    0_i16,
                    0,
                    TOPIC_LIST,
                    0,
                    error,
                    &offsets,
                    0,
                    -1,
                    records.len() as i32,
                    &records
                ]
            }
            PRODUCE => {
                let batch = &partition_fields(8)[4..];
                let offset = self.end_offset;
                let is_too_large = batch.len() > self.max_batch_bytes;
                if !is_too_large {
                    self.append_batch(batch);
                }
                encode![
                    TOPIC_LIST,
                    0,
                    if is_too_large { MESSAGE_TOO_LARGE } else { 0 },
                    offset,
                    -1_i64,
                    0
                ]
            }
            _ => unreachable!("request type {request_type} is not announced"),
        }
    }
}

fn serve_connection(mut stream: TcpStream, log: &Weak<Mutex<Log>>) -> io::Result<()> {
    let port = stream.local_addr()?.port().into();
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut request)?;
        let request_type = i16::from(request[1]);
        if request_type == FETCH {
            // This simulates the wait for new messages.
            std::thread::sleep(Duration::from_millis(5));
        }
        let Some(log) = log.upgrade() else {
            return Ok(());
        };
        let client_id_bytes = usize::from(request[9]);
        let body = log.lock().unwrap().build_response(
            request_type,
            &request[10 + client_id_bytes..],
            port,
        );
        stream.write_all(&encode![body.len() as i32 + 4, &request[4..8], &body])?;
    }
}

pub struct FakeBroker {
    address: String,
    log: Arc<Mutex<Log>>,
}

impl FakeBroker {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let log = Arc::new(Mutex::new(Log {
            topic_id: 1,
            ..Log::default()
        }));
        let shared_log = Arc::downgrade(&log);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let log = shared_log.clone();
                std::thread::spawn(move || serve_connection(stream, &log));
            }
        });
        Self { address, log }
    }

    /// Returns the spec keys of a Kafka cell for the topic. `kind` is `source` or `sink`.
    pub fn format_keys(&self, kind: &str) -> String {
        format!(
            "type = 'kafka_{kind}'\nbrokers = '{}'\ntopic = 'usage'\n",
            self.address
        )
    }

    /// Clients see all changes that are made under one lock at once.
    pub fn lock_log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }
}
