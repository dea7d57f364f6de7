//! Finds the newest stored state of each key of a batch.

use std::ops::Range;
use std::sync::Arc;

use weir_core::CellError;
use weir_core::state::MemoryPool;

use super::filter::{BloomFilter, FilterProbe};
use super::format::RunFormat;
use super::layer::{Layer, LayerContent};
use super::rows::Block;
use super::run::{CachedFilter, Run};
use crate::columns::MergeableColumns;
use crate::keyed_state::KeyedState;
use crate::keys::Keys;

/// The number of keys that are probed in one filter while they are prefetched from the next.
const PROBE_CHUNK_KEYS: usize = 64;

/// A key that is not in the in-memory table.
pub(crate) struct MissingKey {
    pub row: u32,
    pub sort_key: u64,
    /// The id of the state that receives the stored state.
    pub target_id: u32,
}

/// The keys of one shard of a batch that must be loaded.
pub(crate) struct LookupRequest<'a> {
    pub shard: usize,
    pub keys: &'a Keys,
    /// The rows of `keys` that belong to `shard`.
    pub rows: Range<usize>,
    /// Distinct keys among `rows`.
    pub missing_keys: Vec<MissingKey>,
}

impl<'a> LookupRequest<'a> {
    /// Requests all `rows` of `keys`, which are distinct. `sort_keys` has one entry for each key.
    /// The target ids are consecutive from 0.
    pub fn for_rows(shard: usize, keys: &'a Keys, rows: Range<usize>, sort_keys: &[u64]) -> Self {
        let create_key = |(row, target_id): (usize, u32)| MissingKey {
            row: row as u32,
            sort_key: sort_keys[row],
            target_id,
        };
        Self {
            shard,
            keys,
            missing_keys: rows.clone().zip(0..).map(create_key).collect(),
            rows,
        }
    }
}

/// A lookup in progress.
struct Lookup<'a, C> {
    format: &'a RunFormat<C>,
    request: LookupRequest<'a>,
    /// One entry for each missing key.
    is_found: Vec<bool>,
    states: &'a mut C,
    block_buffer: Vec<u8>,
}

/// Initializes the `states` of the missing keys of `request` with their newest states in `layers`,
/// which have no tombstones. A state that has been removed by time may be returned too.
pub(super) fn load_newest_states<C: MergeableColumns>(
    format: &RunFormat<C>,
    layers: &[Layer<C>],
    memory: &Arc<MemoryPool>,
    request: LookupRequest<'_>,
    states: &mut C,
) -> Result<(), CellError> {
    let mut filters = vec![None; layers.len()];
    for (index, layer) in layers.iter().enumerate().rev() {
        if let Some(run) = layer.as_run() {
            filters[index] = load_filter(run, &layers[..index], request.shard, memory)?;
        }
    }
    let candidates_by_layer = probe_filters(&filters, &request.missing_keys);
    let key_count = request.missing_keys.len();
    let mut lookup = Lookup {
        format,
        request,
        is_found: vec![false; key_count],
        states,
        block_buffer: Vec::new(),
    };
    for (index, layer) in layers.iter().enumerate().rev() {
        match &layer.content {
            LayerContent::Table(shards) => lookup.search_table(&shards[lookup.request.shard].state),
            LayerContent::Run(run) if filters[index].is_some() => {
                lookup.search_run(run, candidates_by_layer[index].iter().copied())?;
            }
            LayerContent::Run(run) => lookup.search_run(run, 0..key_count)?,
        }
    }
    Ok(())
}

/// Returns, for each of `filters` that is present, the indexes of the `keys` that pass it.
fn probe_filters(filters: &[Option<Arc<CachedFilter>>], keys: &[MissingKey]) -> Vec<Vec<usize>> {
    let mut candidates_by_layer = vec![Vec::new(); filters.len()];
    let present_filters: Vec<(usize, &BloomFilter)> = (0..)
        .zip(filters)
        .filter_map(|(layer, cached)| Some((layer, &cached.as_ref()?.filter)))
        .collect();
    let Some(&(_, first_filter)) = present_filters.first() else {
        return candidates_by_layer;
    };
    let mut probes = Vec::with_capacity(keys.len().min(PROBE_CHUNK_KEYS));
    for (first_index, chunk) in (0..)
        .step_by(PROBE_CHUNK_KEYS)
        .zip(keys.chunks(PROBE_CHUNK_KEYS))
    {
        probes.clear();
        for key in chunk {
            let probe = FilterProbe::new(key.sort_key);
            first_filter.prefetch(&probe);
            probes.push(probe);
        }
        for (position, &(layer, filter)) in present_filters.iter().enumerate() {
            let next_filter = present_filters
                .get(position + 1)
                .map_or(filter, |next| next.1);
            for (index, probe) in (first_index..).zip(&probes) {
                next_filter.prefetch(probe);
                if filter.may_contain(probe) {
                    candidates_by_layer[layer].push(index);
                }
            }
        }
    }
    candidates_by_layer
}

/// Returns the filter of `shard` in `run`. If the cache is full, the filter replaces that of a
/// larger run among `older_layers`, because any filter saves the same number of reads.
fn load_filter<C: MergeableColumns>(
    run: &Run,
    older_layers: &[Layer<C>],
    shard: usize,
    memory: &Arc<MemoryPool>,
) -> Result<Option<Arc<CachedFilter>>, CellError> {
    let filter = run.load_filter(shard, memory)?;
    let mut older_runs = older_layers.iter().filter_map(Layer::as_run);
    if filter.is_none()
        && older_runs
            .any(|older| older.byte_count > 2 * run.byte_count && older.evict_filter(shard))
    {
        return run.load_filter(shard, memory);
    }
    Ok(filter)
}

impl<C: MergeableColumns> Lookup<'_, C> {
    fn search_table(&mut self, table: &KeyedState<C>) {
        let LookupRequest {
            keys,
            rows,
            missing_keys,
            ..
        } = &self.request;
        let ids: Vec<_> = table.key_table.find_uncached(keys, rows.clone()).collect();
        let mut source_ids = Vec::new();
        let mut target_ids = Vec::new();
        for (key, is_found) in missing_keys.iter().zip(&mut self.is_found) {
            if let Some(id) = ids[key.row as usize - rows.start]
                && !std::mem::replace(is_found, true)
            {
                source_ids.push(id);
                target_ids.push(key.target_id);
            }
        }
        self.states
            .merge(&target_ids, &table.states, &source_ids, 0);
    }

    /// Reads each block of `run` that may have one of the `candidates`, once. They are indexes of
    /// missing keys.
    fn search_run(
        &mut self,
        run: &Run,
        candidates: impl Iterator<Item = usize>,
    ) -> Result<(), CellError> {
        let LookupRequest {
            shard,
            keys,
            missing_keys,
            ..
        } = &self.request;
        let mut candidates_by_block = Vec::new();
        for candidate in candidates.filter(|&candidate| !self.is_found[candidate]) {
            let block = run
                .load_index(*shard)?
                .find_block(missing_keys[candidate].sort_key);
            candidates_by_block.extend(block.map(|block| (block, candidate)));
        }
        if candidates_by_block.is_empty() {
            return Ok(());
        }
        candidates_by_block.sort_unstable();

        let index = run.load_index(*shard)?;
        let mut key_bytes = Vec::new();
        let mut block_states = self.format.create_states();
        for block_candidates in candidates_by_block.chunk_by(|left, right| left.0 == right.0) {
            let extent = index.get_extent(block_candidates[0].0);
            let block = Block::parse(run.read(extent, &mut self.block_buffer)?)?;
            let mut is_loaded = false;
            for &(_, candidate) in block_candidates {
                let key = &missing_keys[candidate];
                key_bytes.clear();
                keys.write_bytes(key.row as usize, &mut key_bytes);
                let Some(source_id) = block.find_row(key.sort_key, &key_bytes) else {
                    continue;
                };
                if !std::mem::replace(&mut is_loaded, true) {
                    block.load_states(&mut block_states)?;
                }
                self.is_found[candidate] = true;
                self.states
                    .merge(&[key.target_id], &block_states, &[source_id], 0);
            }
        }
        Ok(())
    }
}
