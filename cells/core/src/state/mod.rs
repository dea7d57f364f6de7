//! Saved state. A cell saves into numbered segments, each a log of entries, so a checkpoint can hold just what changed.

mod backend;
mod bucket_store;
mod changelog;
mod convert;
mod files;
mod layout;
mod memory;
mod stored_batch;

pub use backend::{MemoryBackend, RestoreEntry, StateBackend};
use bincode::de::{BorrowDecode, BorrowDecoder};
use bincode::error::DecodeError;
use bincode::serde::BorrowCompat;
pub use bucket_store::{
    BucketPage, BucketSnapshot, BucketStore, BucketTableChange, BucketWrite, StagedWrites,
    StoredBucket,
};
pub use changelog::Changelog;
pub use convert::convert_number;
pub use files::{StateFile, StateFiles, StateStorage, TemporaryFiles};
pub use layout::{ResultDefinition, StateLayout};
pub use memory::{CacheReservation, MemoryPool, TableReservation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use stored_batch::StoredBatch;

use crate::CellError;

/// Identifies one append-only log of a cell's state. Segments are restored in ascending order.
pub type SegmentId = u64;

/// One change to a cell's saved state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateChange {
    /// Adds an entry to a segment.
    Append(SegmentId, Vec<u8>),
    /// Deletes all entries of the segments in this range.
    Clear(std::ops::RangeInclusive<SegmentId>),
}

/// The segment in which a cell that numbers its releases keeps the count. It outlives the rest of the cell's state, so
/// that no number is used twice.
pub const HISTORY_SEGMENT: SegmentId = u32::MAX as SegmentId;

/// Collects the changes of one cell at one checkpoint.
#[derive(Default)]
pub struct StateWriter {
    /// The changes to segments, in order.
    pub changes: Vec<StateChange>,
    /// The changes to bucket tables.
    pub bucket_changes: Vec<BucketTableChange>,
    /// All files that the saved state refers to, including those of earlier checkpoints. Some may
    /// still be being written.
    pub files: Vec<std::sync::Arc<StateFile>>,
    /// The number of keys in the state, if known. At 0, a reload may drop the state without confirmation.
    pub key_count: Option<u64>,
}

impl StateWriter {
    /// Adds an entry to a segment.
    ///
    /// # Errors
    /// Fails if the entry cannot be serialized.
    pub fn append(&mut self, segment: SegmentId, entry: &impl Serialize) -> Result<(), CellError> {
        self.changes
            .push(StateChange::Append(segment, encode(entry)?));
        Ok(())
    }

    /// Replaces all entries of `segment` with `entry`.
    ///
    /// # Errors
    /// Fails if the entry cannot be serialized.
    pub fn replace(&mut self, segment: SegmentId, entry: &impl Serialize) -> Result<(), CellError> {
        self.clear(segment..=segment);
        self.append(segment, entry)
    }

    /// Deletes all entries of `segments`.
    pub fn clear(&mut self, segments: std::ops::RangeInclusive<SegmentId>) {
        self.changes.push(StateChange::Clear(segments));
    }
}

/// Encodes `value` with bincode.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, CellError> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .map_err(|error| CellError::State(error.to_string()))
}

/// Like [`encode`], but appends to `output`.
///
/// # Errors
/// Fails if the value cannot be serialized.
pub fn encode_into(value: &impl Serialize, output: &mut Vec<u8>) -> Result<(), CellError> {
    match bincode::serde::encode_into_std_write(value, output, bincode::config::standard()) {
        Ok(_) => Ok(()),
        Err(error) => Err(CellError::State(error.to_string())),
    }
}

/// Like [`encode`], into a buffer that starts with `capacity` bytes, so that a large value is not
/// copied as the buffer grows.
///
/// # Errors
///
/// Fails if `value` cannot be serialized.
pub fn encode_with_capacity(value: &impl Serialize, capacity: usize) -> Result<Vec<u8>, CellError> {
    let mut bytes = Vec::with_capacity(capacity);
    encode_into(value, &mut bytes)?;
    Ok(bytes)
}

const DECODE_LIMIT: usize = usize::MAX / 2;

/// A value whose allocations are bounded by the input length, which is the decoder's context.
///
/// Bincode allocates a string before reading it, so a corrupt length would abort the process. Its limit is a
/// compile-time constant, so this type first consumes the part of the limit that the input cannot justify.
struct Bounded<T>(T);

impl<'de, T: Deserialize<'de>> BorrowDecode<'de, usize> for Bounded<T> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = usize>>(
        decoder: &mut D,
    ) -> Result<Self, DecodeError> {
        // A number counts at its full width, though it may be stored in one byte.
        let allowed = decoder.context().saturating_mul(size_of::<u128>());
        decoder.claim_bytes_read(DECODE_LIMIT.saturating_sub(allowed))?;
        BorrowCompat::borrow_decode(decoder).map(|BorrowCompat(value)| Self(value))
    }
}

/// Decodes the output of [`encode`]. Fails if `bytes` has trailing bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CellError> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        (_, remaining) => Err(CellError::State(format!(
            "{} trailing bytes",
            remaining.len()
        ))),
    }
}

/// Reads the value at the start of `bytes`, and returns it with the remaining bytes.
pub fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), CellError> {
    let config = bincode::config::standard().with_limit::<DECODE_LIMIT>();
    match bincode::borrow_decode_from_slice_with_context(bytes, config, bytes.len()) {
        Ok((Bounded(value), byte_count)) => Ok((value, &bytes[byte_count..])),
        Err(error) => Err(CellError::State(error.to_string())),
    }
}

/// Bytes that serde copies whole, where a `Vec<u8>` would go one by one.
pub type Bytes = serde_bytes::ByteBuf;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_rejects_length_beyond_input() {
        let length = encode(&(1_u64 << 60)).unwrap();
        assert!(decode::<String>(&length).is_err() && decode::<Bytes>(&length).is_err());
    }

    #[test]
    fn decode_accepts_one_byte_wide_integers() {
        assert_eq!(
            decode::<[i128; 32]>(&encode(&[0_i128; 32]).unwrap()).unwrap(),
            [0; 32]
        );
    }
}
