//! Assigns dense ids to keys.

use std::ops::Range;
use std::sync::Arc;

use weir_core::{CellError, Type};

use crate::hash_index::{
    Bucket, MAX_KEYS_PER_BUCKET, allocate_buckets, find_id, get_bucket_index, grow_buckets,
    hash_to_tag, insert_id,
};
use crate::keys::{HashSeeds, Keys, SavedKeys};
use crate::prefetch::{prefetch, warm_cache};

/// An index with more buckets than this does not fit in the CPU cache, so lookups prefetch.
const MAX_CACHED_BUCKETS: usize = 1 << 13;
/// The number of keys that are prefetched together.
const PREFETCH_ROWS: usize = 64;

/// The size of the direct-mapped id cache that `intern_inline` builds for one batch.
const ID_CACHE_SLOTS: usize = 1 << 14;
/// With more keys than this, the id cache has too many collisions.
const ID_CACHE_MAX_KEYS: usize = ID_CACHE_SLOTS / 8;
/// A shorter batch does not amortize the initialization of the id cache.
const ID_CACHE_MIN_ROWS: usize = 1024;

/// Numbers distinct keys from 0, in insertion order.
#[derive(Clone)]
pub struct KeyTable {
    keys: Keys,
    buckets: Vec<Bucket>,
    seeds: HashSeeds,
}

impl KeyTable {
    /// Creates an empty table for keys whose columns have these `types`.
    pub fn new(types: Arc<[Type]>) -> Self {
        Self::from_distinct_keys(Keys::new(types))
    }

    /// Creates a table in which the id of each of `keys` is its row. The keys must be distinct.
    pub fn from_distinct_keys(keys: Keys) -> Self {
        let seeds = HashSeeds::generate_random();
        let mut buckets = allocate_buckets(keys.row_count());
        for row in 0..keys.row_count() {
            insert_id(
                &mut buckets,
                hash_to_tag(keys.hash_row(row, seeds)),
                row as u32,
            );
        }
        Self {
            keys,
            buckets,
            seeds,
        }
    }

    /// The keys, by id.
    #[inline]
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// Returns the id of the key at `row` of `keys`, if it is present.
    #[inline]
    pub fn find(&self, keys: &Keys, row: usize) -> Option<u32> {
        let tag = hash_to_tag(keys.hash_row(row, self.seeds));
        find_id(&self.buckets, tag, |id| {
            self.keys.is_row_equal(id, keys, row)
        })
    }

    /// Calls [`Self::find`] for every row of `keys`, with prefetching.
    pub fn find_all(&self, keys: &Keys) -> impl Iterator<Item = Option<u32>> {
        self.find_rows(keys, 0..keys.row_count(), self.needs_prefetch())
    }

    /// Like [`Self::find_all`], for only `rows`, and for a table that is not in the CPU cache,
    /// however small it is.
    pub(crate) fn find_uncached(
        &self,
        keys: &Keys,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Option<u32>> {
        self.find_rows(keys, rows, true)
    }

    fn find_rows(
        &self,
        keys: &Keys,
        rows: Range<usize>,
        prefetches: bool,
    ) -> impl Iterator<Item = Option<u32>> {
        rows.clone().map(move |row| {
            if (row - rows.start).is_multiple_of(PREFETCH_ROWS) && prefetches {
                self.prefetch_rows(keys, row..rows.end.min(row + PREFETCH_ROWS));
            }
            self.find(keys, row)
        })
    }

    /// Returns the id of each of `rows` of `keys`. A new key gets the next id.
    ///
    /// # Panics
    ///
    /// Panics if the table grows past 2^31 keys.
    pub fn intern(&mut self, keys: &Keys, rows: Range<usize>) -> Vec<u32> {
        self.intern_rows(keys, rows, self.needs_prefetch())
    }

    /// Like [`Self::intern`], for a table that is not in the CPU cache, however small it is.
    pub(crate) fn intern_uncached(&mut self, keys: &Keys, rows: Range<usize>) -> Vec<u32> {
        self.intern_rows(keys, rows, true)
    }

    fn intern_rows(&mut self, keys: &Keys, rows: Range<usize>, prefetches: bool) -> Vec<u32> {
        let mut ids = vec![0; rows.len()];
        let mut next_row = rows.start;
        let chunk_size = if prefetches {
            PREFETCH_ROWS
        } else {
            rows.len().max(1)
        };
        for ids in ids.chunks_mut(chunk_size) {
            let rows = next_row..next_row + ids.len();
            next_row = rows.end;
            if prefetches {
                self.prefetch_rows(keys, rows.clone());
            }
            match keys.types().len() {
                0 => ids.fill(self.intern_one(keys, rows.start)),
                1 if keys.is_inline() => self.intern_inline::<1>(keys.get_words(rows), ids),
                2 if keys.is_inline() => self.intern_inline::<2>(keys.get_words(rows), ids),
                3 if keys.is_inline() => self.intern_inline::<3>(keys.get_words(rows), ids),
                _ => {
                    for (id, row) in ids.iter_mut().zip(rows) {
                        *id = self.intern_one(keys, row);
                    }
                }
            }
        }
        ids
    }

    /// Like [`Self::intern`], for a single `row`.
    #[inline]
    pub fn intern_one(&mut self, keys: &Keys, row: usize) -> u32 {
        let tag = hash_to_tag(keys.hash_row(row, self.seeds));
        find_id(&self.buckets, tag, |id| {
            self.keys.is_row_equal(id, keys, row)
        })
        .unwrap_or_else(|| {
            self.keys.push(keys, row);
            self.index_last_key(tag)
        })
    }

    /// Interns the `saved` keys, and returns their ids.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `saved` does not match the key types.
    pub fn load(&mut self, saved: SavedKeys) -> Result<Vec<u32>, CellError> {
        let keys = Keys::load(self.keys.types(), saved)?;
        let key_count = keys.row_count();
        // Keys without columns take no bytes, so the size of the input does not bound their count.
        if keys.types().is_empty() && key_count > 1 {
            let message = format!("there are {key_count} keys without columns, expected at most 1");
            return Err(CellError::State(message));
        }
        Ok(self.intern(&keys, 0..key_count))
    }

    /// Reserves room for three quarters of the keys of `previous`. The table must be empty.
    pub(crate) fn reserve_like(&mut self, previous: &Self) {
        let key_count = previous.keys.row_count() / 4 * 3;
        self.buckets = allocate_buckets(key_count);
        self.keys.reserve_like(&previous.keys, key_count);
    }

    /// Returns the allocated bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.keys.count_allocated_bytes() + size_of_val(&self.buckets[..])
    }

    pub(crate) fn warm_cache(&self) {
        warm_cache(&self.buckets);
        self.keys.warm_cache();
    }

    #[inline]
    fn needs_prefetch(&self) -> bool {
        self.buckets.len() > MAX_CACHED_BUCKETS
    }

    /// Prefetches the buckets of `rows` of `keys`, and then the stored keys with matching tags.
    fn prefetch_rows(&self, keys: &Keys, rows: Range<usize>) {
        let mut tags = [0; PREFETCH_ROWS];
        let tags = &mut tags[..rows.len()];
        for (tag, row) in tags.iter_mut().zip(rows) {
            *tag = hash_to_tag(keys.hash_row(row, self.seeds));
            prefetch(&self.buckets[get_bucket_index(&self.buckets, *tag)]);
        }
        let mut ids = [0; PREFETCH_ROWS];
        let mut id_count = 0;
        for &tag in tags.iter() {
            if let Some(id) = find_id(&self.buckets, tag, |_| true)
                && let Some(word) = self.keys.get_words(id as usize..id as usize + 1).first()
            {
                prefetch(word);
                ids[id_count] = id;
                id_count += 1;
            }
        }
        if !self.keys.is_inline() {
            for &id in &ids[..id_count] {
                self.keys.prefetch_text(id as usize);
            }
        }
    }

    /// Interns keys of `WIDTH` inline words each. While the table is small, a direct-mapped cache
    /// predicts each id with one multiplication per word, and only a miss probes the index.
    #[inline(never)]
    fn intern_inline<const WIDTH: usize>(&mut self, words: &[u128], ids: &mut [u32]) {
        let rows = words.as_chunks::<WIDTH>().0;
        let multiplier = self.seeds.initial | 1;
        let mut next_row = 0;
        if rows.len() >= ID_CACHE_MIN_ROWS && self.keys.row_count() <= ID_CACHE_MAX_KEYS {
            let get_slot = |key: &[u128; WIDTH]| {
                let mix_word = |hash: u64, &word: &u128| {
                    (hash ^ word as u64 ^ ((word >> 64) as u64).rotate_left(13))
                        .wrapping_mul(multiplier)
                };
                (key.iter().fold(0, mix_word) >> (64 - ID_CACHE_SLOTS.ilog2())) as usize
            };
            let mut id_cache = [0_u16; ID_CACHE_SLOTS];
            let mut miss_count = 0;
            while self.keys.row_count() <= ID_CACHE_MAX_KEYS
                && miss_count < 256 + self.keys.row_count() + next_row / 8
            {
                let stored_keys = self.get_stored_keys::<WIDTH>();
                let mut remaining = rows[next_row..].iter().zip(&mut ids[next_row..]);
                let first_miss = remaining.position(|(key, id)| {
                    *id = id_cache[get_slot(key)].into();
                    let predicted = stored_keys.get(*id as usize);
                    predicted.is_none_or(|stored| stored.iter().zip(key).any(|(a, b)| a != b))
                });
                let Some(offset) = first_miss else { return };
                let row = next_row + offset;
                self.probe_inline(&rows[row..=row], &mut ids[row..=row]);
                id_cache[get_slot(&rows[row])] = ids[row] as u16;
                next_row = row + 1;
                miss_count += 1;
            }
        }
        self.probe_inline(&rows[next_row..], &mut ids[next_row..]);
    }

    /// Interns keys of `WIDTH` inline words each by probing the index.
    #[inline(never)]
    fn probe_inline<const WIDTH: usize>(&mut self, rows: &[[u128; WIDTH]], ids: &mut [u32]) {
        let seeds = self.seeds;
        let mut next_row = 0;
        loop {
            // The table is not modified until a key is new, so these slices stay in registers.
            let buckets = &self.buckets[..];
            let stored_keys = self.get_stored_keys::<WIDTH>();
            let remaining = rows[next_row..].iter().zip(&mut ids[next_row..]);
            let first_new_key = remaining.enumerate().find_map(|(offset, (key, id))| {
                let tag = hash_to_tag(seeds.hash_words(key.iter().copied()));
                let is_match = |id: usize| stored_keys[id].iter().zip(key).all(|(a, b)| a == b);
                match find_id(buckets, tag, is_match) {
                    Some(found) => {
                        *id = found;
                        None
                    }
                    None => Some((next_row + offset, tag)),
                }
            });
            let Some((row, tag)) = first_new_key else {
                return;
            };
            self.keys.push_words(&rows[row]);
            ids[row] = self.index_last_key(tag);
            next_row = row + 1;
        }
    }

    #[inline(always)]
    fn get_stored_keys<const WIDTH: usize>(&self) -> &[[u128; WIDTH]] {
        self.keys.get_words(0..self.keys.row_count()).as_chunks().0
    }

    /// Adds the most recently pushed key to the index, and returns its id.
    #[inline]
    fn index_last_key(&mut self, tag: u32) -> u32 {
        let key_count = self.keys.row_count();
        let id = key_count as u32 - 1;
        insert_id(&mut self.buckets, tag, id);
        if key_count > MAX_KEYS_PER_BUCKET * self.buckets.len() {
            assert!(key_count < 1 << 31, "a key table holds at most 2^31 keys");
            self.buckets = grow_buckets(&self.buckets, key_count);
        }
        id
    }
}
