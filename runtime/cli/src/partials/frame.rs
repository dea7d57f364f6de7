//! The serialized form of a partial.
//!
//! | Bytes | Content |
//! |---|---|
//! | 8 | `WEIRPART` |
//! | 8 | The length of the remainder, little-endian |
//! | 8 | The XXH3 checksum of the remainder, little-endian |
//! | variable | The version of Weir and a newline |
//! | variable | The [`Frame`], as bincode |

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use weir_core::state::{self, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use super::error::PartialError;
use super::input_fingerprint::InputFingerprint;

const MAGIC: &[u8; 8] = b"WEIRPART";
const HEADER_BYTES: u64 = 16;
/// Partials are transient, so each version of Weir reads only its own.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\n");

/// Identifies one shard of one first-phase run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShardId {
    pub run_id: u128,
    pub shard_index: usize,
    pub shard_count: usize,
}

/// Rows that reached a sink in the first phase. The second phase writes them.
#[derive(Serialize, Deserialize)]
pub struct SinkBatch {
    /// An index into `PhaseBoundary::sinks`.
    pub sink_index: usize,
    /// An encoded `StoredBatch`.
    pub rows: Bytes,
}

/// A partial, or the file of `--round`.
#[derive(Default, Serialize, Deserialize)]
pub struct Frame {
    pub spec_fingerprint: u64,
    /// The shards that were merged into this frame. Empty in the file of `--round`.
    pub shards: Vec<ShardId>,
    /// The inputs of the runs in `shards`. Only shard 0 of a run carries them, because the final
    /// merge needs every shard.
    pub inputs: Vec<InputFingerprint>,
    /// For each mergeable cell, its state or, in the file of `--round`, the parameters of the
    /// next round.
    pub states: Vec<Bytes>,
    pub sink_batches: Vec<SinkBatch>,
}

impl Frame {
    pub fn is_round_file(&self) -> bool {
        self.shards.is_empty()
    }

    pub fn write_to(&self, writer: &mut impl Write) -> io::Result<()> {
        let encoded = state::encode(self).map_err(io::Error::other)?;
        let body = [VERSION.as_bytes(), &encoded].concat();
        let checksum = xxh3_64(&body).to_le_bytes();
        let length = (checksum.len() + body.len()) as u64;
        writer.write_all(&[*MAGIC, length.to_le_bytes(), checksum].concat())?;
        writer.write_all(&body)
    }

    /// Reads the next frame. Returns `None` at the end of the input.
    pub fn read_from(reader: &mut impl Read) -> Result<Option<Self>, PartialError> {
        let header = read_at_most(reader, HEADER_BYTES)?;
        if header.is_empty() {
            return Ok(None);
        }
        let Some(Ok(length)) = header.strip_prefix(MAGIC).map(<[u8; 8]>::try_from) else {
            return Err(PartialError::UnknownFormat);
        };
        let remainder = read_at_most(reader, u64::from_le_bytes(length))?;
        let body = match remainder.split_first_chunk() {
            Some((checksum, body)) if u64::from_le_bytes(*checksum) == xxh3_64(body) => body,
            _ => return Err(PartialError::ChecksumMismatch),
        };
        let encoded = body
            .strip_prefix(VERSION.as_bytes())
            .ok_or(PartialError::VersionMismatch)?;
        Ok(Some(state::decode(encoded)?))
    }
}

/// The buffer grows as bytes arrive, so a corrupt length cannot cause a huge allocation.
fn read_at_most(reader: &mut impl Read, byte_count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(byte_count).read_to_end(&mut bytes)?;
    Ok(bytes)
}
