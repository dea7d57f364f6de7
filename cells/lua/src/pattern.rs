//! Lua's patterns, in a matcher that can be interrupted.
//!
//! An interruption leaves the matcher by `longjmp`, so nothing here may need dropping.

use std::ffi::CStr;
use std::ops::Range;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
/// The number of steps between two calls of the `poll` function.
const POLL_INTERVAL: usize = 1 << 14;

/// What is wrong with a pattern.
#[derive(Clone, Copy, Debug)]
pub enum PatternError {
    TrailingEscape,
    UnclosedSet,
    MissingBalanceArguments,
    MissingFrontierSet,
    InvalidCaptureIndex,
    UnopenedCapture,
    UnfinishedCapture,
    TooManyCaptures,
    TooComplex,
}

impl PatternError {
    /// The message of Lua's own matcher.
    pub fn get_message(self) -> &'static CStr {
        match self {
            Self::TrailingEscape => c"malformed pattern (ends with '%')",
            Self::UnclosedSet => c"malformed pattern (missing ']')",
            Self::MissingBalanceArguments => c"malformed pattern (missing arguments to '%b')",
            Self::MissingFrontierSet => c"missing '[' after '%f' in pattern",
            Self::InvalidCaptureIndex => c"invalid capture index",
            Self::UnopenedCapture => c"invalid pattern capture",
            Self::UnfinishedCapture => c"unfinished capture",
            Self::TooManyCaptures => c"too many captures",
            Self::TooComplex => c"pattern too complex",
        }
    }
}

type Result<T> = std::result::Result<T, PatternError>;

/// One capture, by its offsets in the subject.
#[derive(Clone, Copy)]
pub enum Capture {
    Open { start: usize },
    Text { start: usize, end: usize },
    Position(usize),
}

/// Matches one pattern against one subject.
pub struct Matcher<'a, Poll> {
    pub subject: &'a [u8],
    pattern: &'a [u8],
    captures: [Capture; MAX_CAPTURES],
    pub capture_count: usize,
    step_count: usize,
    poll: Poll,
}

#[inline]
fn is_in_class(byte: u8, class: u8) -> bool {
    let is_member = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == class,
    };
    is_member != class.is_ascii_uppercase()
}

/// Whether `byte` is in `set`, which has its closing bracket but not its opening one.
fn is_in_set(byte: u8, set: &[u8]) -> bool {
    let is_negated = set[0] == b'^';
    let mut remaining = &set[usize::from(is_negated)..];
    loop {
        let (is_member, length) = match *remaining {
            [] | [_] => return is_negated,
            [b'%', class, ..] => (is_in_class(byte, class), 2),
            [low, b'-', high, _, ..] => ((low..=high).contains(&byte), 3),
            [literal, ..] => (literal == byte, 1),
        };
        if is_member {
            return !is_negated;
        }
        remaining = &remaining[length..];
    }
}

impl<'a, Poll: FnMut()> Matcher<'a, Poll> {
    /// A matcher that calls `poll` at intervals of bounded work.
    pub fn new(subject: &'a [u8], pattern: &'a [u8], poll: Poll) -> Self {
        let captures = [Capture::Position(0); MAX_CAPTURES];
        Self {
            subject,
            pattern,
            captures,
            capture_count: 0,
            step_count: 0,
            poll,
        }
    }

    /// The offsets of the first match that starts at `start` or, unless `is_anchored`, after it. A
    /// match that ends at `previous_end` is skipped.
    pub fn find(
        &mut self,
        start: usize,
        is_anchored: bool,
        previous_end: Option<usize>,
    ) -> Result<Option<Range<usize>>> {
        for start in start..=self.subject.len() {
            self.capture_count = 0;
            match self.match_from(start, 0, 0)? {
                Some(end) if Some(end) != previous_end => return Ok(Some(start..end)),
                _ if is_anchored => break,
                _ => {}
            }
        }
        Ok(None)
    }

    /// The capture at `index` of the last match. If the pattern has none, the first is
    /// `whole_match`.
    pub fn get_capture(&self, index: usize, whole_match: &Range<usize>) -> Result<Capture> {
        match self.captures[..self.capture_count].get(index) {
            Some(&capture) => Ok(capture),
            None if index == 0 => Ok(Capture::Text {
                start: whole_match.start,
                end: whole_match.end,
            }),
            None => Err(PatternError::InvalidCaptureIndex),
        }
    }

    /// Accounts for work, and polls when enough has been done.
    #[inline]
    pub fn count_steps(&mut self, step_count: usize) {
        self.step_count += step_count;
        if self.step_count >= POLL_INTERVAL {
            self.step_count = 0;
            (self.poll)();
        }
    }

    /// The single-character item that starts at `index` of the pattern.
    #[inline]
    fn parse_item(&self, index: usize) -> Result<&'a [u8]> {
        let pattern = &self.pattern[index..];
        match pattern[0] {
            b'%' => pattern.get(..2).ok_or(PatternError::TrailingEscape),
            b'[' => {
                // The first member can be a closing bracket.
                let mut end = if pattern.get(1) == Some(&b'^') { 2 } else { 1 };
                loop {
                    end += if *pattern.get(end).ok_or(PatternError::UnclosedSet)? == b'%' {
                        2
                    } else {
                        1
                    };
                    if pattern.get(end) == Some(&b']') {
                        return Ok(&pattern[..=end]);
                    }
                }
            }
            _ => Ok(&pattern[..1]),
        }
    }

    #[inline]
    fn matches_item(&mut self, offset: usize, item: &[u8]) -> bool {
        self.count_steps(item.len());
        self.subject.get(offset).is_some_and(|&byte| match item[0] {
            b'.' => true,
            b'%' => is_in_class(byte, item[1]),
            b'[' => is_in_set(byte, &item[1..]),
            literal => literal == byte,
        })
    }

    fn match_balanced(&mut self, offset: usize, open: u8, close: u8) -> Option<usize> {
        if self.subject.get(offset) != Some(&open) {
            return None;
        }
        let mut depth = 1_usize;
        for end in offset + 1..self.subject.len() {
            self.count_steps(1);
            if self.subject[end] == close {
                depth -= 1;
                if depth == 0 {
                    return Some(end + 1);
                }
            } else if self.subject[end] == open {
                depth += 1;
            }
        }
        None
    }

    fn match_back_reference(&mut self, offset: usize, digit: u8) -> Result<Option<usize>> {
        match self.captures[..self.capture_count].get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Text { start, end }) => {
                self.count_steps(end - start + 1);
                Ok(self.subject[offset..]
                    .starts_with(&self.subject[start..end])
                    .then_some(offset + end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => Err(PatternError::InvalidCaptureIndex),
        }
    }

    fn open_capture(
        &mut self,
        capture: Capture,
        offset: usize,
        index: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        *self
            .captures
            .get_mut(self.capture_count)
            .ok_or(PatternError::TooManyCaptures)? = capture;
        self.capture_count += 1;
        let end = self.match_from(offset, index, depth + 1)?;
        if end.is_none() {
            self.capture_count -= 1;
        }
        Ok(end)
    }

    fn close_capture(
        &mut self,
        offset: usize,
        index: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        for capture_index in (0..self.capture_count).rev() {
            if let Capture::Open { start } = self.captures[capture_index] {
                self.captures[capture_index] = Capture::Text { start, end: offset };
                let end = self.match_from(offset, index, depth + 1)?;
                if end.is_none() {
                    self.captures[capture_index] = Capture::Open { start };
                }
                return Ok(end);
            }
        }
        Err(PatternError::UnopenedCapture)
    }

    /// Matches the pattern from `index` against the subject from `offset`, and returns the end of
    /// the match.
    fn match_from(
        &mut self,
        mut offset: usize,
        mut index: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        if depth >= MAX_DEPTH {
            return Err(PatternError::TooComplex);
        }
        loop {
            self.count_steps(1);
            let (next_offset, pattern_length) = match self.pattern[index..] {
                [] => return Ok(Some(offset)),
                [b'(', b')', ..] => {
                    return self.open_capture(Capture::Position(offset), offset, index + 2, depth);
                }
                [b'(', ..] => {
                    return self.open_capture(
                        Capture::Open { start: offset },
                        offset,
                        index + 1,
                        depth,
                    );
                }
                [b')', ..] => return self.close_capture(offset, index + 1, depth),
                [b'$'] => return Ok((offset == self.subject.len()).then_some(offset)),
                [b'%', b'b', open, close, ..] => (self.match_balanced(offset, open, close), 4),
                [b'%', b'b', ..] => return Err(PatternError::MissingBalanceArguments),
                [b'%', b'f', b'[', ..] => {
                    let item = self.parse_item(index + 2)?;
                    self.count_steps(item.len());
                    let previous = offset
                        .checked_sub(1)
                        .map_or(0, |previous| self.subject[previous]);
                    let current = self.subject.get(offset).copied().unwrap_or(0);
                    let is_frontier =
                        !is_in_set(previous, &item[1..]) && is_in_set(current, &item[1..]);
                    (is_frontier.then_some(offset), 2 + item.len())
                }
                [b'%', b'f', ..] => return Err(PatternError::MissingFrontierSet),
                [b'%', digit @ b'0'..=b'9', ..] => (self.match_back_reference(offset, digit)?, 2),
                _ => {
                    let item = self.parse_item(index)?;
                    let is_match = self.matches_item(offset, item);
                    match self.pattern.get(index + item.len()) {
                        Some(b'*' | b'?' | b'-') if !is_match => (Some(offset), item.len() + 1),
                        Some(&quantifier @ (b'*' | b'?' | b'-' | b'+')) if is_match => {
                            return self.match_repetition(
                                offset,
                                item,
                                quantifier,
                                index + item.len() + 1,
                                depth,
                            );
                        }
                        _ => (is_match.then_some(offset + 1), item.len()),
                    }
                }
            };
            let Some(next_offset) = next_offset else {
                return Ok(None);
            };
            offset = next_offset;
            index += pattern_length;
        }
    }

    /// Matches repetitions of `item`, which matches at `offset`, and then the pattern from `index`.
    fn match_repetition(
        &mut self,
        offset: usize,
        item: &[u8],
        quantifier: u8,
        index: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut end = offset;
        if quantifier == b'-' {
            loop {
                let match_end = self.match_from(end, index, depth + 1)?;
                if match_end.is_some() || !self.matches_item(end, item) {
                    return Ok(match_end);
                }
                end += 1;
            }
        }
        end += 1;
        while quantifier != b'?' && self.matches_item(end, item) {
            end += 1;
        }
        for end in (offset + usize::from(quantifier == b'+')..=end).rev() {
            if let Some(match_end) = self.match_from(end, index, depth + 1)? {
                return Ok(Some(match_end));
            }
        }
        Ok(None)
    }
}
