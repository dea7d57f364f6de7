//! The errors for invalid settings and invalid times.

use super::{SELECT_SUM, create_window_case};
use crate::live::LiveSystem;
use crate::support::TestCase;

#[test]
fn invalid_settings_are_reported() {
    for (settings, expected_message) in [
        ("size = '5 minuts'", "`minuts` is not a unit"),
        ("size = '0s'", "zero"),
        (
            "size = '1m'\ntimezone = 'Europe/Pariss'",
            "did you mean `Europe/Paris`",
        ),
        ("size = '1m'\nslide = '2m'", "in no window"),
        ("size = '1 month'\nslide = '1d'", "in months"),
        ("size = '1m'\nwait = '1 month'", "no fixed length"),
        ("gap = '1m'\nsize = '1m'", "both `size` and `gap`"),
        ("", "no `size`"),
        ("size = '1m'\nwait = '1s'\nlate = 'update'", "no `keep`"),
        ("size = '1m'\nfill.w = '0'", "unknown result `w`"),
        ("size = '1m'\nfill.v = '0.5'", "value is decimal(38,1)"),
    ] {
        create_window_case(&["10:00:00 1"], &format!("{SELECT_SUM}{settings}"))
            .assert_fails(&[expected_message]);
    }
}

#[test]
fn null_event_time_is_reported_with_its_line() {
    TestCase::through_cell(
        LiveSystem::FIELDS,
        "ts,v\n,1\n",
        "window",
        "time = 'ts'\nsize = '1m'",
    )
    .assert_fails(&["line 2", "`ts` is null"]);
}

#[test]
fn time_field_must_be_a_timestamp() {
    TestCase::through_cell(LiveSystem::FIELDS, "", "window", "time = 'v'\nsize = '1m'")
        .assert_fails(&["`v` is int, not a timestamp"]);
}
