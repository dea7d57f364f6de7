//! Saves and restores a [`ProvisionalInput`]. The field order of each struct is part of the store
//! format.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::{self, Bytes, HISTORY_SEGMENT, SegmentId, StateWriter};
use weir_core::{CellError, CellId, CumulativeRelease, KeyValues, ReleaseId};

use super::stored::{Stored, decode_keys, encode_keys};
use super::{ProvisionalBatch, ProvisionalInput};
use crate::aggregate_state::AggregateState;
use crate::block_file::{Block, BlockExtent};

/// The segment whose only entry is a list of [`SavedBatch`].
pub const PROVISIONAL_SEGMENT: SegmentId = 0;
/// The segment whose only entry, if it has one, is a [`SavedUpstreamKeys`].
pub const UPSTREAM_KEYS_SEGMENT: SegmentId = HISTORY_SEGMENT - 1;

/// A provisional batch that is in memory.
#[derive(Serialize, Deserialize)]
struct SavedBatch {
    release: ReleaseId,
    bytes: Bytes,
}

#[derive(Serialize, Deserialize)]
struct SavedBlock {
    file_name: String,
    extent: BlockExtent,
}

impl From<&Block> for SavedBlock {
    fn from(block: &Block) -> Self {
        Self {
            file_name: block.file.name().to_owned(),
            extent: block.extent,
        }
    }
}

#[derive(Serialize, Deserialize)]
enum SavedKeyValues {
    Resident(Bytes),
    Spilled(SavedBlock),
}

fn save_keys(keys: &Stored<KeyValues>) -> Result<SavedKeyValues, CellError> {
    Ok(match keys {
        Stored::Resident(keys) => SavedKeyValues::Resident(encode_keys(keys)?.into()),
        Stored::Spilled(block) => SavedKeyValues::Spilled(block.into()),
    })
}

#[derive(Default, Serialize, Deserialize)]
struct SavedUpstreamKeys {
    /// The batches that are not in [`PROVISIONAL_SEGMENT`].
    spilled_batches: BTreeMap<ReleaseId, Vec<SavedBlock>>,
    /// One element for each batch, spilled or not.
    provisional: Vec<Option<SavedKeyValues>>,
    finalized: Vec<(ReleaseId, SavedKeyValues)>,
    expiring_cells: BTreeSet<CellId>,
}

impl<S: AggregateState> ProvisionalInput<S> {
    /// Adds the files that are in use to `writer`, as each checkpoint must.
    pub fn list_files(&self, writer: &mut StateWriter) {
        let batches = || self.batches.values().flatten();
        let upstream_keys = batches().filter_map(|provisional| provisional.upstream_keys.as_ref());
        let keys = upstream_keys.chain(self.finalized_keys.values().flatten());
        let batch_blocks = batches().filter_map(|provisional| provisional.batch.as_block());
        let blocks = batch_blocks.chain(keys.filter_map(Stored::as_block));
        let files: BTreeMap<_, _> = blocks
            .map(|block| (block.file.name(), &block.file))
            .collect();
        writer.files.extend(files.into_values().cloned());
    }

    pub fn save_state(&mut self, state: &S, writer: &mut StateWriter) -> Result<(), CellError> {
        let mut saved_batches = Vec::new();
        let mut saved_keys = SavedUpstreamKeys {
            expiring_cells: self.expiring_cells.clone(),
            ..SavedUpstreamKeys::default()
        };
        for (&release, batches) in &self.batches {
            for provisional in batches {
                match &provisional.batch {
                    Stored::Resident(batch) => {
                        let bytes = state.save_batch(batch)?.into();
                        saved_batches.push(SavedBatch { release, bytes });
                    }
                    Stored::Spilled(block) => {
                        saved_keys
                            .spilled_batches
                            .entry(release)
                            .or_default()
                            .push(block.into());
                    }
                }
                let keys = provisional.upstream_keys.as_ref().map(save_keys);
                saved_keys.provisional.push(keys.transpose()?);
            }
        }
        for (&release, batches) in &self.finalized_keys {
            for keys in batches {
                saved_keys.finalized.push((release, save_keys(keys)?));
            }
        }
        writer.replace(PROVISIONAL_SEGMENT, &saved_batches)?;
        writer.clear(UPSTREAM_KEYS_SEGMENT..=UPSTREAM_KEYS_SEGMENT);
        if !self.is_empty() || !saved_keys.finalized.is_empty() {
            writer.append(UPSTREAM_KEYS_SEGMENT, &saved_keys)?;
        }
        self.is_dirty = false;
        Ok(())
    }

    pub fn restore_batches(&mut self, state: &S, entry: &[u8]) -> Result<(), CellError> {
        for saved in state::decode::<Vec<SavedBatch>>(entry)? {
            let release = CumulativeRelease {
                id: saved.release,
                keys: None,
                may_expire: false,
            };
            self.add_batch(state, state.load_batch(&saved.bytes)?, release);
        }
        Ok(())
    }

    /// Must follow [`Self::restore_batches`].
    pub fn restore_upstream_keys(&mut self, state: &S, entry: &[u8]) -> Result<(), CellError> {
        let saved: SavedUpstreamKeys = state::decode(entry)?;
        let files = self.storage.files.clone();
        let mut open_files = BTreeMap::new();
        let mut open_block = |SavedBlock { file_name, extent }| {
            let file = match open_files.entry(file_name) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let file = files.open_file(entry.key())?;
                    entry.insert(file)
                }
            };
            Ok::<_, CellError>(Block {
                file: Arc::clone(file),
                extent,
            })
        };
        for (release, blocks) in saved.spilled_batches {
            let mut spilled = Vec::new();
            for block in blocks {
                spilled.push(ProvisionalBatch {
                    batch: Stored::Spilled(open_block(block)?),
                    upstream_keys: None,
                });
            }
            self.batches
                .entry(release)
                .or_default()
                .splice(..0, spilled);
            self.rebuild_summary(state, release)?;
        }

        let mut load_keys = |saved| match saved {
            SavedKeyValues::Resident(bytes) => decode_keys(&bytes).map(Stored::Resident),
            SavedKeyValues::Spilled(block) => open_block(block).map(Stored::Spilled),
        };
        for (provisional, keys) in self.batches.values_mut().flatten().zip(saved.provisional) {
            provisional.upstream_keys = keys.map(&mut load_keys).transpose()?;
        }
        self.expiring_cells = saved.expiring_cells;
        for (release, keys) in saved.finalized {
            self.finalized_keys
                .entry(release)
                .or_default()
                .push(load_keys(keys)?);
        }
        self.resident_bytes = self.measure_resident_bytes(state);
        Ok(())
    }
}
