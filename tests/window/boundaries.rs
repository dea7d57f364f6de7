//! Window boundaries in time zones, in months, and before 1970.

use super::{SELECT_SUM, list_rows, sum_in_windows};
use crate::support::TestCase;

/// Sums records around 26 October 2025, which has 25 hours in Paris. Returns times in UTC, as the
/// day of the month and the hour.
fn sum_in_paris(settings: &str) -> Vec<String> {
    let records = [
        "2025-10-25T22:00Z 1",
        "2025-10-26T00:20Z 2",
        "2025-10-26T01:20Z 4",
        "2025-10-26T22:30Z 8",
        "2025-10-26T23:00Z 16",
    ];
    sum_in_windows(&records, &format!("timezone = 'Europe/Paris'\n{settings}"))
        .iter()
        .map(|row| row.replace("2025-10-", "").replace(":00:00", ""))
        .collect()
}

#[test]
fn repeated_hour_is_two_windows() {
    assert_eq!(
        sum_in_paris("size = '1h'"),
        [
            "25T22 25T23 1",
            "26T00 26T01 2",
            "26T01 26T02 4",
            "26T22 26T23 8",
            "26T23 27T00 16"
        ]
    );
}

#[test]
fn day_windows_follow_the_calendar_through_a_25_hour_day() {
    assert_eq!(
        sum_in_paris("size = '1d'"),
        ["25T22 26T23 15", "26T23 27T23 16"]
    );
    assert_eq!(
        sum_in_paris("size = '2d'\nslide = '1d'"),
        ["24T22 26T23 15", "25T22 27T23 31", "26T23 28T23 16"]
    );
    assert_eq!(
        sum_in_paris("size = '1d'\noffset = '6h'"),
        ["25T04 26T05 7", "26T05 27T05 24"]
    );
}

#[test]
fn month_boundaries_ignore_the_offsets_of_the_records() {
    let records = [
        "2026-02-28T23:30:00-02:00 1",
        "2026-03-01T03:00:00+09:00 2",
        "2026-03-15T12:00:00Z 4",
    ];
    assert_eq!(
        sum_in_windows(&records, "size = '1 month'"),
        [
            "2026-02-01T00:00:00 2026-03-01T00:00:00 2",
            "2026-03-01T00:00:00 2026-04-01T00:00:00 5",
        ]
    );
    assert_eq!(
        sum_in_windows(&records, "size = '2 months'\nslide = '1 month'"),
        [
            "2026-01-01T00:00:00 2026-03-01T00:00:00 2",
            "2026-02-01T00:00:00 2026-04-01T00:00:00 7",
            "2026-03-01T00:00:00 2026-05-01T00:00:00 5",
        ]
    );
}

#[test]
fn month_boundaries_follow_the_time_zone_in_a_leap_year() {
    let records = ["2024-02-29T14:59:59Z 1", "2024-02-29T15:00:00Z 2"];
    assert_eq!(
        sum_in_windows(&records, "size = '1 month'\ntimezone = 'Asia/Tokyo'"),
        [
            "2024-01-31T15:00:00 2024-02-29T15:00:00 1",
            "2024-02-29T15:00:00 2024-03-31T15:00:00 2",
        ]
    );
}

/// Creates 10-second windows over epoch numbers around zero, which have the type `time_type`.
fn create_epoch_case(time_type: &str) -> TestCase {
    TestCase::through_cell(
        &format!("ts = {time_type}, v = 'int'"),
        "ts,v\n-25,1\n-20,2\n-1,4\n0,8\n",
        "window",
        &format!("{SELECT_SUM}time = 'ts'\nsize = '10s'"),
    )
}

#[test]
fn times_before_1970_round_down() {
    assert_eq!(
        list_rows(&create_epoch_case("{ type = 'timestamp', unit = 's' }")),
        [
            "1969-12-31T23:59:30 1969-12-31T23:59:40 1",
            "1969-12-31T23:59:40 1969-12-31T23:59:50 2",
            "1969-12-31T23:59:50 1970-01-01T00:00:00 4",
            "1970-01-01T00:00:00 1970-01-01T00:00:10 8",
        ]
    );
}

#[test]
fn epoch_numbers_require_a_unit() {
    create_epoch_case("'timestamp'").assert_fails(&["line 2", "`-25`", "`unit`"]);
}
