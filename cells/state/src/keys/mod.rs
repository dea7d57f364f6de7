//! Keys of any types, encoded for fast hashing and comparison.
//!
//! Each column of a key is one 128-bit word, so the boundaries between columns are unambiguous. A
//! string of up to [`MAX_INLINE_LENGTH`] bytes is its Arrow view. A longer string is in an arena,
//! and its word has, from the low bits, its length (32 bits), arena offset (40) and hash (56).

mod arrow;
mod bytes;
mod hashing;
mod saved;

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub(crate) use bytes::read_leading_timestamp;
pub(crate) use hashing::HashSeeds;
pub use saved::SavedKeys;
use weir_core::Type;

use crate::prefetch::{prefetch, warm_cache};

/// The length in bytes of the longest string that an Arrow view, or a key word, holds inline.
pub const MAX_INLINE_LENGTH: usize = 12;
/// No value has this word: as a decimal it exceeds 38 digits, and as a string it has length 0 with
/// nonzero content.
const NULL_WORD: u128 = 1 << 127;
const ARENA_OFFSET_MASK: u128 = ((1 << 40) - 1) << 32;

/// Randomly seeded, so that no input can be crafted to collide.
static TEXT_HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

/// A sequence of keys with the same column types.
#[derive(Clone)]
pub struct Keys {
    types: Arc<[Type]>,
    /// Row-major: one word for each of `types` in each row.
    words: Vec<u128>,
    /// The bytes of the strings that are not inline.
    arena: Vec<u8>,
    row_count: usize,
}

#[inline(always)]
fn get_text_length(word: u128) -> usize {
    word as u32 as usize
}

/// Whether `word`, in a column of type `ty`, refers to the arena.
#[inline]
fn is_long_text(word: u128, ty: Type) -> bool {
    get_text_length(word) > MAX_INLINE_LENGTH && matches!(ty, Type::String | Type::Json)
}

#[inline]
fn encode_long_text(text: &[u8], arena_offset: usize) -> u128 {
    text.len() as u128 | (arena_offset as u128) << 32 | u128::from(TEXT_HASHER.hash_one(text)) << 72
}

impl Keys {
    /// Creates an empty sequence of keys whose columns have these `types`.
    pub fn new(types: Arc<[Type]>) -> Self {
        Self {
            types,
            words: Vec::new(),
            arena: Vec::new(),
            row_count: 0,
        }
    }

    /// The number of keys.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The type of each key column.
    #[inline]
    pub fn types(&self) -> &Arc<[Type]> {
        &self.types
    }

    /// The size of the encoded keys, in bytes.
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.words[..]) + self.arena.len()
    }

    pub(crate) fn count_allocated_bytes(&self) -> usize {
        self.words.capacity() * size_of::<u128>() + self.arena.capacity()
    }

    /// Reserves the words of `row_count` more keys.
    pub(crate) fn reserve(&mut self, row_count: usize) {
        self.words.reserve(row_count * self.types.len());
    }

    /// Reserves room for `row_count` more keys that are as long as those of `sample` on average.
    pub(crate) fn reserve_like(&mut self, sample: &Self, row_count: usize) {
        self.reserve(row_count);
        self.arena
            .reserve(sample.arena.len() * row_count / sample.row_count.max(1));
    }

    /// Returns the leading columns of each key, which must have the types `prefix_types`.
    pub fn project_prefix(&self, prefix_types: &Arc<[Type]>) -> Self {
        let mut prefixes = Self::new(prefix_types.clone());
        prefixes.reserve(self.row_count);
        for row in 0..self.row_count {
            prefixes.push(self, row);
        }
        prefixes
    }

    pub(crate) fn warm_cache(&self) {
        warm_cache(&self.words);
        warm_cache(&self.arena);
    }

    /// Prefetches the long strings of the key at `row`.
    #[inline]
    pub(crate) fn prefetch_text(&self, row: usize) {
        for (_, text) in self.iter_columns(row) {
            if let Some([first, .., last]) = text {
                prefetch(first);
                prefetch(last);
            }
        }
    }

    /// Whether no key refers to the arena, so that keys are equal exactly if their words are.
    #[inline]
    pub(crate) fn is_inline(&self) -> bool {
        self.arena.is_empty()
    }

    #[inline]
    pub(crate) fn get_words(&self, rows: Range<usize>) -> &[u128] {
        &self.words[rows.start * self.types.len()..rows.end * self.types.len()]
    }

    /// Yields the word of each column of `row`, with its text if that is in the arena.
    #[inline]
    fn iter_columns(&self, row: usize) -> impl Iterator<Item = (u128, Option<&[u8]>)> {
        let columns = self.get_words(row..row + 1).iter().zip(self.types.iter());
        columns.map(|(&word, &ty)| (word, self.get_long_text(word, ty)))
    }

    #[inline]
    fn get_long_text(&self, word: u128, ty: Type) -> Option<&[u8]> {
        is_long_text(word, ty).then(|| {
            let offset = ((word & ARENA_OFFSET_MASK) >> 32) as usize;
            &self.arena[offset..][..get_text_length(word)]
        })
    }

    /// Whether the key at `row` equals the key at `other_row` of `other`.
    #[inline]
    pub(crate) fn is_row_equal(&self, row: usize, other: &Self, other_row: usize) -> bool {
        if other.is_inline() {
            let other_words = other.get_words(other_row..other_row + 1);
            return self.get_words(row..row + 1).iter().eq(other_words);
        }
        let mut pairs = self.iter_columns(row).zip(other.iter_columns(other_row));
        pairs.all(|((word, text), (other_word, other_text))| match text {
            Some(_) => text == other_text,
            None => word == other_word,
        })
    }

    /// Appends one key, without copying any text to the arena.
    #[inline]
    pub(crate) fn push_words(&mut self, words: &[u128]) {
        self.words.extend_from_slice(words);
        self.row_count += 1;
    }

    /// Appends the key at `row` of `source`, without any further columns that `source` has.
    #[inline]
    pub fn push(&mut self, source: &Self, row: usize) {
        let first_word = self.words.len();
        let words = &source.get_words(row..row + 1)[..self.types.len()];
        self.push_words(words);
        if source.is_inline() {
            return;
        }
        for (column, (&word, &ty)) in words.iter().zip(source.types.iter()).enumerate() {
            if let Some(text) = source.get_long_text(word, ty) {
                let offset = self.arena.len() as u128;
                self.words[first_word + column] = word & !ARENA_OFFSET_MASK | offset << 32;
                self.arena.extend_from_slice(text);
            }
        }
    }

    /// Returns a copy of the keys at `rows`.
    pub fn take(&self, rows: &[u32]) -> Self {
        let mut copy = Self::new(self.types.clone());
        if self.is_inline() && self.types.len() == 1 {
            copy.words = rows.iter().map(|&row| self.words[row as usize]).collect();
            copy.row_count = rows.len();
        } else if self.is_inline() && self.types.len() == 2 {
            let pairs = self.words.as_chunks::<2>().0;
            let selected: Vec<_> = rows.iter().map(|&row| pairs[row as usize]).collect();
            copy.words = selected.into_flattened();
            copy.row_count = rows.len();
        } else {
            copy.reserve_like(self, rows.len());
            for &row in rows {
                copy.push(self, row as usize);
            }
        }
        copy
    }

    /// Returns the first column of the key at `row`. That column must be a timestamp.
    #[inline]
    pub fn get_timestamp(&self, row: usize) -> i64 {
        self.words[row * self.types.len()] as i64
    }

    /// Sets the first column of the key at `row`. That column must be a timestamp.
    #[inline]
    pub fn set_timestamp(&mut self, row: usize, timestamp: i64) {
        self.words[row * self.types.len()] = (timestamp as u64).into();
    }

    /// Encodes `interval` as a value of type [`Type::Wide`]. If that is the first column of a key,
    /// the interval's end is also the key's [timestamp](Self::get_timestamp).
    #[inline]
    pub fn encode_interval(interval: Range<i64>) -> i128 {
        i128::from(interval.start) << 64 | i128::from(interval.end as u64)
    }

    /// Returns the first column of the key at `row`. That column must be an encoded interval.
    #[inline]
    pub fn get_interval(&self, row: usize) -> Range<i64> {
        let word = self.words[row * self.types.len()];
        (word >> 64) as i64..word as i64
    }

    /// Sets the first column of the key at `row`. That column must be an encoded interval.
    #[inline]
    pub fn set_interval(&mut self, row: usize, interval: Range<i64>) {
        self.words[row * self.types.len()] = Self::encode_interval(interval) as u128;
    }

    /// Sorts `rows` by key, in an order that is the same in every process. It is not the SQL order
    /// of the values.
    pub fn sort(&self, rows: &mut [u32]) {
        let get_sort_key = |row: u32| {
            self.iter_columns(row as usize)
                .map(|(word, text)| text.ok_or(word))
        };
        rows.sort_unstable_by(|&left, &right| get_sort_key(left).cmp(get_sort_key(right)));
    }
}
