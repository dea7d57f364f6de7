//! Writes a run. Several threads can write different sections at once.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_core::CellError;
use weir_core::state::{self, StateFile};
use xxhash_rust::xxh3::xxh3_64;

use super::filter::{BloomFilter, FilterSize};
use super::format::RunFormat;
use super::rows::SortedRows;
use super::run::{BlockIndex, Extent, Footer, Run, SectionInfo, include_time};
use crate::columns::MergeableColumns;

/// A block of several rows is not much larger than this, so that reading one key is cheap.
const TARGET_BLOCK_BYTES: usize = 32 << 10;
const WRITE_BUFFER_BYTES: usize = 512 << 10;
/// A durable file is synced at this interval. One sync of a large file would delay the syncs of the
/// ingest log.
const SYNC_INTERVAL_BYTES: u64 = 16 << 20;

/// Appends the checksum of `buffer[start..]` to `buffer`.
fn append_checksum(buffer: &mut Vec<u8>, start: usize) {
    let checksum = xxh3_64(&buffer[start..]);
    buffer.extend_from_slice(&checksum.to_le_bytes());
}

pub(crate) struct RunWriter<'a, C> {
    format: &'a RunFormat<C>,
    file: Arc<StateFile>,
    filter_size: FilterSize,
    byte_count: AtomicU64,
}

impl<'a, C: MergeableColumns> RunWriter<'a, C> {
    /// `file` must be empty.
    pub fn new(format: &'a RunFormat<C>, file: Arc<StateFile>, filter_size: FilterSize) -> Self {
        Self {
            format,
            file,
            filter_size,
            byte_count: AtomicU64::new(0),
        }
    }

    /// Starts a section of at most `max_row_count` rows.
    pub fn start_section(&self, max_row_count: usize) -> SectionWriter<'_, C> {
        let has_filter = self.format.has_lookups();
        SectionWriter {
            run: self,
            info: SectionInfo::default(),
            index: BlockIndex::default(),
            filter: has_filter.then(|| BloomFilter::with_capacity(max_row_count, self.filter_size)),
            buffer: Vec::new(),
            first_buffered_block: 0,
            block_row_count: self.format.get_max_block_rows(),
        }
    }

    /// Appends `bytes` to the file, and returns their offset.
    fn append(&self, bytes: &[u8]) -> Result<u64, CellError> {
        let length = bytes.len() as u64;
        let offset = self.byte_count.fetch_add(length, Relaxed);
        let file = self.file.as_file();
        let mut result = file.write_all_at(bytes, offset);
        let is_sync_due = offset / SYNC_INTERVAL_BYTES != (offset + length) / SYNC_INTERVAL_BYTES;
        if is_sync_due && self.file.is_durable() {
            result = result.and_then(|()| file.sync_data());
        }
        match result {
            Ok(()) => Ok(offset),
            Err(error) => Err(CellError::io("write", self.file.describe_location())(error)),
        }
    }

    /// Writes the footer, and opens the run. `sections` has one entry for each shard.
    pub fn finish(self, sections: Vec<SectionInfo>) -> Result<Run, CellError> {
        let mut footer = state::encode(&Footer { sections })?;
        append_checksum(&mut footer, 0);
        footer.extend_from_slice(&(footer.len() as u64).to_le_bytes());
        self.append(&footer)?;
        Run::open(self.file, self.byte_count.into_inner())
    }
}

pub(crate) struct SectionWriter<'a, C> {
    run: &'a RunWriter<'a, C>,
    info: SectionInfo,
    index: BlockIndex,
    filter: Option<BloomFilter>,
    buffer: Vec<u8>,
    /// From this block on, the offsets in `index` are relative to `buffer`.
    first_buffered_block: usize,
    /// The number of rows for the next block. It adapts to the size of the rows.
    block_row_count: usize,
}

impl<C: MergeableColumns> SectionWriter<'_, C> {
    /// Appends `rows`, whose sort keys must be greater than all previous ones.
    pub fn write_rows(&mut self, rows: &SortedRows<C>) -> Result<(), CellError> {
        self.info.row_count += rows.len() as u64;
        for row in 0..rows.len() {
            self.info.tombstone_count += u64::from(rows.is_tombstone(row));
            let time = rows.get_time(self.run.format.order, row);
            include_time(&mut self.info.times, time);
        }
        if let Some(filter) = &mut self.filter {
            for &sort_key in &rows.sort_keys {
                filter.insert(sort_key);
            }
        }
        let mut start = 0;
        while start < rows.len() {
            start = self.try_write_block(rows, start)?;
        }
        Ok(())
    }

    /// Writes a block that begins at the row `start`, and returns its end. If the block is far too
    /// large, it only lowers `block_row_count`, and returns `start`.
    fn try_write_block(&mut self, rows: &SortedRows<C>, start: usize) -> Result<usize, CellError> {
        let mut end = rows.len().min(start + self.block_row_count);
        while end - start > 1 && rows.count_key_bytes(start..end) > TARGET_BLOCK_BYTES {
            end = start + (end - start) / 2;
        }
        let is_divisible = end - start > 1;
        while end < rows.len() && rows.sort_keys[end] == rows.sort_keys[end - 1] {
            end += 1;
        }
        let offset = self.buffer.len();
        rows.encode_block(start..end, &mut self.buffer)?;
        let byte_count = self.buffer.len() - offset;
        let fitting_row_count = (end - start) * TARGET_BLOCK_BYTES / byte_count;
        if byte_count > 4 * TARGET_BLOCK_BYTES && is_divisible {
            self.block_row_count = fitting_row_count.min(self.block_row_count / 2).max(1);
            self.buffer.truncate(offset);
            return Ok(start);
        }
        self.block_row_count = fitting_row_count.clamp(1, self.run.format.get_max_block_rows());

        append_checksum(&mut self.buffer, offset);
        let length = u32::try_from(self.buffer.len() - offset)
            .map_err(|_| CellError::Data("the state of one key exceeds 4 GiB".into()))?;
        self.index.first_sort_keys.push(rows.sort_keys[start]);
        self.index.offsets.push(offset as u64);
        self.index.lengths.push(length);
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.flush_blocks()?;
        }
        Ok(end)
    }

    fn flush_blocks(&mut self) -> Result<(), CellError> {
        let base_offset = self.run.append(&self.buffer)?;
        for offset in &mut self.index.offsets[self.first_buffered_block..] {
            *offset += base_offset;
        }
        self.first_buffered_block = self.index.offsets.len();
        self.buffer.clear();
        Ok(())
    }

    /// Writes the content of `buffer` as one part.
    fn flush_part(&mut self) -> Result<Extent, CellError> {
        append_checksum(&mut self.buffer, 0);
        let extent = Extent {
            offset: self.run.append(&self.buffer)?,
            length: self.buffer.len() as u64,
        };
        self.buffer.clear();
        Ok(extent)
    }

    pub fn finish(mut self) -> Result<SectionInfo, CellError> {
        self.flush_blocks()?;
        state::encode_into(&self.index, &mut self.buffer)?;
        self.info.index = self.flush_part()?;
        if let Some(filter) = &self.filter {
            filter.write_bytes(&mut self.buffer);
            self.info.filter = Some(self.flush_part()?);
        }
        Ok(self.info)
    }
}
