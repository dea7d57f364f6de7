//! A run: an immutable file of keys and their partial states. Its layout is part of the store
//! format.
//!
//! Each shard has a *section*: blocks of sorted rows, a [`BlockIndex`], and optionally a Bloom
//! filter. The file ends with the [`Footer`] and its 64-bit length. Every part ends with its 64-bit
//! XXH3 checksum. Rows with equal sort keys are in the same block.

use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::CellError;
use weir_core::state::{self, CacheReservation, MemoryPool, StateFile};
use xxhash_rust::xxh3::xxh3_64;

use super::filter::BloomFilter;
use crate::key_order::SHARD_COUNT;

/// The position of one part of a file, including its checksum.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SectionInfo {
    /// The number of rows, including tombstones.
    pub row_count: u64,
    pub tombstone_count: u64,
    /// The minimum and maximum time of the rows, if there are any.
    pub times: Option<RangeInclusive<i64>>,
    pub index: Extent,
    pub filter: Option<Extent>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Footer {
    pub sections: Vec<SectionInfo>,
}

/// The blocks of one section, in the order of their rows.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BlockIndex {
    pub first_sort_keys: Vec<u64>,
    pub offsets: Vec<u64>,
    pub lengths: Vec<u32>,
}

impl BlockIndex {
    fn count_blocks_up_to(&self, sort_key: u64) -> usize {
        self.first_sort_keys.partition_point(|&key| key <= sort_key)
    }

    /// Returns the block that may have `sort_key`.
    pub fn find_block(&self, sort_key: u64) -> Option<usize> {
        self.count_blocks_up_to(sort_key).checked_sub(1)
    }

    /// Returns the blocks that may have a sort key in `range`.
    pub fn find_blocks(&self, range: &RangeInclusive<u64>) -> Range<usize> {
        self.find_block(*range.start()).unwrap_or(0)..self.count_blocks_up_to(*range.end())
    }

    pub fn get_extent(&self, block: usize) -> Extent {
        Extent {
            offset: self.offsets[block],
            length: self.lengths[block].into(),
        }
    }
}

pub(crate) struct CachedFilter {
    pub filter: BloomFilter,
    _reservation: CacheReservation,
}

/// The index and the filter are read on first use, so that opening a run is quick.
struct Section {
    info: SectionInfo,
    index: OnceLock<BlockIndex>,
    filter: Mutex<Option<Arc<CachedFilter>>>,
}

pub(crate) struct Run {
    file: Arc<StateFile>,
    sections: Vec<Section>,
    pub byte_count: u64,
    /// The minimum and maximum time of the rows, if there are any.
    pub times: Option<RangeInclusive<i64>>,
}

/// Extends the minimum and maximum in `times` to include `time`.
#[inline]
pub(crate) fn include_time(times: &mut Option<RangeInclusive<i64>>, time: i64) {
    *times = Some(match times {
        Some(times) => time.min(*times.start())..=time.max(*times.end()),
        None => time..=time,
    });
}

impl Run {
    /// Reads the footer of `file`, which has `byte_count` bytes.
    pub fn open(file: Arc<StateFile>, byte_count: u64) -> Result<Self, CellError> {
        let mut run = Self {
            file,
            sections: Vec::new(),
            byte_count,
            times: None,
        };
        let mut buffer = Vec::new();
        let length_extent = Extent {
            offset: byte_count.saturating_sub(8),
            length: 8,
        };
        let length_bytes = run.read_unverified(length_extent, &mut buffer)?;
        let length = length_bytes
            .first_chunk()
            .map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let offset = length_extent.offset.saturating_sub(length);
        let footer: Footer = state::decode(run.read(Extent { offset, length }, &mut buffer)?)?;
        if footer.sections.len() != SHARD_COUNT {
            return Err(run.create_corruption_error());
        }
        for info in footer.sections {
            if let Some(times) = &info.times {
                include_time(&mut run.times, *times.start());
                include_time(&mut run.times, *times.end());
            }
            run.sections.push(Section {
                info,
                index: OnceLock::new(),
                filter: Mutex::default(),
            });
        }
        Ok(run)
    }

    fn create_corruption_error(&self) -> CellError {
        CellError::State(format!("{} is corrupt", self.file.describe_location()))
            .with_hint("restore the state from a backup")
    }

    pub fn get_section_info(&self, shard: usize) -> &SectionInfo {
        &self.sections[shard].info
    }

    /// Reads `extent` into `buffer`, which only grows so that it is not zeroed again.
    pub fn read_unverified<'a>(
        &self,
        extent: Extent,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], CellError> {
        if extent.offset.saturating_add(extent.length) > self.byte_count {
            return Err(self.create_corruption_error());
        }
        let length = extent.length as usize;
        buffer.resize(buffer.len().max(length), 0);
        let bytes = &mut buffer[..length];
        match self.file.as_file().read_exact_at(bytes, extent.offset) {
            Ok(()) => Ok(bytes),
            Err(error) => Err(CellError::io("read", self.file.describe_location())(error)),
        }
    }

    /// Returns the content of `part` without its checksum.
    pub fn verify_checksum<'a>(&self, part: &'a [u8]) -> Result<&'a [u8], CellError> {
        match part.split_last_chunk() {
            Some((content, &checksum)) if xxh3_64(content).to_le_bytes() == checksum => Ok(content),
            _ => Err(self.create_corruption_error()),
        }
    }

    /// Returns the verified content of the part at `extent`.
    pub fn read<'a>(&self, extent: Extent, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], CellError> {
        self.verify_checksum(self.read_unverified(extent, buffer)?)
    }

    pub fn load_index(&self, shard: usize) -> Result<&BlockIndex, CellError> {
        let section = &self.sections[shard];
        if let Some(index) = section.index.get() {
            return Ok(index);
        }
        let index = state::decode(self.read(section.info.index, &mut Vec::new())?)?;
        Ok(section.index.get_or_init(|| index))
    }

    /// Returns the filter of `shard`, or `None` if it has none or `memory` has no room for it.
    pub fn load_filter(
        &self,
        shard: usize,
        memory: &Arc<MemoryPool>,
    ) -> Result<Option<Arc<CachedFilter>>, CellError> {
        let section = &self.sections[shard];
        let mut cached = section.filter.lock();
        if cached.is_none()
            && let Some(extent) = section.info.filter
            && let Some(reservation) = memory.try_reserve_cache(extent.length as usize)
        {
            let filter = BloomFilter::from_bytes(self.read(extent, &mut Vec::new())?);
            *cached = Some(Arc::new(CachedFilter {
                filter: filter.ok_or_else(|| self.create_corruption_error())?,
                _reservation: reservation,
            }));
        }
        Ok(cached.clone())
    }

    /// Frees the filter of `shard`, and returns whether it was in memory.
    pub fn evict_filter(&self, shard: usize) -> bool {
        self.sections[shard].filter.lock().take().is_some()
    }
}
