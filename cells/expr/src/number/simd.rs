//! Vectorized parsers for short numbers without an exponent.
//!
//! Each result is a packed `u64`: the signed digits above [`SCALE_BITS`] bits of scale, or
//! [`UNPARSED`]. With `ALLOW_POINT` false, only integers are parsed. `point` is the byte of the
//! decimal separator.

use std::ops::Range;

/// The number of low bits of a packed number that hold its scale.
pub(super) const SCALE_BITS: u32 = 5;
/// The packed value of a text that was not parsed.
pub(super) const UNPARSED: u64 = 1 << 63;

/// One packed number for each input span.
pub(super) struct PackedNumbers {
    pub words: Vec<u64>,
    /// Whether any of `words` is [`UNPARSED`].
    pub has_unparsed: bool,
}

/// Parses the text at each of `spans` in `bytes`. A number that is too long for the selected
/// parser, or too close to the end of `bytes` for a full-width load, is [`UNPARSED`].
#[inline(always)]
pub(super) fn parse_spans<const ALLOW_POINT: bool>(
    bytes: &[u8],
    spans: impl ExactSizeIterator<Item = Range<usize>> + Clone,
    point: u8,
) -> PackedNumbers {
    // The first 16 spans are a sample that selects the 16-byte or the 8-byte parser.
    #[cfg(target_arch = "x86_64")]
    if spans.clone().take(16).filter(|span| span.len() > 8).count() > 2
        && is_x86_feature_detected!("avx2")
    {
        #[allow(unsafe_code)]
        // SAFETY: the processor supports AVX2, the only feature that the function requires.
        return unsafe { parse_long_spans_avx2::<ALLOW_POINT>(bytes, spans, point) };
    }
    let load_word = |start: usize| {
        bytes
            .get(start..start + 8)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |word| u64::from_le_bytes(*word))
    };
    let mut words: Vec<u64> = spans.clone().map(|span| load_word(span.start)).collect();
    let lengths: Vec<u32> = spans
        .map(|span| span.end.wrapping_sub(span.start) as u32)
        .collect();
    let has_unparsed = dispatch_parse_words::<ALLOW_POINT>(&mut words, &lengths, point);
    PackedNumbers {
        words,
        has_unparsed,
    }
}

/// Calls the fastest build of [`parse_words`] that the processor supports.
fn dispatch_parse_words<const ALLOW_POINT: bool>(
    words: &mut [u64],
    lengths: &[u32],
    point: u8,
) -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[allow(unsafe_code)]
        // SAFETY: the processor supports AVX2, the only feature that the function requires.
        return unsafe { parse_words_avx2::<ALLOW_POINT>(words, lengths, point) };
    }
    parse_words::<ALLOW_POINT>(words, lengths, point)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn parse_words_avx2<const ALLOW_POINT: bool>(
    words: &mut [u64],
    lengths: &[u32],
    point: u8,
) -> bool {
    parse_words::<ALLOW_POINT>(words, lengths, point)
}

/// Replaces each of `words` with its packed number, and returns whether any is [`UNPARSED`].
#[inline(always)]
fn parse_words<const ALLOW_POINT: bool>(words: &mut [u64], lengths: &[u32], point: u8) -> bool {
    let mut has_unparsed = false;
    for index in 0..words.len().min(lengths.len()) {
        words[index] = parse_word::<ALLOW_POINT>(words[index], lengths[index].into(), point);
        has_unparsed |= words[index] == UNPARSED;
    }
    has_unparsed
}

const fn splat_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Parses the first `length` bytes of `word`. The function has no branch and no 64-bit
/// multiplication, so the compiler vectorizes a loop over it.
#[inline(always)]
fn parse_word<const ALLOW_POINT: bool>(word: u64, length: u64, point: u8) -> u64 {
    let to_mask = |condition: bool| u64::from(condition).wrapping_neg();
    let negative_mask = to_mask(word & 0xff == u64::from(b'-'));
    // A minus sign becomes a leading zero, and the last digit moves to the highest byte.
    let mut word = (word ^ splat_byte(b'0') ^ (negative_mask & u64::from(b'-' ^ b'0')))
        << (length.wrapping_mul(56) % 64);
    let mut scale = 0;
    let mut digit_count = length.wrapping_add(negative_mask);
    if ALLOW_POINT {
        // The first decimal point is removed by shifting the digits before it up by one byte.
        let zero_at_points = word ^ splat_byte(point ^ b'0');
        let points =
            (zero_at_points.wrapping_sub(splat_byte(1)) & !zero_at_points & splat_byte(0x80)) >> 7;
        let first_point = points & points.wrapping_neg();
        let has_point_mask = to_mask(points != 0);
        let integer_mask = first_point.wrapping_sub(1) & has_point_mask;
        let fraction_mask = (first_point << 8).wrapping_neg();
        word = (word & integer_mask) << 8 | word & (fraction_mask | !has_point_mask);
        scale = u64::from(fraction_mask.count_ones() / 8);
        digit_count = digit_count.wrapping_add(has_point_mask);
    }
    let invalid_mask =
        to_mask((word.wrapping_add(splat_byte(0x76)) | word) & splat_byte(0x80) != 0)
            | to_mask(digit_count == 0)
            | to_mask(length.wrapping_sub(1) > 7);
    let pairs = (word << 3).wrapping_add(word << 1).wrapping_add(word >> 8) & 0x00ff_00ff_00ff_00ff;
    let combine_pairs = |half: u64| (half & 0xff) * 100 + (half >> 16 & 0xff);
    let magnitude = combine_pairs(pairs) * 10_000 + combine_pairs(pairs >> 32);
    let digits = (magnitude ^ negative_mask).wrapping_sub(negative_mask);
    (digits << SCALE_BITS | scale) & !invalid_mask | UNPARSED & invalid_mask
}

/// Parses numbers of up to 16 bytes, such as coordinates, with one vector for each number.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn parse_long_spans_avx2<const ALLOW_POINT: bool>(
    bytes: &[u8],
    spans: impl ExactSizeIterator<Item = Range<usize>>,
    point: u8,
) -> PackedNumbers {
    use std::arch::x86_64::*;
    let mut words = vec![UNPARSED; spans.len()];
    let mut has_unparsed = false;
    let lane_indexes = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    for (word, span) in words.iter_mut().zip(spans) {
        let length = span.end.wrapping_sub(span.start);
        let Some(text) = bytes
            .get(span.start..span.start + 16)
            .and_then(<[u8]>::first_chunk)
            .filter(|_| length <= 16)
        else {
            has_unparsed = true;
            continue;
        };
        // Each `_bits` value has one bit for each byte of the text.
        let minus_bits = u32::from(text[0] == b'-');
        let span_bits = (1_u32 << length) - 1;
        let text = u128::from_le_bytes(*text);
        let text = _mm_set_epi64x((text >> 64) as i64, text as i64);
        let values = _mm_sub_epi8(text, _mm_set1_epi8(b'0' as i8));
        let is_digit = _mm_cmpeq_epi8(_mm_min_epu8(values, _mm_set1_epi8(9)), values);
        let digit_bits = _mm_movemask_epi8(is_digit) as u32 & span_bits;
        let point_bits = if ALLOW_POINT {
            _mm_movemask_epi8(_mm_cmpeq_epi8(text, _mm_set1_epi8(point as i8))) as u32 & span_bits
        } else {
            0
        };
        let scale = (length as u32).saturating_sub(point_bits.trailing_zeros() + 1);
        // The shuffle moves the last digit to the highest lane, and the integer digits one lane
        // further, over the point. A negative source index gives a zero.
        let is_integer_lane = _mm_cmpgt_epi8(
            _mm_set1_epi8(if point_bits == 0 { 0 } else { 16 - scale as i8 }),
            lane_indexes,
        );
        let source_indexes = _mm_add_epi8(
            _mm_add_epi8(lane_indexes, _mm_set1_epi8(length as i8 - 16)),
            is_integer_lane,
        );
        // Adjacent lanes are combined into groups of 2, 4 and 8 digits.
        let groups_of_2 = _mm_maddubs_epi16(
            _mm_shuffle_epi8(_mm_and_si128(values, is_digit), source_indexes),
            _mm_set1_epi16(0x010a),
        );
        let groups_of_4 = _mm_madd_epi16(groups_of_2, _mm_set1_epi32(0x0001_0064));
        let groups_of_8 = _mm_cvtsi128_si64(_mm_madd_epi16(
            _mm_packus_epi32(groups_of_4, groups_of_4),
            _mm_set1_epi32(0x0001_2710),
        )) as u64;
        let magnitude = (groups_of_8 & 0xffff_ffff) * 100_000_000 + (groups_of_8 >> 32);
        let negative_mask = u64::from(minus_bits).wrapping_neg();
        let is_valid = (digit_bits | point_bits | minus_bits == span_bits)
            & (digit_bits != 0)
            & (point_bits & point_bits.wrapping_sub(1) == 0);
        if is_valid {
            let digits = (magnitude ^ negative_mask).wrapping_sub(negative_mask);
            *word = digits << SCALE_BITS | u64::from(scale);
        } else {
            has_unparsed = true;
        }
    }
    PackedNumbers {
        words,
        has_unparsed,
    }
}
