//! Gap filling, with `fill` and `fill_for`.

use super::{SELECT_SUM, create_window_case, sum_in_windows};

/// Returns rows whose results are `v`, which is filled with its previous value; the count `n`,
/// which has no `fill`; and `w`, which is filled with twice its previous value.
fn fill_two_keys(extra_settings: &str) -> Vec<String> {
    let settings = format!(
        "size = '1m'
         wait = '0s'
         group_by = ['k']
         order_by = ['k']
         select.n = 'count(*)'
         select.w = 'max(v)'
         fill = {{ v = 'previous', w = 'w * 2' }}
         {extra_settings}"
    );
    sum_in_windows(&["10:00:10 5 a", "10:01:10 7 b", "10:04:10 9 b"], &settings)
}

#[test]
fn known_keys_get_a_row_in_each_empty_window() {
    assert_eq!(
        fill_two_keys(""),
        [
            "10:00:00 10:01:00 a 5 1 5",
            "10:01:00 10:02:00 a 5 0 10",
            "10:01:00 10:02:00 b 7 1 7",
            "10:02:00 10:03:00 a 5 0 10",
            "10:02:00 10:03:00 b 7 0 14",
            "10:03:00 10:04:00 a 5 0 10",
            "10:03:00 10:04:00 b 7 0 14",
            "10:04:00 10:05:00 a 5 0 10",
            "10:04:00 10:05:00 b 9 1 9",
        ]
    );
}

#[test]
fn fill_for_and_having_limit_the_filled_rows() {
    assert_eq!(
        fill_two_keys("fill_for = '1m'\nhaving = 'w > 5'"),
        [
            "10:01:00 10:02:00 a 5 0 10",
            "10:01:00 10:02:00 b 7 1 7",
            "10:02:00 10:03:00 b 7 0 14",
            "10:04:00 10:05:00 b 9 1 9",
        ]
    );
}

#[test]
fn gap_after_a_first_record_from_1970_is_skipped() {
    for size in ["1s", "1m", "1h", "1d"] {
        for wait in ["", "wait = '0s'"] {
            let settings = format!("size = '{size}'\n{wait}\ngroup_by = ['k']\nfill.v = '0'");
            let rows = sum_in_windows(&["1970-01-01 1 outlier", "10:00:00 2 a"], &settings);
            let keys_and_sums: Vec<_> = rows
                .iter()
                .map(|row| row.splitn(3, ' ').last().unwrap())
                .collect();
            assert_eq!(keys_and_sums, ["outlier 1", "a 2"], "{settings}");
        }
    }
}

#[test]
fn filling_resumes_after_a_skipped_gap() {
    let records = ["1970-01-01 1 a", "10:00:00 2 a", "10:02:00 4 a"];
    assert_eq!(
        sum_in_windows(&records, "size = '1m'\nwait = '0s'\nfill.v = '0'"),
        [
            "1970-01-01T00:00:00 1970-01-01T00:01:00 1",
            "10:00:00 10:01:00 2",
            "10:01:00 10:02:00 0",
            "10:02:00 10:03:00 4",
        ]
    );
}

#[test]
fn gap_before_a_record_far_in_the_future_is_skipped() {
    for (outlier, settings) in [
        ("2096-01-01 2", "size = '1h'\nmax_ahead = '100 years'"),
        ("2026-12-01 2", "size = '1s'"),
    ] {
        let rows = sum_in_windows(
            &["10:00:00 1", outlier],
            &format!("{settings}\nfill.v = '0'"),
        );
        assert_eq!(rows.len(), 2, "{settings}");
    }
}

/// Returns the row count for one record on `first_date` and one on 4 May 2026.
fn count_rows_since(first_date: &str, settings: &str) -> usize {
    let records = [&format!("{first_date} 1"), "00:00:00 2"];
    let settings = format!("{SELECT_SUM}fill.v = '0'\n{settings}");
    create_window_case(&records, &settings).collect_rows().len()
}

#[test]
fn gap_within_the_limits_is_filled() {
    assert_eq!(count_rows_since("2026-05-03", "size = '1m'"), 24 * 60 + 1);
}

#[test]
fn any_gap_within_fill_for_is_filled() {
    let row_count = count_rows_since("2023-05-04", "size = '1d'\nfill_for = '2000d'");
    assert_eq!(row_count, 366 + 365 + 365 + 1);
}
