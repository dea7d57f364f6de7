//! The stored position of a sink that writes to a service.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use weir_core::state::{self, StoredBatch};
use weir_core::{CellError, Delivery, RefusedRow};
use xxhash_rust::xxh3::xxh3_128;

/// The prefix of a format 2 position. Format 1 starts with a bincode integer, whose first byte is
/// never 255.
const FORMAT_2_PREFIX: [u8; 2] = [255, 2];

/// The receipts in the target database that the position of a `sql_sink` accounts for.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptCursor {
    /// The number of the last receipt, or 0.
    pub last_number: i64,
    /// The orphaned receipts, as long as any of their rows has not been matched.
    pub orphaned: Vec<RangeInclusive<i64>>,
}

/// The progress of a sink.
// The fields are stored in this order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SinkPosition {
    /// Identifies the sink among all others, including those of a state directory that was
    /// re-created.
    pub stream_id: u128,
    /// The number of rows that were accepted or refused.
    pub sent_count: u64,
    /// The number of rows that were refused.
    pub refused_count: u64,
    /// The hash of the batch that `batch_offset` and `split_ends` refer to.
    pub batch_hash: u64,
    /// The index of the next row to send.
    pub batch_offset: usize,
    /// While a refused request is bisected: the end index of each pending request, with the next
    /// one last.
    pub split_ends: Vec<usize>,
    /// Used by an unkeyed `sql_sink`.
    pub receipts: ReceiptCursor,
}

impl SinkPosition {
    pub fn new() -> Self {
        Self {
            stream_id: uuid::Uuid::new_v4().as_u128(),
            ..Self::default()
        }
    }

    /// Returns `None` if `bytes` is empty, or is the position of another type of sink.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        if let Some(bytes) = bytes.strip_prefix(&FORMAT_2_PREFIX) {
            return state::decode(bytes).ok();
        }
        let (stream_id, sent_count, batch_hash, batch_offset) = state::decode(bytes).ok()?;
        Some(Self {
            stream_id,
            sent_count,
            batch_hash,
            batch_offset,
            ..Self::default()
        })
    }

    pub fn encode(&self) -> Result<Vec<u8>, CellError> {
        Ok([&FORMAT_2_PREFIX[..], &state::encode(self)?].concat())
    }

    /// Returns the id of `rows` at this position. Different rows get a different id, even after a
    /// backup was restored.
    pub fn compute_id(&self, rows: &StoredBatch) -> Result<String, CellError> {
        let bytes = state::encode(&(self.stream_id, self.sent_count, xxh3_128(&rows.encode()?)))?;
        Ok(
            uuid::Builder::from_random_bytes(xxh3_128(&bytes).to_be_bytes())
                .into_uuid()
                .to_string(),
        )
    }

    /// Moves to the first row of the batch with `batch_hash`.
    pub fn start_batch(&mut self, batch_hash: u64) {
        self.batch_hash = batch_hash;
        self.batch_offset = 0;
        self.split_ends.clear();
    }

    /// Returns the result of a delivery that ends at this position.
    pub fn into_delivery(
        mut self,
        is_done: bool,
        refused_rows: Vec<RefusedRow>,
    ) -> Result<Delivery, CellError> {
        if is_done {
            self.start_batch(0);
        }
        self.refused_count += refused_rows.len() as u64;
        let position = self.encode()?;
        Ok(if !refused_rows.is_empty() {
            Delivery::Refused {
                position,
                is_done,
                rows: refused_rows,
            }
        } else if is_done {
            Delivery::Done(position)
        } else {
            Delivery::Moved(position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_both_formats() {
        let format_1 = [&[254][..], &u128::MAX.to_le_bytes(), &[40, 9, 3]].concat();
        let decoded = SinkPosition::decode(&format_1).unwrap();
        let reencoded = SinkPosition::decode(&decoded.encode().unwrap()).unwrap();
        for position in [decoded, reencoded] {
            assert_eq!(position.stream_id, u128::MAX);
            assert_eq!(
                (
                    position.sent_count,
                    position.batch_hash,
                    position.batch_offset
                ),
                (40, 9, 3)
            );
        }
    }
}
