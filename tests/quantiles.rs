//! `approx_quantile`, compared with `quantile`.

use proptest::prelude::*;

use crate::support::{TestCase, seeded_config, test_options};

fn assert_within_one_percent(values: &[f64], fraction: f64) {
    let mut csv = "v\n".to_owned();
    for value in values {
        csv += &format!("{value}\n");
    }
    let settings = format!(
        "release_on_end_data = true
         select.exact = 'quantile(v, {fraction})'
         select.estimate = 'approx_quantile(v, {fraction})'"
    );
    let case = TestCase::through_cell("v = 'float'", &csv, "aggregate", &settings);
    // Batches of 300 rows are aggregated separately and merged.
    for rows in [
        case.run_for_rows(&test_options(3, 300)).unwrap(),
        case.run_restarting(&test_options(1, 50)),
    ] {
        let exact = rows[0]["exact"].as_f64().unwrap();
        let estimate = rows[0]["estimate"].as_f64().unwrap();
        assert!(
            (estimate - exact).abs() <= exact.abs() * 0.01,
            "{estimate} for {exact} at {fraction} of {values:?}"
        );
    }
}

#[test]
fn the_tail_of_a_small_group_is_interpolated() {
    assert_within_one_percent(&[&[10.0; 19][..], &[5000.0]].concat(), 0.99);
}

#[test]
fn a_quantile_between_a_negative_and_a_positive_value_is_accurate() {
    assert_within_one_percent(&[-500.0, -100.0, 101.0, 500.0], 0.5);
    assert_within_one_percent(
        &[[-7.0; 600], [7.5; 600], [-9.0; 600], [8.0; 600]].concat(),
        0.5,
    );
}

#[test]
fn a_value_on_the_edge_of_a_bin_is_within_the_bound() {
    assert_within_one_percent(&[0.5, 1.0, 2.0], 0.5);
}

proptest! {
    #![proptest_config(seeded_config(60))]

    #[test]
    fn the_estimate_is_within_one_percent_of_the_quantile(
        values in prop_oneof![1..8_usize, 1..900_usize].prop_flat_map(|count| {
            let value = prop_oneof![1 => Just(0.0), 4 => -1e3..1e3, 4 => -1e9..1e12];
            prop::collection::vec(value, count)
        }),
        percent in 0..=100,
    ) {
        assert_within_one_percent(&values, f64::from(percent) / 100.0);
    }
}
