//! Late updates, with `late = "update"`.

use std::collections::BTreeMap;

use super::sum_in_windows;

#[test]
fn late_record_updates_its_window_within_the_allowed_lateness() {
    let records = [
        "10:00:10 1 a",
        "10:00:20 2 b",
        "10:01:30 4 a",
        "10:00:30 8 a", // Updates the first window.
        "10:02:10 16 a",
        "10:00:40 32 a", // The first window is past `keep`, so this record is rejected.
        "10:01:40 64 b", // Adds a key to the second window.
    ];
    let settings = "size = '1m'\nwait = '5s'\nlate = 'update'\nkeep = '1m'\ngroup_by = ['k']";
    assert_eq!(
        sum_in_windows(&records, settings),
        [
            "10:00:00 10:01:00 a 1",
            "10:00:00 10:01:00 b 2",
            "10:00:00 10:01:00 a 9",
            "10:01:00 10:02:00 a 4",
            "10:01:00 10:02:00 b 64",
            "10:02:00 10:03:00 a 16",
        ]
    );
}

#[test]
fn late_record_updates_each_of_its_sliding_windows() {
    let records = ["10:00:10 1", "10:02:30 2", "10:00:20 4"];
    let settings = "size = '2m'\nslide = '1m'\nwait = '0s'\nlate = 'update'\nkeep = '1h'";
    assert_eq!(
        sum_in_windows(&records, settings),
        [
            "09:59:00 10:01:00 1",
            "10:00:00 10:02:00 1",
            "09:59:00 10:01:00 5",
            "10:00:00 10:02:00 5",
            "10:01:00 10:03:00 2",
            "10:02:00 10:04:00 2",
        ]
    );
}

#[test]
fn last_update_of_each_sliding_window_equals_the_result_without_lateness() {
    let records: Vec<String> = (0..60)
        .map(|index| {
            let second = index * 7 % 23 + index / 2;
            format!("10:00:{second:02} {index} k{}", index % 3)
        })
        .collect();
    let records: Vec<&str> = records.iter().map(String::as_str).collect();
    let collect_last_sums = |lateness_settings: &str| {
        let settings = format!("size = '6s'\nslide = '2s'\ngroup_by = ['k']\n{lateness_settings}");
        let mut sums = BTreeMap::new();
        for row in sum_in_windows(&records, &settings) {
            let (window_and_key, sum) = row.rsplit_once(' ').unwrap();
            sums.insert(window_and_key.to_owned(), sum.to_owned());
        }
        sums
    };
    assert_eq!(
        collect_last_sums("wait = '1s'\nlate = 'update'\nkeep = '30s'"),
        collect_last_sums("")
    );
}
