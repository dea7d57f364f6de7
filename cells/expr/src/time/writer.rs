//! Formats timestamps as RFC 3339.

use super::duration::{DAY, MINUTE};
use super::gregorian::{Date, MIN_INSTANT, checked_instant};
use super::zone::Zone;
use crate::digits::format_eight_digits;

/// Appends `instant` to `output` as RFC 3339, in `zone` or else in UTC. The fraction has 0, 3 or
/// 6 digits: the fewest that are exact.
pub fn write_timestamp(output: &mut Vec<u8>, instant: i64, zone: Option<&Zone>) {
    // RFC 3339 has no seconds in an offset, which some zones had before 1972, and no year outside
    // 0 to 9999. Such a timestamp is written in UTC.
    let is_representable =
        |offset: &i64| offset % MINUTE == 0 && checked_instant(instant + offset).is_some();
    let offset = zone
        .map(|zone| zone.offset_at(instant))
        .filter(is_representable)
        .unwrap_or(0);
    let wall_time = (instant + offset).max(MIN_INSTANT);
    let date = Date::from_epoch_days(wall_time.div_euclid(DAY));
    let micros_of_day = wall_time.rem_euclid(DAY) as u64;
    let second_of_day = (micros_of_day / 1_000_000) as u32;
    let fraction = (micros_of_day % 1_000_000) as u32;

    let date = format_eight_digits(date.year % 10_000 * 10_000 + date.month * 100 + date.day);
    let hour = second_of_day / 3600;
    let minute = second_of_day / 60 % 60;
    let time = format_eight_digits(hour * 10_000 + minute * 100 + second_of_day % 60);
    let mut text = *b"0000-00-00T00:00:00.000000";
    text[0..4].copy_from_slice(&date[..4]);
    text[5..7].copy_from_slice(&date[4..6]);
    text[8..10].copy_from_slice(&date[6..]);
    text[11..13].copy_from_slice(&time[2..4]);
    text[14..16].copy_from_slice(&time[4..6]);
    text[17..19].copy_from_slice(&time[6..]);
    text[20..].copy_from_slice(&format_eight_digits(fraction)[2..]);
    let unused_length = match fraction {
        0 => ".000000".len(),
        _ if fraction.is_multiple_of(1000) => "000".len(),
        _ => 0,
    };
    // A fixed-size copy and a truncation are faster than a variable-size copy.
    output.extend_from_slice(&text);
    output.truncate(output.len() - unused_length);

    if offset == 0 {
        return output.push(b'Z');
    }
    let offset_minutes = (offset.abs() / MINUTE) as u32;
    let mut text = if offset < 0 { *b"-00:00" } else { *b"+00:00" };
    write_two_digits(&mut text[1..3], offset_minutes / 60);
    write_two_digits(&mut text[4..6], offset_minutes % 60);
    output.extend_from_slice(&text);
}

#[inline(always)]
fn write_two_digits(target: &mut [u8], value: u32) {
    target.copy_from_slice(&[b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
}
