//! The assignment of keys to shards, and their order within a shard of a run.
//!
//! Both are part of the store format. Keys are ordered by a 64-bit *sort key* that is derived from
//! hashes, and then by their encoded bytes.

use std::ops::{Range, RangeInclusive};

use crate::keys::Keys;

/// The number of shards of a state that has been split. It is part of the store format.
pub const SHARD_COUNT: usize = 128;

/// The number of sort key bits for a timestamp. They cover 18,000 years on either side of 1970.
const TIME_BITS: u32 = 40;
/// A sort key has timestamps in units of 2^20 microseconds, or about one second.
const TIME_UNIT_BITS: u32 = 20;

/// Which keys of a state are adjacent in its runs, and can therefore be read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    /// None are, because only whole keys are looked up.
    ByHash,
    /// Keys with the same first column, and among those, keys with the same second column.
    ByColumn,
    /// Keys are in the order of their first column, a timestamp, which does not affect the shard.
    ByTime,
}

/// The keys that a read needs. The read may return other keys too.
#[derive(Clone)]
pub enum KeySelection {
    /// Every key.
    All,
    /// The keys whose leading columns equal one of these rows.
    Prefixes(Keys),
    /// The keys whose leading timestamp is in this range. It requires [`KeyOrder::ByTime`].
    TimeRange(Range<i64>),
}

/// The rows of a batch, stably sorted by shard.
pub struct ShardOrder {
    /// Row indexes, stably sorted by shard.
    pub rows: Vec<u32>,
    /// The index in `rows` at which each shard starts, followed by the length of `rows`.
    shard_offsets: Vec<usize>,
}

impl ShardOrder {
    /// Sorts rows by the shard that their `hashes` select, with a counting sort.
    pub(crate) fn from_hashes(hashes: &[u64]) -> Self {
        let get_shard = |hash: u64| hash as usize % SHARD_COUNT;
        let mut next_offsets = [0; SHARD_COUNT + 1];
        for &hash in hashes {
            next_offsets[get_shard(hash) + 1] += 1;
        }
        for shard in 0..SHARD_COUNT {
            next_offsets[shard + 1] += next_offsets[shard];
        }
        let shard_offsets = next_offsets.to_vec();
        let mut rows = vec![0; hashes.len()];
        for (row, &hash) in hashes.iter().enumerate() {
            let next_offset = &mut next_offsets[get_shard(hash)];
            rows[*next_offset] = row as u32;
            *next_offset += 1;
        }
        Self {
            rows,
            shard_offsets,
        }
    }

    /// Returns the range of [`Self::rows`] that belongs to `shard`.
    pub fn get_range(&self, shard: usize) -> Range<usize> {
        self.shard_offsets[shard]..self.shard_offsets[shard + 1]
    }

    /// Returns the rows that belong to `shard`.
    pub fn get_rows(&self, shard: usize) -> &[u32] {
        &self.rows[self.get_range(shard)]
    }
}

/// Ascending, disjoint ranges of sort keys.
pub(crate) type SortKeyRanges = Vec<RangeInclusive<u64>>;

fn encode_time(timestamp: i64) -> u64 {
    let units = (timestamp >> TIME_UNIT_BITS) + (1 << (TIME_BITS - 1));
    (units.clamp(0, (1 << TIME_BITS) - 1) as u64) << (64 - TIME_BITS)
}

impl KeyOrder {
    /// Returns the hash of each key whose low bits select its shard.
    fn compute_shard_hashes(self, keys: &Keys) -> Vec<u64> {
        match self {
            Self::ByTime => keys.hash_columns(1..keys.types().len()).collect(),
            Self::ByHash | Self::ByColumn => keys.stable_hashes().collect(),
        }
    }

    /// Sorts the rows of `keys` by shard.
    pub fn partition_rows(self, keys: &Keys) -> ShardOrder {
        ShardOrder::from_hashes(&self.compute_shard_hashes(keys))
    }

    /// Returns the rows `ids` of `keys` in the order in which a spilled state returns them.
    pub fn sort_by_shard(self, keys: &Keys, ids: &[u32]) -> Vec<u32> {
        let keys = keys.take(ids);
        let mut order = self.partition_rows(&keys);
        for shard in 0..SHARD_COUNT {
            let range = order.get_range(shard);
            self.sort_rows(&keys, &mut order.rows[range]);
        }
        order.rows.iter().map(|&row| ids[row as usize]).collect()
    }

    /// Returns how many sort key bits each leading column of a key with `column_count` columns
    /// determines. The shard hash determines the remaining bits.
    fn get_column_bits(self, column_count: usize) -> &'static [u32] {
        match (self, column_count) {
            (Self::ByTime, _) => &[TIME_BITS],
            (Self::ByHash, _) | (Self::ByColumn, 0 | 1) => &[],
            (Self::ByColumn, 2) => &[32],
            (Self::ByColumn, _) => &[24, 20],
        }
    }

    /// Returns the high bits of each sort key that the leading columns of `keys` determine, with
    /// the number of those bits. Whole keys have `column_count` columns.
    fn encode_prefixes(self, keys: &Keys, column_count: usize) -> (Vec<u64>, u32) {
        let mut prefixes = vec![0; keys.row_count()];
        let mut bit_count = 0;
        let column_bits = self.get_column_bits(column_count);
        for (column, &bits) in column_bits.iter().enumerate().take(keys.types().len()) {
            if self == Self::ByTime {
                for (row, prefix) in prefixes.iter_mut().enumerate() {
                    *prefix = encode_time(keys.get_timestamp(row));
                }
            } else {
                let hashes = keys.hash_columns(column..column + 1);
                for (prefix, hash) in prefixes.iter_mut().zip(hashes) {
                    *prefix |= hash >> (64 - bits) << (64 - bits - bit_count);
                }
            }
            bit_count += bits;
        }
        (prefixes, bit_count)
    }

    /// Returns the sort key of each of the whole `keys`.
    pub(crate) fn compute_sort_keys(self, keys: &Keys) -> Vec<u64> {
        let (mut sort_keys, bit_count) = self.encode_prefixes(keys, keys.types().len());
        for (sort_key, hash) in sort_keys.iter_mut().zip(self.compute_shard_hashes(keys)) {
            *sort_key |= hash >> bit_count;
        }
        sort_keys
    }

    /// Returns the sort keys of `selection` in each shard. Whole keys have `column_count` columns.
    pub(crate) fn find_ranges(
        self,
        selection: &KeySelection,
        column_count: usize,
    ) -> Vec<SortKeyRanges> {
        let ranges = match selection {
            KeySelection::Prefixes(keys) if keys.types().len() == column_count => {
                let sort_keys = self.compute_sort_keys(keys);
                let order = self.partition_rows(keys);
                let get_ranges = |shard| {
                    let rows = order.get_rows(shard).iter();
                    expand_prefixes(rows.map(|&row| sort_keys[row as usize]).collect(), 64)
                };
                return (0..SHARD_COUNT).map(get_ranges).collect();
            }
            KeySelection::Prefixes(keys) => {
                let (prefixes, bit_count) = self.encode_prefixes(keys, column_count);
                expand_prefixes(prefixes, bit_count)
            }
            KeySelection::TimeRange(times) if times.is_empty() => Vec::new(),
            KeySelection::TimeRange(times) if self == Self::ByTime => {
                vec![encode_time(times.start)..=encode_time(times.end - 1) | u64::MAX >> TIME_BITS]
            }
            KeySelection::TimeRange(_) | KeySelection::All => vec![0..=u64::MAX],
        };
        vec![ranges; SHARD_COUNT]
    }

    /// Sorts `rows` of `keys` into the order of a run, and returns their sort keys in that order.
    pub(crate) fn sort_rows(self, keys: &Keys, rows: &mut [u32]) -> Vec<u64> {
        let sort_keys: Vec<u64> = if rows.len() == keys.row_count() {
            let sort_keys = self.compute_sort_keys(keys);
            rows.iter().map(|&row| sort_keys[row as usize]).collect()
        } else {
            self.compute_sort_keys(&keys.take(rows))
        };
        let mut entries = sort_pairs(&sort_keys, rows);
        for ties in entries.chunk_by_mut(|left, right| left.0 == right.0) {
            if ties.len() > 1 {
                ties.sort_by_cached_key(|&(_, row)| {
                    let mut bytes = Vec::new();
                    keys.write_bytes(row as usize, &mut bytes);
                    bytes
                });
            }
        }
        for (slot, &(_, row)) in rows.iter_mut().zip(&entries) {
            *slot = row;
        }
        entries.iter().map(|&(sort_key, _)| sort_key).collect()
    }
}

/// Returns each of `sort_keys` with the corresponding one of `rows`, ordered by sort key.
///
/// Most sort keys are uniformly distributed, so a counting sort by their high bits leaves only a
/// few entries in each bucket.
fn sort_pairs(sort_keys: &[u64], rows: &[u32]) -> Vec<(u64, u32)> {
    let bucket_bits = sort_keys.len().max(2).ilog2().min(16);
    let get_bucket = |sort_key: u64| (sort_key >> (64 - bucket_bits)) as usize;
    let mut next_offsets = vec![0_u32; (1 << bucket_bits) + 1];
    for &sort_key in sort_keys {
        next_offsets[get_bucket(sort_key) + 1] += 1;
    }
    for bucket in 1..next_offsets.len() {
        next_offsets[bucket] += next_offsets[bucket - 1];
    }
    let mut entries = vec![(0, 0); sort_keys.len()];
    for (&sort_key, &row) in sort_keys.iter().zip(rows) {
        let next_offset = &mut next_offsets[get_bucket(sort_key)];
        entries[*next_offset as usize] = (sort_key, row);
        *next_offset += 1;
    }
    let mut start = 0;
    for end in next_offsets {
        entries[start..end as usize].sort_unstable_by_key(|&(sort_key, _)| sort_key);
        start = end as usize;
    }
    entries
}

/// Returns the sort keys whose high `bit_count` bits are those of one of `prefixes`.
fn expand_prefixes(mut prefixes: Vec<u64>, bit_count: u32) -> SortKeyRanges {
    prefixes.sort_unstable();
    prefixes.dedup();
    let low_bits = u64::MAX.checked_shr(bit_count).unwrap_or(0);
    let to_range = |prefix: u64| prefix..=prefix | low_bits;
    prefixes.into_iter().map(to_range).collect()
}
