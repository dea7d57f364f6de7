//! The position of a record in its source, which orders a retried record and a retained one.
//!
//! Each encoded row ends with a *trailer*: the position and then 1, or outside a daemon only 0.

use serde::{Deserialize, Serialize};
use weir_core::{CellId, Origin, Records};

/// The field order is part of the store format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct SourcePosition {
    /// The hash of the origin's name, or 0 if the position is unknown.
    origin_hash: u32,
    line: u64,
}

fn hash_origin(origin: &Origin) -> u32 {
    origin
        .unit
        .map_or(0, |_| (CellId::from_name(&origin.name).0 as u32).max(1))
}

impl SourcePosition {
    /// Returns the position of each of `records`.
    pub fn list_positions(records: &Records) -> Vec<Self> {
        let origin_hash = hash_origin(&records.origin);
        let get_position = |row| Self {
            origin_hash,
            line: records.sequence_numbers.get(row).line(),
        };
        (0..records.row_count).map(get_position).collect()
    }

    /// Returns `None` unless both positions are in the same origin.
    pub fn is_before(self, other: Self) -> Option<bool> {
        let is_comparable = self.origin_hash != 0 && self.origin_hash == other.origin_hash;
        is_comparable.then_some(self.line < other.line)
    }

    #[inline]
    pub fn write_trailer(position: Option<&Self>, output: &mut Vec<u8>) {
        if let Some(position) = position {
            output.extend_from_slice(&position.origin_hash.to_le_bytes());
            output.extend_from_slice(&position.line.to_le_bytes());
        }
        output.push(position.is_some().into());
    }

    /// Returns the position in the trailer of `row`, if it has one.
    pub fn read_trailer(row: &[u8]) -> Option<Self> {
        let (bytes, &line) = row.strip_suffix(&[1])?.split_last_chunk()?;
        Some(Self {
            origin_hash: u32::from_le_bytes(*bytes.last_chunk()?),
            line: u64::from_le_bytes(line),
        })
    }
}
