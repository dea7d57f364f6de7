//! The fast path of the JSON decoder: matches a line against the template of an earlier line.
//!
//! Most lines differ from their neighbours only in their values. If all the text between the values
//! equals that of a line that was parsed in full, and each value is valid, then the line is valid
//! too and has the same keys.

use std::ops::Range;

use wide::u8x16;

use super::parser::{LineStructure, create_parser};
use crate::decode::Span;

/// The number of cached templates. Logs mix a few kinds of line.
const MAX_TEMPLATES: usize = 4;

/// Literal text that is followed by a value. The last segment of a template ends with the line
/// feed, and has no value.
struct Segment {
    /// The range of the literal in the line from which the template was made.
    literal: Range<usize>,
    /// The 16 bytes at the start of the literal.
    prefix: u8x16,
    /// A bit for each byte of `prefix` that belongs to the literal.
    prefix_mask: u32,
    /// The slot for the value, if a field reads it.
    slot: Option<usize>,
}

impl Segment {
    fn new(bytes: &[u8], literal: Range<usize>, slot: Option<usize>) -> Self {
        Self {
            prefix: load_vector(bytes, literal.start).unwrap_or_default(),
            prefix_mask: (1 << literal.len().min(16)) - 1,
            literal,
            slot,
        }
    }

    /// Returns the end offset of the literal, if it occurs at `start`.
    #[inline(always)]
    fn match_literal(&self, bytes: &[u8], start: usize) -> Option<usize> {
        let end = start + (self.literal.end - self.literal.start);
        let equal_bytes = load_vector(bytes, start)?.simd_eq(self.prefix).to_bitmask();
        let is_match = equal_bytes & self.prefix_mask == self.prefix_mask
            && (end - start <= 16 || bytes.get(start..end)? == &bytes[self.literal.clone()]);
        is_match.then_some(end)
    }
}

/// The templates of recent lines of one chunk. The one that matched last is first.
#[derive(Default)]
pub struct TemplateCache {
    templates: Vec<Vec<Segment>>,
    structure: LineStructure,
}

impl TemplateCache {
    /// If the line at `start` matches a template, fills `slots` and returns the line's end offset.
    #[inline]
    pub fn match_line(&mut self, bytes: &[u8], start: usize, slots: &mut [Span]) -> Option<usize> {
        for index in 0..self.templates.len() {
            if let Some(end) = match_template(&self.templates[index], bytes, start, slots) {
                if index > 0 {
                    self.templates.swap(0, index);
                }
                return Some(end);
            }
            slots.fill(Span::ABSENT);
        }
        None
    }

    /// Calls `parse`, which parses `line` in full, and caches the template of the line.
    pub fn parse_and_cache<E>(
        &mut self,
        bytes: &[u8],
        line: Range<usize>,
        parse: impl FnOnce(&mut LineStructure) -> Result<(), E>,
    ) -> Result<(), E> {
        self.structure.leaves.clear();
        self.structure.has_declared_branch = false;
        parse(&mut self.structure)?;
        if self.structure.has_declared_branch {
            return Ok(());
        }
        let mut segments = Vec::with_capacity(self.structure.leaves.len() + 1);
        let mut literal_start = line.start;
        for leaf in &self.structure.leaves {
            let value = leaf.span.to_range();
            segments.push(Segment::new(bytes, literal_start..value.start, leaf.slot));
            literal_start = value.end;
        }
        segments.push(Segment::new(bytes, literal_start..line.end + 1, None));
        self.templates.truncate(MAX_TEMPLATES - 1);
        self.templates.insert(0, segments);
        Ok(())
    }
}

#[inline(always)]
fn match_template(
    template: &[Segment],
    bytes: &[u8],
    mut offset: usize,
    slots: &mut [Span],
) -> Option<usize> {
    let (last, segments) = template.split_last()?;
    for segment in segments {
        let start = segment.match_literal(bytes, offset)?;
        offset = skip_simple_value(bytes, start).or_else(|| skip_any_value(bytes, start))?;
        if let Some(slot) = segment.slot {
            slots[slot] = Span::new(start, offset);
        }
    }
    Some(last.match_literal(bytes, offset)? - 1)
}

#[inline(always)]
fn load_vector(bytes: &[u8], offset: usize) -> Option<u8x16> {
    Some(u8x16::from(*bytes.get(offset..offset + 16)?.first_chunk()?))
}

/// Returns the end offset of a string without escapes, or of a short number without an exponent.
#[inline(always)]
fn skip_simple_value(bytes: &[u8], start: usize) -> Option<usize> {
    if *bytes.get(start)? == b'"' {
        // The mask of the quotes, backslashes and control characters among 16 bytes.
        let find_special = |offset| {
            let text = load_vector(bytes, offset)?;
            let compare = |byte| text.simd_eq(u8x16::splat(byte));
            let control = text.min(u8x16::splat(0x1f)).simd_eq(text);
            Some((compare(b'"') | compare(b'\\') | control).to_bitmask())
        };
        let mut offset = start + 1;
        loop {
            let special = find_special(offset)? | find_special(offset + 16)? << 16;
            if special != 0 {
                let end = offset + special.trailing_zeros() as usize + 1;
                return (bytes[end - 1] == b'"').then_some(end);
            }
            offset += 32;
        }
    }
    let digits_start = start + usize::from(bytes[start] == b'-');
    let text = load_vector(bytes, digits_start)?;
    let values = text - u8x16::splat(b'0');
    let digits = values.min(u8x16::splat(9)).simd_eq(values).to_bitmask();
    let points = text.simd_eq(u8x16::splat(b'.')).to_bitmask();
    let length = (digits | points).trailing_ones();
    let points = points & ((1 << length) - 1);
    let has_digit_at_both_ends = digits & 1 != 0 && digits << 1 >> length & 1 != 0;
    let has_leading_zero = (bytes[digits_start] == b'0') & (digits & 2 != 0);
    let has_at_most_one_point = points & points.wrapping_sub(1) == 0;
    let end = digits_start + length as usize;
    (has_digit_at_both_ends & !has_leading_zero & has_at_most_one_point
        && length < 16
        && bytes[end] | 0x20 != b'e')
        .then_some(end)
}

/// Returns the end offset of any valid value that starts exactly at `start` and is on one line.
#[inline(never)]
fn skip_any_value(bytes: &[u8], start: usize) -> Option<usize> {
    let rest = bytes.get(start..)?;
    for keyword in ["null", "true", "false"] {
        if rest.starts_with(keyword.as_bytes()) {
            return Some(start + keyword.len());
        }
    }
    let mut parser = create_parser(rest);
    parser.next_skip().ok()?;
    // The parser also accepts leading whitespace, and line feeds inside the value.
    let value = &rest[..parser.current_index()];
    (!value[0].is_ascii_whitespace() && memchr::memchr(b'\n', value).is_none())
        .then_some(start + value.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::json::parser::KeyNode;

    /// Generates valid and invalid JSON values.
    fn generate_value() -> impl Strategy<Value = String> {
        prop_oneof![
            4 => "-?(0|[1-9][0-9]{0,17})(\\.[0-9]{1,3})?(e-?[0-9])?",
            4 => "\"([a-zé ,]|\\\\[\"n\\\\]){0,40}\"",
            2 => "null|true|false|NaN|\\{\"c\":1\\}|\\[1, \\{\\}\\]",
            1 => "[-+0-9.eE]{0,5}",
            1 => "[\"a\\\\\t\n ,:{}\\[\\]1]{0,5}|nullx| 1",
        ]
    }

    fn generate_line() -> impl Strategy<Value = String> {
        let parts = (generate_value(), generate_value(), generate_value(), 0..4);
        parts.prop_map(|(x, y, z, variant)| match variant {
            0 => format!("{{\"a\":{x},\"other\":{y},\"b\":{{\"c\":{z}}}}}\n"),
            1 => format!("{{\"a\": {x}, \"b\": {y}}}\r\n"),
            2 => format!("{{\"a key of more than sixteen bytes: 1\":{x}}}\n"),
            _ => format!("{{\"a key of more than sixteen bytes: 2\":{x}}}\n"),
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn template_match_agrees_with_the_full_parser(
            lines in prop::collection::vec(generate_line(), 1..40),
        ) {
            let mut root = KeyNode::default();
            let mut slot_count = 0;
            for path in [&["a"][..], &["b", "c"], &["a key of more than sixteen bytes: 1"]] {
                root.insert_path(path, &mut slot_count);
            }
            let bytes = [lines.concat().as_bytes(), &[b'"'; 64]].concat();
            let mut templates = TemplateCache::default();
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &bytes) {
                let mut matched_slots = [Span::ABSENT; 3];
                let mut parsed_slots = [Span::ABSENT; 3];
                let matched_end = templates.match_line(&bytes, start, &mut matched_slots);
                let parse_result = templates.parse_and_cache(&bytes, start..end, |structure| {
                    root.parse_line(&bytes[start..end], start, &mut parsed_slots, structure)
                });
                if let Some(matched_end) = matched_end {
                    prop_assert!(parse_result.is_ok());
                    prop_assert_eq!(matched_end, end);
                    prop_assert_eq!(matched_slots, parsed_slots);
                }
                start = end + 1;
            }
        }
    }
}
