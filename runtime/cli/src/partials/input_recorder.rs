//! Wraps a source, and computes the fingerprints of its inputs while they are read.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::{
    CellError, Chunk, ChunkedSource, Column, FileOffset, Message, Output, Partition,
    PartitionReader, Records, Source,
};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::input_fingerprint::{FileFingerprint, InputFingerprint};

/// Every record up to this line is sampled. After that, one record in this many is.
const SAMPLE_INTERVAL: u64 = 1024;
/// The number of leading records that distinguish an appended file from an overwritten one.
const LEADING_RECORD_COUNT: usize = 16;

/// The fingerprint of one partition while it is read. Chunks arrive in any order.
#[derive(Default)]
struct InputSample {
    name: String,
    file: Option<FileFingerprint>,
    record_count: u64,
    text_bytes: u64,
    record_hashes_by_line: BTreeMap<u64, u64>,
}

impl InputSample {
    fn add_output(&mut self, output: &Output) {
        for message in &output.messages {
            match message {
                Message::Records(records) => self.add_records(records),
                Message::Rejected(rejected) => self.record_count += rejected.row_count as u64,
                _ => {}
            }
        }
    }

    fn add_records(&mut self, records: &Records) {
        self.record_count += records.row_count as u64;
        let columns = records.column_views();
        let mut row = 0;
        while row < records.row_count {
            let line = records.sequence_numbers.get(row).line();
            if line <= SAMPLE_INTERVAL || line.is_multiple_of(SAMPLE_INTERVAL) {
                self.record_hashes_by_line
                    .insert(line, hash_record(&columns, row));
                row += 1;
            } else {
                row =
                    find_first_row_from_line(records, row, line.next_multiple_of(SAMPLE_INTERVAL));
            }
        }
    }

    fn to_fingerprint(&self) -> InputFingerprint {
        let mut hasher = Xxh3Default::new();
        self.record_hashes_by_line.hash(&mut hasher);
        InputFingerprint {
            name: self.name.clone(),
            record_count: self.record_count,
            text_bytes: self.text_bytes,
            sample_hash: hasher.finish(),
            leading_record_hashes: self
                .record_hashes_by_line
                .values()
                .copied()
                .take(LEADING_RECORD_COUNT)
                .collect(),
            file: self.file.clone(),
        }
    }
}

fn hash_record(columns: &[Column<'_>], row: usize) -> u64 {
    let mut text = String::new();
    for column in columns {
        // Writing to a string cannot fail.
        let _ = write!(text, "{}\0", column.get(row));
    }
    xxh3_64(text.as_bytes())
}

/// Binary search for the first row at or after `start_row` whose line is at least `line`.
fn find_first_row_from_line(records: &Records, start_row: usize, line: u64) -> usize {
    let mut low = start_row;
    let mut high = records.row_count;
    while low < high {
        let middle = low.midpoint(high);
        if records.sequence_numbers.get(middle).line() < line {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// Collects the fingerprints of what a source reads. Clones share them.
#[derive(Clone, Default)]
pub struct InputRecorder(Arc<Mutex<Vec<InputSample>>>);

impl InputRecorder {
    /// Returns a source that reads `source` and reports to this recorder.
    pub fn wrap_source(&self, source: Arc<dyn ChunkedSource>) -> Arc<dyn Source> {
        Arc::new(RecordingSource {
            source,
            recorder: self.clone(),
        })
    }

    /// Returns the fingerprints of the inputs that had records.
    pub fn get_fingerprints(&self) -> Vec<InputFingerprint> {
        self.0
            .lock()
            .iter()
            .filter(|sample| sample.record_count > 0)
            .map(InputSample::to_fingerprint)
            .collect()
    }
}

struct RecordingSource {
    source: Arc<dyn ChunkedSource>,
    recorder: InputRecorder,
}

impl RecordingSource {
    fn fingerprint_file(
        &self,
        index: usize,
        partition: &Partition,
    ) -> Result<Option<FileFingerprint>, CellError> {
        let (Some(length), Ok(metadata)) =
            (partition.byte_count, std::fs::metadata(&partition.name))
        else {
            return Ok(None);
        };
        let mut hasher = Xxh3Default::new();
        (metadata.dev(), metadata.ino(), metadata.created().ok()).hash(&mut hasher);
        let content_hash = self.source.compute_fingerprint(index, length)?;
        let is_compressed = self.source.read_prefix(index)?.is_compressed;
        Ok(Some(FileFingerprint {
            id: hasher.finish(),
            length,
            content_hash,
            is_compressed,
        }))
    }
}

impl ChunkedSource for RecordingSource {
    fn list_partitions(&self) -> Result<Vec<Partition>, CellError> {
        let partitions = self.source.list_partitions()?;
        for (index, partition) in partitions.iter().enumerate() {
            let file = self.fingerprint_file(index, partition)?;
            self.recorder.0.lock().push(InputSample {
                name: partition.name.clone(),
                file,
                ..InputSample::default()
            });
        }
        Ok(partitions)
    }

    fn open_partition(
        &self,
        partition: usize,
        from: FileOffset,
        chunk_bytes: usize,
    ) -> Result<Arc<dyn PartitionReader>, CellError> {
        let reader = self.source.open_partition(partition, from, chunk_bytes)?;
        Ok(Arc::new(RecordingReader {
            reader,
            partition,
            recorder: self.recorder.clone(),
        }))
    }

    fn finish(&self) -> Result<(), CellError> {
        self.source.finish()
    }
}

struct RecordingReader {
    reader: Arc<dyn PartitionReader>,
    partition: usize,
    recorder: InputRecorder,
}

impl PartitionReader for RecordingReader {
    fn next(&self, buffer: &mut Vec<u8>) -> Option<Chunk> {
        let chunk = self.reader.next(buffer)?;
        let partition = self.partition;
        let recorder = self.recorder.clone();
        {
            let sample = &mut recorder.0.lock()[partition];
            sample.text_bytes = sample.text_bytes.max(chunk.end.bytes);
        }
        let outputs = chunk.outputs.inspect(move |output| {
            if let Ok(output) = output {
                recorder.0.lock()[partition].add_output(output);
            }
        });
        Some(Chunk {
            outputs: Box::new(outputs),
            ..chunk
        })
    }
}
