//! Estimates the number of distinct keys in several layers, from a sample of their sort keys.

use std::collections::HashSet;

use weir_core::CellError;

use super::layer::{FrozenShard, Layer, LayerContent};
use super::rows::Block;
use super::run::Run;
use crate::columns::StateColumns;
use crate::key_order::{KeyOrder, SHARD_COUNT};

/// The sample is the lowest sort keys of this shard.
const SAMPLED_SHARD: usize = 0;
/// The sample has at most this many blocks of each run.
const SAMPLED_BLOCK_COUNT: usize = 8;

struct Sample {
    order: KeyOrder,
    /// The sample has the rows with a lower sort key.
    end: u64,
    live_sort_keys: HashSet<u64>,
    /// The number of rows other than tombstones.
    state_count: usize,
}

impl Sample {
    fn add_row(&mut self, sort_key: u64, is_tombstone: bool) {
        if is_tombstone {
            self.live_sort_keys.remove(&sort_key);
        } else if sort_key < self.end {
            self.live_sort_keys.insert(sort_key);
            self.state_count += 1;
        }
    }

    fn add_table<C: StateColumns>(&mut self, table: &FrozenShard<C>) {
        if let Some(tombstones) = &table.tombstones {
            for sort_key in self.order.compute_sort_keys(tombstones.keys()) {
                self.add_row(sort_key, true);
            }
        }
        let sort_keys = self.order.compute_sort_keys(table.state.keys());
        for id in table.list_ids() {
            self.add_row(sort_keys[id as usize], false);
        }
    }

    fn add_run(&mut self, run: &Run) -> Result<(), CellError> {
        let index = run.load_index(SAMPLED_SHARD)?;
        let mut buffer = Vec::new();
        for block in index.find_blocks(&(0..=self.end)) {
            let block = Block::parse(run.read(index.get_extent(block), &mut buffer)?)?;
            for row in 0..block.len() {
                self.add_row(block.get_sort_key(row), block.is_tombstone(row));
            }
        }
        Ok(())
    }
}

/// Estimates the number of keys in `layers` and in the `newest` table above them. The result is
/// exact if no key is in two layers, and is 0 only if there are no keys.
pub(crate) fn estimate_key_count<C: StateColumns>(
    order: KeyOrder,
    layers: &[Layer<C>],
    newest: &[FrozenShard<C>],
) -> Result<usize, CellError> {
    let mut state_count: usize = newest.iter().map(FrozenShard::count_states).sum();
    if layers.is_empty() {
        return Ok(state_count);
    }
    let mut sample = Sample {
        order,
        end: u64::MAX,
        live_sort_keys: HashSet::new(),
        state_count: 0,
    };
    for layer in layers {
        state_count += (0..SHARD_COUNT)
            .map(|shard| layer.count_states(shard))
            .sum::<usize>();
        if let Some(run) = layer.as_run()
            && let Some(&end) = run
                .load_index(SAMPLED_SHARD)?
                .first_sort_keys
                .get(SAMPLED_BLOCK_COUNT)
        {
            sample.end = sample.end.min(end);
        }
    }
    for layer in layers {
        match &layer.content {
            LayerContent::Table(shards) => sample.add_table(&shards[SAMPLED_SHARD]),
            LayerContent::Run(run) => sample.add_run(run)?,
        }
    }
    if let Some(table) = newest.get(SAMPLED_SHARD) {
        sample.add_table(table);
    }
    if sample.state_count == 0 {
        return Ok(state_count);
    }
    Ok((state_count * sample.live_sort_keys.len() / sample.state_count).max(1))
}
