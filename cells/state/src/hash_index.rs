//! An open-addressing index from hash tags to key ids.
//!
//! Unlike a general hash table, it lets a batch prefetch its buckets, and it grows without reading
//! any key. A table that does neither spends most of its time waiting for memory.

use wide::u32x8;

const SLOTS_PER_BUCKET: usize = 8;
/// The index grows when its buckets hold more than this many keys on average.
pub(crate) const MAX_KEYS_PER_BUCKET: usize = 6;
const MIN_BUCKET_COUNT: usize = 16;
const EMPTY_TAG: u32 = 0;

/// One cache line of the index. Slots fill in order, and a full bucket overflows into the next.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Bucket {
    tags: [u32; SLOTS_PER_BUCKET],
    ids: [u32; SLOTS_PER_BUCKET],
}

impl Bucket {
    /// Returns a bit for each slot that has `tag`.
    #[inline(always)]
    fn match_tag(&self, tag: u32) -> u32 {
        u32x8::from(self.tags)
            .simd_eq(u32x8::splat(tag))
            .to_bitmask()
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.tags[SLOTS_PER_BUCKET - 1] != EMPTY_TAG
    }
}

/// A tag is the high half of a hash, made odd so that it differs from `EMPTY_TAG`.
#[inline(always)]
pub(crate) fn hash_to_tag(hash: u64) -> u32 {
    (hash >> 32) as u32 | 1
}

/// Returns the first bucket to probe for `tag`. The high bits select it, so that growing the index
/// reads and writes the buckets sequentially.
#[inline(always)]
pub(crate) fn get_bucket_index(buckets: &[Bucket], tag: u32) -> usize {
    ((u64::from(tag) * buckets.len() as u64) >> 32) as usize
}

/// Returns the first id with `tag` for which `is_match` holds.
#[inline(always)]
pub(crate) fn find_id(
    buckets: &[Bucket],
    tag: u32,
    is_match: impl Fn(usize) -> bool,
) -> Option<u32> {
    let mut index = get_bucket_index(buckets, tag);
    loop {
        let bucket = &buckets[index];
        let mut slots = bucket.match_tag(tag);
        while slots != 0 {
            let id = bucket.ids[slots.trailing_zeros() as usize % SLOTS_PER_BUCKET];
            if is_match(id as usize) {
                return Some(id);
            }
            slots &= slots - 1;
        }
        if !bucket.is_full() {
            return None;
        }
        index = (index + 1) & (buckets.len() - 1);
    }
}

#[inline(always)]
pub(crate) fn insert_id(buckets: &mut [Bucket], tag: u32, id: u32) {
    let mut index = get_bucket_index(buckets, tag);
    while buckets[index].is_full() {
        index = (index + 1) & (buckets.len() - 1);
    }
    let bucket = &mut buckets[index];
    let slot = bucket.match_tag(EMPTY_TAG).trailing_zeros() as usize % SLOTS_PER_BUCKET;
    bucket.tags[slot] = tag;
    bucket.ids[slot] = id;
}

/// Returns an empty index for `key_count` keys. Its length is a power of two.
pub(crate) fn allocate_buckets(key_count: usize) -> Vec<Bucket> {
    let min_count = key_count
        .div_ceil(MAX_KEYS_PER_BUCKET)
        .max(MIN_BUCKET_COUNT);
    vec![Bucket::default(); min_count.next_power_of_two()]
}

/// Returns an index for `key_count` keys with the entries of `buckets`.
pub(crate) fn grow_buckets(buckets: &[Bucket], key_count: usize) -> Vec<Bucket> {
    let mut grown = allocate_buckets(key_count);
    for bucket in buckets {
        for (&tag, &id) in bucket.tags.iter().zip(&bucket.ids) {
            if tag != EMPTY_TAG {
                insert_id(&mut grown, tag, id);
            }
        }
    }
    grown
}
