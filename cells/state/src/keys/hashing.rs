//! Hashes of keys: randomly seeded ones for key tables, and stable ones for partitioning.

use std::hash::BuildHasher;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::{ARENA_OFFSET_MASK, Keys, is_long_text};

/// The parameters of one hash function.
#[derive(Clone, Copy)]
pub(crate) struct HashSeeds {
    /// The hash before the first word.
    pub initial: u64,
    /// Combined with the high half of each word.
    pub per_word: u64,
}

/// These determine the shard of each key, so they are part of the store format.
const STABLE_SEEDS: HashSeeds = HashSeeds {
    initial: 0x243f_6a88_85a3_08d3,
    per_word: 0x1319_8a2e_0370_7344,
};
const FINALIZER_SEED: u64 = 0x9e37_79b9_7f4a_7c15;

impl HashSeeds {
    pub fn generate_random() -> Self {
        let random = foldhash::quality::RandomState::default();
        Self {
            initial: random.hash_one(0_u8),
            per_word: random.hash_one(1_u8),
        }
    }

    #[inline(always)]
    pub fn hash_words(self, words: impl Iterator<Item = u128>) -> u64 {
        let hash = words.fold(self.initial, |hash, word| {
            mix_word(hash, word, self.per_word)
        });
        // A second multiplication removes the patterns that one leaves in sequential keys.
        mix_word(0, hash.into(), FINALIZER_SEED)
    }
}

/// A folded multiplication of the two halves of `word`.
#[inline(always)]
fn mix_word(hash: u64, word: u128, seed: u64) -> u64 {
    let product = u128::from(word as u64 ^ hash) * u128::from((word >> 64) as u64 ^ seed);
    product as u64 ^ (product >> 64) as u64
}

impl Keys {
    /// Hashes the key at `row`. The hash of a long string is valid only in this process.
    #[inline]
    pub(crate) fn hash_row(&self, row: usize, seeds: HashSeeds) -> u64 {
        if self.is_inline() {
            return seeds.hash_words(self.get_words(row..row + 1).iter().copied());
        }
        seeds.hash_words(self.iter_columns(row).map(|(word, text)| match text {
            Some(_) => word & !ARENA_OFFSET_MASK,
            None => word,
        }))
    }

    /// Yields a hash of each key that is the same in every process.
    pub(crate) fn stable_hashes(&self) -> impl Iterator<Item = u64> {
        self.hash_columns(0..self.types.len())
    }

    /// Like [`Self::stable_hashes`], for only the key columns in `columns`.
    pub(crate) fn hash_columns(&self, columns: Range<usize>) -> impl Iterator<Item = u64> {
        (0..self.row_count).map(move |row| {
            let words = self.get_words(row..row + 1)[columns.clone()]
                .iter()
                .copied();
            if self.is_inline() {
                return STABLE_SEEDS.hash_words(words);
            }
            let typed_words = words.zip(&self.types[columns.clone()]);
            STABLE_SEEDS.hash_words(typed_words.map(|(word, &ty)| {
                self.get_long_text(word, ty)
                    .map_or(word, |text| xxh3_64(text).into())
            }))
        })
    }

    /// Returns the rows whose first column may equal that of any of `others`. If those have no
    /// columns, returns all rows.
    pub(crate) fn filter_by_first_column(&self, others: &Self) -> Vec<u32> {
        const SLOT_BITS: u32 = 12;
        let Some(&ty) = others.types.first() else {
            return (0..self.row_count as u32).collect();
        };
        let get_slot = |word: u128| {
            let mask = if is_long_text(word, ty) {
                ARENA_OFFSET_MASK
            } else {
                0
            };
            let hash = mix_word(STABLE_SEEDS.initial, word & !mask, STABLE_SEEDS.per_word);
            (hash >> (64 - SLOT_BITS)) as usize
        };
        let mut is_slot_used = [false; 1 << SLOT_BITS];
        for &word in others.words.iter().step_by(others.types.len()) {
            is_slot_used[get_slot(word)] = true;
        }
        let mut rows = Vec::new();
        for (row, words) in (0..).zip(self.words.chunks_exact(self.types.len())) {
            if is_slot_used[get_slot(words[0])] {
                rows.push(row);
            }
        }
        rows
    }

    /// Distributes `ids` over `partition_count` lists. The key at row `n` determines the partition
    /// of `ids[n]`, which is the same in every process.
    pub fn partition_ids(&self, ids: &[u32], partition_count: usize) -> Vec<Vec<u32>> {
        let mut partitions = vec![Vec::new(); partition_count];
        for (hash, &id) in self.stable_hashes().zip(ids) {
            // The low bits select the shard within a process, so partitions use the high bits.
            partitions[(hash >> 32) as usize % partition_count].push(id);
        }
        partitions
    }
}
