//! Finds the delimiters and line breaks that are outside quotes, in blocks of 64 bytes.
//!
//! A quote opens a quoted cell only at the start of a cell. Elsewhere it is an ordinary character.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use wide::u8x16;

/// The quoting state between two bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct QuoteState {
    is_inside: bool,
    /// Whether a quote here would open a cell, or reopen one as the second of a doubled pair.
    may_open: bool,
}

impl Default for QuoteState {
    fn default() -> Self {
        Self {
            is_inside: false,
            may_open: true,
        }
    }
}

/// Bit masks with one bit for each byte of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct BlockMasks {
    /// Delimiters and line breaks.
    cell_ends: u64,
    line_breaks: u64,
    quotes: u64,
}

/// The class of the byte that follows a block.
struct NextByte {
    is_cell_end: bool,
    is_quote: bool,
}

/// The cell and line boundaries of a text.
#[derive(Default)]
pub struct CellIndex {
    /// The offset of each cell. A cell ends one byte before the next one starts.
    cell_starts: Vec<u32>,
    /// The index of each line's first cell, and then that of the cell after the last line.
    line_starts: Vec<u32>,
    line_count: usize,
    pub has_quotes: bool,
    pub has_quoted_breaks: bool,
    /// Whether a closing quote is followed by more of its cell, as the first of a doubled pair is.
    pub has_inner_quotes: bool,
    /// Whether a quote outside a quoted cell is followed by a byte other than a quote, a delimiter
    /// or a line break.
    pub has_text_after_quote: bool,
}

impl CellIndex {
    pub fn cell_starts(&self) -> &[u32] {
        &self.cell_starts
    }

    /// Iterates over the complete lines, as ranges of cell indexes.
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
        self.line_starts[..=self.line_count]
            .windows(2)
            .map(|pair| pair[0] as usize..pair[1] as usize)
    }

    /// Removes all but the first `line_count` lines.
    pub fn truncate(&mut self, line_count: usize) {
        self.line_count = line_count;
    }

    /// Indexes `bytes[start..]`, with the widest SIMD instructions that the processor has.
    pub fn build(&mut self, bytes: &[u8], start: usize, delimiter: u8) {
        let task = IndexTask {
            index: self,
            bytes,
            start,
            delimiter,
            quote_state: &mut QuoteState::default(),
        };
        #[cfg(target_arch = "x86_64")]
        let Err(task) = x86::try_avx512(task).or_else(x86::try_avx2) else {
            return;
        };
        task.run_portable();
    }
}

/// The arguments of [`CellIndex::build`].
struct IndexTask<'a> {
    index: &'a mut CellIndex,
    bytes: &'a [u8],
    start: usize,
    delimiter: u8,
    quote_state: &'a mut QuoteState,
}

impl IndexTask<'_> {
    /// Uses 16-byte vectors, which every processor has.
    fn run_portable(self) {
        let delimiter = self.delimiter;
        self.run_with(|block| classify_block(block, delimiter), write_bit_offsets);
    }

    /// `write_offsets` must behave like [`write_bit_offsets`].
    #[inline(always)]
    fn run_with(
        self,
        classify: impl Fn(&[u8; 64]) -> BlockMasks,
        write_offsets: impl Fn(u64, u32, &mut [u32; 64]),
    ) {
        let Self {
            index,
            bytes,
            start,
            quote_state,
            delimiter,
        } = self;
        let classify_byte = |offset: usize| NextByte {
            is_cell_end: bytes
                .get(offset)
                .is_none_or(|&byte| (byte == delimiter) | (byte == b'\n') | (byte == b'\r')),
            is_quote: bytes.get(offset) == Some(&b'"'),
        };
        // Each byte may end a cell, and each block writes up to 64 slots unconditionally.
        let capacity = bytes.len() - start + 66;
        if index.cell_starts.len() < capacity {
            index.cell_starts = vec![0; capacity];
            index.line_starts = vec![0; capacity];
        }
        index.cell_starts[0] = start as u32;
        let mut writer = IndexWriter {
            cell_starts: &mut index.cell_starts[1..],
            line_starts: &mut index.line_starts[1..],
            cell_count: 0,
            line_count: 0,
            quote_state: *quote_state,
            has_dense_breaks: false,
            has_quotes: false,
            quoted_breaks: 0,
            inner_quotes: 0,
            text_after_quotes: 0,
        };
        let (blocks, remainder) = bytes[start..].as_chunks::<64>();
        let mut base = start as u32 + 1;
        for block in blocks {
            let classify_next = || classify_byte(base as usize + 63);
            writer.add_block(classify(block), 63, classify_next, base, &write_offsets);
            base += 64;
        }
        if !remainder.is_empty() {
            let mut block = [0; 64];
            block[..remainder.len()].copy_from_slice(remainder);
            let last_bit = remainder.len() - 1;
            let classify_next = || NextByte {
                is_cell_end: true,
                is_quote: false,
            };
            writer.add_block(
                classify(&block),
                last_bit,
                classify_next,
                base,
                &write_offsets,
            );
        }
        *quote_state = writer.quote_state;
        index.line_count = writer.line_count;
        index.has_quotes = writer.has_quotes;
        index.has_quoted_breaks = writer.quoted_breaks != 0;
        index.has_inner_quotes = writer.inner_quotes != 0;
        index.has_text_after_quote = writer.text_after_quotes != 0;
    }
}

/// A [`CellIndex`] under construction. The masks are the unions over all blocks.
struct IndexWriter<'a> {
    cell_starts: &'a mut [u32],
    line_starts: &'a mut [u32],
    cell_count: usize,
    line_count: usize,
    quote_state: QuoteState,
    /// Whether a block has had two line breaks, as with CRLF or short rows.
    has_dense_breaks: bool,
    has_quotes: bool,
    quoted_breaks: u64,
    /// Quotes outside quoted text, except those that end a cell.
    inner_quotes: u64,
    /// The subset of `inner_quotes` that no quote follows.
    text_after_quotes: u64,
}

impl IndexWriter<'_> {
    /// Removes the lowest bit of `line_breaks`, if there is one, and adds the line that it ends.
    #[inline(always)]
    fn add_line(&mut self, cell_ends: u64, line_breaks: &mut u64) {
        let up_to_break = *line_breaks ^ line_breaks.wrapping_sub(1);
        self.line_starts[self.line_count] =
            self.cell_count as u32 + (cell_ends & up_to_break).count_ones();
        self.line_count += usize::from(*line_breaks != 0);
        *line_breaks &= line_breaks.wrapping_sub(1);
    }

    /// Adds a block whose last byte is at `last_bit`. `base` is the offset of its second byte, at
    /// which a cell starts if bit 0 is a cell end.
    #[inline(always)]
    fn add_block(
        &mut self,
        masks: BlockMasks,
        last_bit: usize,
        classify_next: impl Fn() -> NextByte,
        base: u32,
        write_offsets: &impl Fn(u64, u32, &mut [u32; 64]),
    ) {
        let BlockMasks {
            mut cell_ends,
            mut line_breaks,
            quotes,
        } = masks;
        if quotes != 0 || self.quote_state.is_inside {
            let inside = self.quote_state.advance(cell_ends, quotes, last_bit);
            self.has_quotes = true;
            self.quoted_breaks |= line_breaks & inside;
            cell_ends &= !inside;
            line_breaks &= !inside;
            let next = classify_next();
            let before_cell_end = cell_ends >> 1 | u64::from(next.is_cell_end) << last_bit;
            let before_quote = quotes >> 1 | u64::from(next.is_quote) << last_bit;
            let inner_quotes = quotes & !inside & !before_cell_end;
            self.inner_quotes |= inner_quotes;
            self.text_after_quotes |= inner_quotes & !before_quote;
        } else {
            self.quote_state.may_open = cell_ends >> last_bit & 1 != 0;
        }
        // Writing even when there is no line break avoids unpredictable branches.
        self.add_line(cell_ends, &mut line_breaks);
        while self.has_dense_breaks || line_breaks != 0 {
            self.add_line(cell_ends, &mut line_breaks);
            self.has_dense_breaks = true;
            if line_breaks == 0 {
                break;
            }
        }
        if let Some(slots) = self.cell_starts[self.cell_count..].first_chunk_mut() {
            write_offsets(cell_ends, base, slots);
        }
        self.cell_count += cell_ends.count_ones() as usize;
    }
}

/// Writes `base` plus the position of each set bit to the first `slots`. Later slots may be
/// overwritten with arbitrary values.
#[inline(always)]
fn write_bit_offsets(mut bits: u64, base: u32, slots: &mut [u32; 64]) {
    for group in slots.as_chunks_mut::<8>().0 {
        for slot in group {
            *slot = base + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
            // The fence prevents gathering the group in a vector, which is slower than eight
            // stores.
            compiler_fence(Ordering::SeqCst);
        }
        if bits == 0 {
            break;
        }
    }
}

impl QuoteState {
    /// Advances past a block, and returns the mask of its bytes that are inside quotes.
    #[inline(always)]
    fn advance(&mut self, cell_ends: u64, mut quotes: u64, last_bit: usize) -> u64 {
        loop {
            // The prefix XOR: a bit is set if an odd number of quotes are at or before it.
            let parity = [1, 2, 4, 8, 16, 32]
                .iter()
                .fold(quotes, |bits, shift| bits ^ bits << shift);
            let inside = if self.is_inside { !parity } else { parity };
            let before_opener = (cell_ends | quotes) & !inside;
            let stray = quotes & inside & !(before_opener << 1 | u64::from(self.may_open));
            if stray == 0 {
                *self = Self {
                    is_inside: inside >> last_bit & 1 != 0,
                    may_open: before_opener >> last_bit & 1 != 0,
                };
                return inside;
            }
            // The mask is correct up to the first stray quote, so each iteration resolves one.
            quotes ^= stray & stray.wrapping_neg();
        }
    }
}

#[inline(always)]
fn classify_block(block: &[u8; 64], delimiter: u8) -> BlockMasks {
    let mut masks = BlockMasks::default();
    for (index, lanes) in block.as_chunks::<16>().0.iter().enumerate() {
        let compare = |byte: u8| u8x16::from(*lanes).simd_eq(u8x16::splat(byte));
        let to_mask = |matches: u8x16| u64::from(matches.to_bitmask()) << (16 * index);
        masks.line_breaks |= to_mask(compare(b'\n') | compare(b'\r'));
        masks.cell_ends |= to_mask(compare(delimiter)) | masks.line_breaks;
        masks.quotes |= to_mask(compare(b'"'));
    }
    masks
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Debug, PartialEq)]
    struct IndexResult {
        cell_starts_by_line: Vec<Vec<u32>>,
        quote_state: QuoteState,
    }

    /// Returns `None` if `run` returns false because the processor lacks its instructions.
    fn build_index(text: &str, run: impl FnOnce(IndexTask<'_>) -> bool) -> Option<IndexResult> {
        let mut index = CellIndex::default();
        let mut quote_state = QuoteState::default();
        let is_supported = run(IndexTask {
            index: &mut index,
            bytes: text.as_bytes(),
            start: 0,
            delimiter: b',',
            quote_state: &mut quote_state,
        });
        is_supported.then(|| IndexResult {
            cell_starts_by_line: index
                .lines()
                .map(|cells| index.cell_starts()[cells.start..=cells.end].to_vec())
                .collect(),
            quote_state,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn simd_variants_match_the_portable_one(text in "[a,\"\r\né¬]{0,300}|[,\n]{0,300}") {
            let expected = build_index(&text, |task| {
                task.run_portable();
                true
            });
            for try_variant in [x86::try_avx2, x86::try_avx512] {
                if let Some(actual) = build_index(&text, |task| try_variant(task).is_ok()) {
                    prop_assert_eq!(Some(&actual), expected.as_ref());
                }
            }
        }
    }
}
