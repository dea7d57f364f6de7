//! One file of an ingest log, with entries that have consecutive sequence numbers.
//!
//! Each entry is a header followed by a stored value. The header has the sequence number, the
//! length of the value, and a checksum of both.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use crate::checksum::verify_checksum;
use crate::error::StoreError;

const HEADER_BYTES: usize = 24;

struct Header {
    sequence: u64,
    length: u64,
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.sequence.to_le_bytes(), self.length.to_le_bytes()].concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// Returns `None` if `bytes` fails its checksum.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let ([sequence, length, checksum], []) = bytes.as_chunks() else {
            return None;
        };
        (xxh3_64(&bytes[..16]).to_le_bytes() == *checksum).then(|| Self {
            sequence: u64::from_le_bytes(*sequence),
            length: u64::from_le_bytes(*length),
        })
    }
}

fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

/// The index of one file.
#[derive(Clone)]
pub(super) struct Segment {
    pub path: PathBuf,
    pub first_sequence: u64,
    /// The offset of the end of each entry.
    end_offsets: Vec<u64>,
}

impl Segment {
    pub fn new(path: PathBuf, first_sequence: u64) -> Self {
        Self {
            path,
            first_sequence,
            end_offsets: Vec::new(),
        }
    }

    /// Indexes and syncs an existing file. A torn last entry was never acknowledged, and is ignored.
    pub fn load(path: PathBuf, first_sequence: u64) -> Result<Self, StoreError> {
        let file = File::open(&path)?;
        let file_length = file.metadata()?.len();
        let mut segment = Self::new(path, first_sequence);
        while let value_start = segment.get_length() + HEADER_BYTES as u64
            && value_start <= file_length
        {
            match Header::decode(&read_range(&file, segment.get_length(), value_start)?) {
                Some(header)
                    if header.sequence == segment.get_next_sequence()
                        && header.length <= file_length - value_start =>
                {
                    segment.end_offsets.push(value_start + header.length);
                }
                _ => break,
            }
        }
        let tail = read_range(&file, segment.get_length(), file_length)?;
        segment.check_tail(&tail)?;
        // An entry that was followed by another write had been synced, and so cannot be torn.
        let has_later_write = tail.iter().any(|&byte| byte != 0);
        if !segment.end_offsets.is_empty() && !has_later_write {
            let last_value = segment.read_value(&file, segment.get_next_sequence() - 1)?;
            if verify_checksum(&last_value, "").is_err() {
                segment.end_offsets.pop();
            }
        }
        // The previous process may have been killed between a write and its sync.
        file.sync_data()?;
        Ok(segment)
    }

    /// Fails if `tail`, which follows the last valid entry, has the header of a later entry.
    fn check_tail(&self, tail: &[u8]) -> Result<(), StoreError> {
        let sequence = self.get_next_sequence();
        let mut headers = tail.windows(HEADER_BYTES).filter_map(Header::decode);
        if headers.any(|header| header.sequence > sequence) {
            return Err(StoreError::Corrupt(format!(
                "entry {sequence} in {} is missing",
                self.path.display()
            )));
        }
        Ok(())
    }

    pub fn get_next_sequence(&self) -> u64 {
        self.first_sequence + self.end_offsets.len() as u64
    }

    /// Returns the size in bytes of all entries.
    fn get_length(&self) -> u64 {
        self.end_offsets.last().copied().unwrap_or(0)
    }

    /// Reads the stored value of the entry `sequence`, which must be in this segment.
    pub fn read_value(&self, file: &File, sequence: u64) -> io::Result<Vec<u8>> {
        let index = (sequence - self.first_sequence) as usize;
        let start = self.end_offsets[..index].last().copied().unwrap_or(0);
        read_range(file, start + HEADER_BYTES as u64, self.end_offsets[index])
    }

    /// Writes and syncs the next entry. After an error, no entry may be appended to `file`.
    pub fn append_value(&mut self, file: &File, value: &[u8]) -> io::Result<()> {
        let header = Header {
            sequence: self.get_next_sequence(),
            length: value.len() as u64,
        };
        let start = self.get_length();
        let value_start = start + HEADER_BYTES as u64;
        let result = file
            .write_all_at(&header.encode(), start)
            .and_then(|()| file.write_all_at(value, value_start))
            .and_then(|()| file.sync_data());
        match result {
            Ok(()) => self.end_offsets.push(value_start + header.length),
            // If this fails too, a later segment overrides the entry.
            Err(_) => drop(file.set_len(start)),
        }
        result
    }
}
