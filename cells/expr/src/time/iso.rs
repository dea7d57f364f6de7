//! The fast path for parsing ISO 8601 timestamps.

use super::duration::SECOND;
use super::gregorian::Date;

/// A timestamp as it was written, before a time zone is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParsedTime {
    /// The date and the time of day, in microseconds since 1970-01-01.
    pub wall_time: i64,
    /// The UTC offset in microseconds, if the text has one.
    pub utc_offset: Option<i64>,
}

/// The date that [`parse_iso`] parsed last. Consecutive timestamps usually have the same date.
pub struct DateCache {
    text: [u8; 10],
    midnight: i64,
}

impl Default for DateCache {
    fn default() -> Self {
        Self {
            text: *b"1970-01-01",
            midnight: 0,
        }
    }
}

/// Parses a timestamp such as `2026-05-04T10:00:20.5Z`. The `T` may be a space, and the fraction
/// and the offset are optional. Returns `None` for any other notation.
#[inline(always)]
pub fn parse_iso(text: &[u8], cache: &mut DateCache) -> Option<ParsedTime> {
    let (date_time, mut rest) = text.split_first_chunk::<19>()?;
    let date_text = *date_time.first_chunk()?;
    let [hour, _, _, minute, _, _, second, _] = parse_digit_pairs(&date_time[11..], b"00:00:00")?;
    if !matches!(date_time[10], b'T' | b' ') || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    if date_text != cache.text {
        let [century, _, year_of_century, ..] = parse_digit_pairs(date_time, b"0000-00-")?;
        let [.., month, _, _, day, _] = parse_digit_pairs(&date_time[2..], b"00-00-00")?;
        let year = century * 100 + year_of_century;
        *cache = DateCache {
            text: date_text,
            midnight: Date { year, month, day }.to_wall_time()?,
        };
    }
    let mut wall_time = cache.midnight + i64::from(hour * 3600 + minute * 60 + second) * SECOND;
    if let [b'.', b'0'..=b'9', ..] = rest {
        rest = &rest[1..];
        let mut fraction = 0;
        let mut digit_count = 0;
        while let [digit @ b'0'..=b'9', tail @ ..] = rest {
            if digit_count < 6 {
                fraction = fraction * 10 + i64::from(digit - b'0');
                digit_count += 1;
            }
            rest = tail;
        }
        wall_time += fraction * [1_000_000, 100_000, 10_000, 1000, 100, 10, 1][digit_count];
    }
    let utc_offset = match rest {
        b"Z" => Some(0),
        b"" => None,
        _ => Some(i64::from(parse_offset_seconds(std::str::from_utf8(rest).ok()?)?) * SECOND),
    };
    Some(ParsedTime {
        wall_time,
        utc_offset,
    })
}

/// Matches the first eight bytes of `text` against `template`, in which `0` stands for any digit.
/// Element `i` of the result is the two-digit number that starts at byte `i`.
#[inline(always)]
fn parse_digit_pairs(text: &[u8], template: &[u8; 8]) -> Option<[u32; 8]> {
    let word = u64::from_le_bytes(*text.first_chunk()?) ^ u64::from_le_bytes(*template);
    // Adding the bias sets the high bit of each byte that is above 9, or above 0 for a separator.
    let bias = u64::from_le_bytes(template.map(|byte| if byte == b'0' { 0x76 } else { 0x7f }));
    let is_match = (word.wrapping_add(bias) | word) & 0x8080_8080_8080_8080 == 0;
    is_match.then(|| {
        word.wrapping_mul(10)
            .wrapping_add(word >> 8)
            .to_le_bytes()
            .map(u32::from)
    })
}

/// Parses a UTC offset such as `Z`, `UTC`, `+02`, `-0330` or `+05:30`, in seconds.
pub(super) fn parse_offset_seconds(text: &str) -> Option<i32> {
    let parse_pair = |tens: u8, ones: u8| {
        (tens.is_ascii_digit() && ones.is_ascii_digit())
            .then(|| i32::from((tens - b'0') * 10 + ones - b'0'))
    };
    let text = text.trim_start();
    let (sign, digits) = match text.as_bytes() {
        [b'+', digits @ ..] => (1, digits),
        [b'-', digits @ ..] => (-1, digits),
        _ => {
            let is_utc = ["z", "utc", "gmt"]
                .iter()
                .any(|name| text.eq_ignore_ascii_case(name));
            return is_utc.then_some(0);
        }
    };
    let minutes = match *digits {
        [_, _] => 0,
        [_, _, tens, ones] | [_, _, b':', tens, ones] => parse_pair(tens, ones)?,
        _ => return None,
    };
    let hours = parse_pair(digits[0], digits[1])?;
    (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))
}
