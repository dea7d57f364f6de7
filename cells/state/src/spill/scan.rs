//! Reads ranges of one shard from several layers, in pages of bounded size.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use weir_core::CellError;

use super::format::RunFormat;
use super::layer::{FrozenShard, Layer, LayerContent};
use super::merge::{RowMerger, Tombstones};
use super::rows::{Block, SortedRows};
use super::run::{Extent, Run};
use crate::columns::MergeableColumns;
use crate::key_order::SortKeyRanges;

/// A page has about this many rows, so that its merge stays in the CPU cache.
const PAGE_ROWS: usize = 8192;
/// A page has at least this many blocks for each layer, because the first and the last are also
/// decoded for the adjacent pages.
const MIN_PAGE_BLOCKS_PER_LAYER: usize = 4;
const MAX_PAGE_BYTES: u64 = 4 << 20;

enum SourceContent<C> {
    Rows(Arc<SortedRows<C>>),
    Run(Arc<Run>),
}

struct Source<C> {
    content: SourceContent<C>,
    removed_before: i64,
}

/// The layers of one shard, from oldest to newest. Its pages can be read in parallel.
pub(crate) struct ShardScan<C> {
    format: Arc<RunFormat<C>>,
    shard: usize,
    sources: Vec<Source<C>>,
}

impl<C: MergeableColumns> ShardScan<C> {
    /// Prepares to read `shard` of `layers`. `select` narrows a table to the keys that are needed.
    pub fn new(
        format: Arc<RunFormat<C>>,
        shard: usize,
        layers: &[Layer<C>],
        select: impl Fn(&FrozenShard<C>) -> FrozenShard<C>,
    ) -> Self {
        let mut scan = Self {
            format,
            shard,
            sources: Vec::new(),
        };
        for layer in layers {
            let removed_before = layer.removed_before;
            match &layer.content {
                LayerContent::Table(shards) => {
                    scan.add_table(&select(&shards[shard]), removed_before);
                }
                LayerContent::Run(run) => scan.sources.push(Source {
                    content: SourceContent::Run(run.clone()),
                    removed_before,
                }),
            }
        }
        scan
    }

    /// Adds `table` as the newest layer, without its rows before the time `removed_before`.
    pub fn add_table(&mut self, table: &FrozenShard<C>, removed_before: i64) {
        let mut add_rows = |rows| {
            self.sources.push(Source {
                content: SourceContent::Rows(Arc::new(rows)),
                removed_before,
            });
        };
        if let Some(tombstones) = table.tombstones.as_ref().filter(|keys| !keys.is_empty()) {
            add_rows(SortedRows::from_tombstones(&self.format, tombstones.keys()));
        }
        if table.count_states() > 0 {
            let state = table.state.clone();
            add_rows(SortedRows::from_state(
                self.format.order,
                state,
                table.list_ids(),
            ));
        }
    }

    /// Divides `ranges` into the ranges of each page.
    pub fn plan_pages(&self, ranges: &SortKeyRanges) -> Result<Vec<SortKeyRanges>, CellError> {
        let block_rows = self.format.get_max_block_rows();
        let mut blocks = Vec::new();
        for source in &self.sources {
            match &source.content {
                SourceContent::Rows(rows) => {
                    let first_sort_keys = rows.sort_keys.iter().step_by(block_rows);
                    blocks.extend(first_sort_keys.map(|&sort_key| (sort_key, 0)));
                }
                SourceContent::Run(run) => {
                    let index = run.load_index(self.shard)?;
                    for block in list_blocks(run, self.shard, ranges)? {
                        let length = u64::from(index.lengths[block]);
                        blocks.push((index.first_sort_keys[block], length));
                    }
                }
            }
        }
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        blocks.sort_unstable();

        let max_block_count =
            (PAGE_ROWS / block_rows).max(MIN_PAGE_BLOCKS_PER_LAYER * self.sources.len());
        let mut pages = Vec::new();
        let mut page_start = 0;
        let mut block_count = 0;
        let mut byte_count = 0;
        for (first_sort_key, length) in blocks {
            let is_full = block_count >= max_block_count || byte_count >= MAX_PAGE_BYTES;
            if is_full && first_sort_key > page_start {
                pages.push(intersect_ranges(ranges, page_start..=first_sort_key - 1));
                page_start = first_sort_key;
                block_count = 0;
                byte_count = 0;
            }
            block_count += 1;
            byte_count += length;
        }
        pages.push(intersect_ranges(ranges, page_start..=u64::MAX));
        pages.retain(|ranges| !ranges.is_empty());
        Ok(pages)
    }

    /// Merges the rows of all layers whose sort keys are in `ranges`.
    pub fn read_page(
        &self,
        ranges: &SortKeyRanges,
        tombstones: Tombstones,
    ) -> Result<SortedRows<C>, CellError> {
        let mut merger = RowMerger::new();
        let mut buffer = Vec::new();
        for source in &self.sources {
            let input = match &source.content {
                SourceContent::Rows(rows) => rows.clone(),
                SourceContent::Run(run) => Arc::new(self.read_blocks(run, ranges, &mut buffer)?),
            };
            let find_rows = |range| find_rows(&input.sort_keys, range);
            let is_retained = |&row: &usize| {
                source.removed_before == i64::MIN
                    || input.get_time(self.format.order, row) >= source.removed_before
            };
            let rows = ranges.iter().flat_map(find_rows).filter(is_retained);
            merger.add_input(input.clone(), rows);
        }
        Ok(merger.merge(&self.format, tombstones))
    }

    /// Decodes the blocks of `run` that overlap `ranges`. Adjacent blocks are read in one call.
    fn read_blocks(
        &self,
        run: &Run,
        ranges: &SortKeyRanges,
        buffer: &mut Vec<u8>,
    ) -> Result<SortedRows<C>, CellError> {
        let index = run.load_index(self.shard)?;
        let blocks = list_blocks(run, self.shard, ranges)?.into_iter();
        let extents: Vec<Extent> = blocks.map(|block| index.get_extent(block)).collect();
        let capacity = extents.len() * self.format.get_max_block_rows();
        let block_bytes: u64 = extents.iter().map(|extent| extent.length).sum();
        let states = self.format.create_states();
        let mut rows = SortedRows::with_capacity(states, capacity, block_bytes as usize);
        for adjacent in extents.chunk_by(|left, right| left.offset + left.length == right.offset) {
            let combined = Extent {
                offset: adjacent[0].offset,
                length: adjacent.iter().map(|extent| extent.length).sum(),
            };
            let mut remaining = run.read_unverified(combined, buffer)?;
            for extent in adjacent {
                let part;
                (part, remaining) = remaining.split_at(extent.length as usize);
                rows.append_block(&Block::parse(run.verify_checksum(part)?)?)?;
            }
        }
        Ok(rows)
    }
}

/// Lists the blocks of `shard` in `run` that overlap `ranges`, in ascending order.
fn list_blocks(run: &Run, shard: usize, ranges: &SortKeyRanges) -> Result<Vec<usize>, CellError> {
    let index = run.load_index(shard)?;
    let find_blocks = |range| index.find_blocks(range);
    let mut blocks: Vec<usize> = ranges.iter().flat_map(find_blocks).collect();
    blocks.dedup();
    Ok(blocks)
}

/// Returns the indexes of the ascending `sort_keys` that are in `range`.
fn find_rows(sort_keys: &[u64], range: &RangeInclusive<u64>) -> Range<usize> {
    let start = sort_keys.partition_point(|sort_key| sort_key < range.start());
    start..sort_keys.partition_point(|sort_key| sort_key <= range.end())
}

fn intersect_ranges(ranges: &SortKeyRanges, bounds: RangeInclusive<u64>) -> SortKeyRanges {
    let (&start, &end) = (bounds.start(), bounds.end());
    let first = ranges.partition_point(|range| *range.end() < start);
    let overlapping = ranges[first..].iter();
    overlapping
        .take_while(|range| *range.start() <= end)
        .map(|range| start.max(*range.start())..=end.min(*range.end()))
        .collect()
}
