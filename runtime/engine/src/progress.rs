//! The engine's part of a checkpoint: record counts, timers and the offsets of bounded sources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::{
    CellError, ChunkedSource, FileOffset, Partition, RecordCounts, SourceOffsets, state,
};
use xxhash_rust::xxh3::xxh3_64;

/// The progress of a system, apart from the state of its cells. Each map is keyed by cell name.
// Checkpoints store the fields of all types in this file in the order of their declaration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The record counts of each cell.
    pub counts: BTreeMap<String, RecordCounts>,
    /// The next tick of each timer, in microseconds since 1970.
    pub timers: BTreeMap<String, i64>,
    /// The progress of each bounded source.
    pub sources: BTreeMap<String, SourceProgress>,
}

/// The input that one bounded source has consumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceProgress {
    /// The partitions of a [`ChunkedSource`], by name.
    pub(crate) partitions: BTreeMap<String, PartitionProgress>,
    /// The schema statistics of a [`ChunkedSource`], or the [`SourceOffsets`] of any other source.
    pub(crate) source_state: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PartitionProgress {
    pub offset: FileOffset,
    /// The fingerprint of the bytes before `offset`. It is computed when a checkpoint is taken.
    fingerprint: Option<u64>,
    prefix: PrefixDigest,
}

/// Identifies the start of a partition, whatever the partition's name or compression.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct PrefixDigest {
    length: usize,
    hash: u64,
}

impl PrefixDigest {
    fn new(prefix: &[u8]) -> Self {
        Self {
            length: prefix.len(),
            hash: xxh3_64(prefix),
        }
    }

    fn matches_start_of(&self, bytes: &[u8]) -> bool {
        bytes.get(..self.length).map(xxh3_64) == Some(self.hash)
    }
}

impl PartitionProgress {
    pub fn advance_to(&mut self, offset: FileOffset) {
        self.offset = offset;
        self.fingerprint = None;
    }

    fn has_started(&self) -> bool {
        self.offset != FileOffset::default()
    }

    /// Returns whether partition `index` of `source` starts with the bytes that were consumed.
    fn matches_partition(&self, source: &dyn ChunkedSource, index: usize) -> bool {
        source.compute_fingerprint(index, self.offset.read).ok() == self.fingerprint
    }
}

impl SourceProgress {
    /// Returns whether any partition of a [`ChunkedSource`] has been read from.
    pub fn has_started(&self) -> bool {
        self.partitions.values().any(PartitionProgress::has_started)
    }

    /// Returns whether a source that is not chunked has stored its offsets.
    pub fn has_opaque_offsets(&self) -> bool {
        self.partitions.is_empty() && !self.source_state.is_empty()
    }

    /// Assigns the stored offsets to the current `partitions` of `source`, and returns whether any
    /// of those has been read from. A partition keeps its offset if it has grown, or has been
    /// renamed or compressed.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if a partition has changed in any other way, since some of its
    /// old records have been counted. Fails too if a partition cannot be read, or not read twice.
    pub fn match_partitions(
        &mut self,
        source: &dyn ChunkedSource,
        partitions: &[Partition],
    ) -> Result<bool, CellError> {
        let mut stored = std::mem::take(&mut self.partitions);
        stored.retain(|_, progress| progress.has_started());

        let mut unmatched = Vec::new();
        for (index, Partition { name, byte_count }) in partitions.iter().enumerate() {
            let Some(byte_count) = *byte_count else {
                return Err(CellError::Data(format!(
                    "{name} cannot be read again after a crash; name a regular file"
                )));
            };
            match stored.get(name) {
                Some(progress) if progress.matches_partition(source, index) => {
                    self.partitions.extend(stored.remove_entry(name));
                }
                _ => unmatched.push((index, name, byte_count)),
            }
        }

        for &(index, name, byte_count) in &unmatched {
            let prefix = source.read_prefix(index)?;
            let mut progress = PartitionProgress {
                prefix: PrefixDigest::new(&prefix.bytes),
                ..PartitionProgress::default()
            };
            let is_renamed = |old_name: &String, old: &mut PartitionProgress| {
                old_name != name
                    && old.prefix.matches_start_of(&prefix.bytes)
                    && (prefix.is_compressed || old.matches_partition(source, index))
            };
            if let Some((old_name, old)) = stored.extract_if(.., is_renamed).next() {
                tracing::info!(
                    "{name} is a rename of {old_name}, whose records are not counted again"
                );
                progress.offset = old.offset;
                if prefix.is_compressed {
                    progress.offset.read = byte_count;
                }
            }
            self.partitions.insert(name.clone(), progress);
        }

        for (_, name, _) in unmatched {
            if stored.contains_key(name) {
                return Err(CellError::State(format!(
                    "{name} has changed since its records were counted"
                )));
            }
        }
        let has_started = self.has_started();
        // A file that is temporarily missing must not be counted again when it reappears.
        self.partitions.append(&mut stored);
        Ok(has_started)
    }

    /// Computes the fingerprint of each partition that has advanced since the last call.
    pub(crate) fn update_fingerprints(
        &mut self,
        source: &dyn ChunkedSource,
        partitions: &[Partition],
    ) {
        for (index, partition) in partitions.iter().enumerate() {
            if let Some(progress) = self.partitions.get_mut(&partition.name)
                && progress.fingerprint.is_none()
            {
                // A file that has since been deleted gets a fingerprint that matches no file.
                let fingerprint = source.compute_fingerprint(index, progress.offset.read);
                progress.fingerprint = Some(fingerprint.unwrap_or(0));
            }
        }
    }

    /// Returns the offsets of a source that is not chunked.
    pub(crate) fn load_offsets(&self) -> Result<SourceOffsets, CellError> {
        if self.source_state.is_empty() {
            return Ok(SourceOffsets::new());
        }
        state::decode(&self.source_state)
    }

    pub(crate) fn store_offsets(&mut self, offsets: &SourceOffsets) -> Result<(), CellError> {
        self.source_state = state::encode(offsets)?;
        Ok(())
    }
}
