//! The fast path of decoders: parses a column of numbers in plain notation.

use std::ops::Range;

use super::simd::{self, PackedNumbers, SCALE_BITS, UNPARSED};
use crate::decimal;

/// A number in plain notation: an optional minus sign, then at most 17 digits with at most one
/// decimal point among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainNumber {
    digits: i64,
    scale: usize,
}

impl PlainNumber {
    /// Parses the text at each of `spans` in `bytes`, with `point` as the decimal separator. With
    /// `ALLOW_POINT` false, only integers are parsed. For each `None`, the caller falls back to
    /// [`parse`](super::parse).
    #[inline(always)]
    pub fn read_all<const ALLOW_POINT: bool>(
        bytes: &[u8],
        spans: impl ExactSizeIterator<Item = Range<usize>> + Clone,
        point: u8,
    ) -> impl ExactSizeIterator<Item = Option<Self>> {
        let PackedNumbers {
            mut words,
            has_unparsed,
        } = simd::parse_spans::<ALLOW_POINT>(bytes, spans.clone(), point);
        if has_unparsed {
            for (word, span) in words.iter_mut().zip(spans) {
                if *word == UNPARSED
                    && let Some(number) =
                        Self::parse_scalar(&bytes[span], ALLOW_POINT.then_some(point))
                {
                    *word = (number.digits << SCALE_BITS) as u64 | number.scale as u64;
                }
            }
        }
        words.into_iter().map(|word| {
            (word != UNPARSED).then_some(Self {
                digits: word as i64 >> SCALE_BITS,
                scale: word as usize % (1 << SCALE_BITS),
            })
        })
    }

    /// Parses one number byte by byte.
    #[inline(never)]
    fn parse_scalar(text: &[u8], point: Option<u8>) -> Option<Self> {
        let (sign, text) = match text.strip_prefix(b"-") {
            Some(unsigned) => (-1, unsigned),
            None => (1, text),
        };
        let mut digits = 0_i64;
        let mut scale = None;
        for (index, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' => {
                    digits = digits.wrapping_mul(10).wrapping_add(i64::from(byte - b'0'));
                }
                _ if Some(byte) == point && scale.is_none() => scale = Some(text.len() - index - 1),
                _ => return None,
            }
        }
        let digit_count = text.len() - usize::from(scale.is_some());
        (1..=17).contains(&digit_count).then(|| Self {
            digits: sign * digits,
            scale: scale.unwrap_or(0),
        })
    }

    /// Returns the number as an int, if it has no decimal places.
    #[inline(always)]
    pub fn to_int(self) -> Option<i64> {
        (self.scale == 0).then_some(self.digits)
    }

    /// Returns the nearest float, if one division of two exact floats computes it.
    #[inline(always)]
    pub fn to_float(self) -> Option<f64> {
        const POWERS_OF_TEN: [f64; 16] = [
            1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
        ];
        (self.digits.unsigned_abs() < 1 << 53)
            .then_some(self.digits as f64 / POWERS_OF_TEN.get(self.scale)?)
    }

    /// Returns the digits of the number as a `decimal(precision,scale)`, if it fits that type and
    /// has at most `scale` decimal places.
    #[inline(always)]
    pub fn to_decimal(self, precision: u8, scale: u8) -> Option<i128> {
        let shift = scale
            .checked_sub(self.scale as u8)
            .filter(|shift| *shift <= 18)?;
        let digits = i128::from(self.digits) * i128::from(decimal::power_of_ten(shift) as i64);
        decimal::check_precision(digits, precision)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::field::Type;
    use crate::number::parse;
    use crate::value::Value;

    /// Valid numbers, invalid text, small fractions, and text around the 8-byte limit.
    const TEXT_PATTERN: &str = "-?[0-9]{0,11}\\.?[0-9]{0,9}|[-0-9./: é]{0,6}\
                                |-?0\\.0{5,7}[0-9]{1,5}|[0-9.]{6,9}[-0-9.]{1,9}";
    /// The bytes after a span, which a wide load reads but must ignore.
    const SUFFIX_PATTERN: &str = "[0-9.,]{0,9}";

    /// Parses enough copies of `text` to fill vectors and leave a remainder, and returns the
    /// result at `index`.
    fn parse_copies<const ALLOW_POINT: bool>(
        text: &str,
        suffix: &str,
        index: usize,
    ) -> Option<PlainNumber> {
        let bytes = format!("{text}{suffix:x<16}").into_bytes();
        let spans = std::iter::repeat_n(0..text.len(), 33);
        PlainNumber::read_all::<ALLOW_POINT>(&bytes, spans, b'.').nth(index)?
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config(5000))]

        #[test]
        fn the_16_byte_parser_agrees_with_the_scalar_parser(
            text in TEXT_PATTERN,
            suffix in SUFFIX_PATTERN,
        ) {
            let bytes = format!("{text}{suffix:x<16}").into_bytes();
            // Three spans of more than 8 bytes select the 16-byte parser.
            let spans = [0..9, 0..9, 0..9, 0..text.len()].into_iter();
            let actual = PlainNumber::read_all::<true>(&bytes, spans, b'.').last().flatten();
            prop_assert_eq!(actual, PlainNumber::parse_scalar(text.as_bytes(), Some(b'.')));
        }

        #[test]
        fn the_fast_path_agrees_with_the_general_parser(
            text in TEXT_PATTERN,
            suffix in SUFFIX_PATTERN,
        ) {
            let parse_as = |ty| parse(text.as_bytes(), ty);
            let integer = parse_copies::<false>(&text, &suffix, 32);
            if let Some(value) = integer.and_then(PlainNumber::to_int) {
                prop_assert_eq!(parse_as(Type::Int), Ok(Value::Int(value)));
            }
            let number = parse_copies::<true>(&text, &suffix, 5);
            prop_assert!(number.is_some() || text.len() > 17 || parse_as(Type::Float).is_err());
            if let Some(value) = number.and_then(PlainNumber::to_float) {
                prop_assert_eq!(parse_as(Type::Float), Ok(Value::Float(value)));
            }
            if let Some(digits) = number.and_then(|number| number.to_decimal(9, 3)) {
                let ty = Type::Decimal { precision: 9, scale: 3 };
                prop_assert_eq!(parse_as(ty), Ok(Value::Decimal(digits, 3)));
            }
        }
    }
}
