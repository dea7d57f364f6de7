//! A blocked Bloom filter of sort keys. Its layout is part of the store format.
//!
//! A key sets one bit in each word of one cache line, so a probe costs one cache miss, which a
//! batch can prefetch.

use crate::prefetch::prefetch;

/// About 0.7% of the probes for absent keys are false positives.
const COMPACT_BITS_PER_KEY: usize = 11;
/// About 0.04% are.
const PRECISE_BITS_PER_KEY: usize = 20;
const WORDS_PER_LINE: usize = 8;
const LINE_BYTES: usize = size_of::<Line>();
/// The low bits of a sort key are equal within a shard, so they are mixed before they select bits.
const BIT_SELECTION_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([u64; WORDS_PER_LINE]);

pub(crate) struct BloomFilter {
    lines: Vec<Line>,
}

/// The size of a filter. Each false positive costs a block read, in every run.
#[derive(Clone, Copy)]
pub(crate) enum FilterSize {
    Compact,
    Precise,
}

/// The bits of one sort key, which are the same in every filter.
pub(crate) struct FilterProbe {
    sort_key: u64,
    bits: [u64; WORDS_PER_LINE],
}

impl FilterProbe {
    #[inline(always)]
    pub fn new(sort_key: u64) -> Self {
        let hash = sort_key.wrapping_mul(BIT_SELECTION_MULTIPLIER);
        let bits = std::array::from_fn(|word| 1 << ((hash >> (16 + 6 * word)) % 64));
        Self { sort_key, bits }
    }
}

impl BloomFilter {
    /// Creates an empty filter for up to `key_count` keys.
    pub fn with_capacity(key_count: usize, size: FilterSize) -> Self {
        let bits_per_key = match size {
            FilterSize::Compact => COMPACT_BITS_PER_KEY,
            FilterSize::Precise => PRECISE_BITS_PER_KEY,
        };
        let line_count = (key_count * bits_per_key).div_ceil(8 * LINE_BYTES).max(1);
        Self {
            lines: vec![Line::default(); line_count],
        }
    }

    /// Decodes the output of [`Self::write_bytes`]. Returns `None` if `bytes` has no whole line.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words = bytes.as_chunks().0;
        let lines = words.as_chunks::<WORDS_PER_LINE>().0.iter();
        let lines: Vec<_> = lines
            .map(|words| Line(words.map(u64::from_le_bytes)))
            .collect();
        (!lines.is_empty()).then_some(Self { lines })
    }

    pub fn write_bytes(&self, output: &mut Vec<u8>) {
        for line in &self.lines {
            output.extend_from_slice(line.0.map(u64::to_le_bytes).as_flattened());
        }
    }

    /// The high bits select the line, so that sorted keys are inserted sequentially.
    #[inline(always)]
    fn get_line_index(&self, sort_key: u64) -> usize {
        ((u128::from(sort_key) * self.lines.len() as u128) >> 64) as usize
    }

    #[inline]
    pub fn insert(&mut self, sort_key: u64) {
        let index = self.get_line_index(sort_key);
        for (word, bit) in self.lines[index]
            .0
            .iter_mut()
            .zip(FilterProbe::new(sort_key).bits)
        {
            *word |= bit;
        }
    }

    #[inline]
    pub fn prefetch(&self, probe: &FilterProbe) {
        prefetch(&self.lines[self.get_line_index(probe.sort_key)]);
    }

    #[inline]
    pub fn may_contain(&self, probe: &FilterProbe) -> bool {
        let words = self.lines[self.get_line_index(probe.sort_key)].0.iter();
        let pairs = words.zip(&probe.bits);
        pairs.fold(0, |missing, (word, bit)| missing | (bit & !word)) == 0
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn decoded_filter_has_every_key_and_few_false_positives() {
        // As in one shard, the low bits are equal.
        let get_sort_key = |index: u32| xxh3_64(&index.to_le_bytes()) | 127;
        for (size, max_false_positives) in [(FilterSize::Compact, 1000), (FilterSize::Precise, 100)]
        {
            let mut filter = BloomFilter::with_capacity(20_000, size);
            for index in 0..20_000 {
                filter.insert(get_sort_key(index));
            }
            let mut bytes = Vec::new();
            filter.write_bytes(&mut bytes);
            let filter = BloomFilter::from_bytes(&bytes).unwrap();

            let may_contain =
                |&index: &u32| filter.may_contain(&FilterProbe::new(get_sort_key(index)));
            assert_eq!((0..20_000).filter(may_contain).count(), 20_000);
            let false_positive_count = (20_000..120_000).filter(may_contain).count();
            assert!(
                false_positive_count < max_false_positives,
                "{false_positive_count}"
            );
        }
    }
}
