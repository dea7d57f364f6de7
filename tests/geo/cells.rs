//! Compares `grid`, `kmeans` and `time_levels` with naive reference implementations.

use std::f64::consts::TAU;

use proptest::prelude::*;
use proptest::sample::select;

use crate::daemon::{TestDaemon, http_source_spec};
use crate::support::{TestCase, seeded_config, test_options};

const RELEASE_AT_END: &str = "release_on_end_data = true\n";
const XY_FIELDS: &str = "x = 'float', y = 'float'";
const METRICS: &[&str] = &[
    "euclidean",
    "manhattan",
    "chebyshev",
    "canberra",
    "karlsruhe",
];

#[derive(Clone, Copy)]
struct Point {
    x: f64,
    y: f64,
}

struct Cluster {
    centroid: Point,
    weight: usize,
}

/// The Euclidean distance is squared, which does not change the nearest centroid.
fn compute_distance(metric: &str, p: Point, q: Point) -> f64 {
    let dx = (p.x - q.x).abs();
    let dy = (p.y - q.y).abs();
    let canberra_term = |a: f64, b: f64| {
        if a == b {
            0.0
        } else {
            (a - b).abs() / (a.abs() + b.abs())
        }
    };
    match metric {
        "euclidean" => dx * dx + dy * dy,
        "manhattan" => dx + dy,
        "chebyshev" => dx.max(dy),
        "canberra" => canberra_term(p.x, q.x) + canberra_term(p.y, q.y),
        _ => {
            let p_radius = p.x.hypot(p.y);
            let q_radius = q.x.hypot(q.y);
            let angle_difference = (p.y.atan2(p.x) - q.y.atan2(q.x)).abs();
            let angle = angle_difference.min(TAU - angle_difference);
            if angle <= 2.0 {
                p_radius.min(q_radius) * angle + (p_radius - q_radius).abs()
            } else {
                p_radius + q_radius
            }
        }
    }
}

/// Lloyd's algorithm from the first `k` points. It computes every distance in every iteration.
fn run_naive_lloyd(points: &[Point], k: usize, iterations: u32, metric: &str) -> Vec<Cluster> {
    let seeds = points.iter().take(k);
    let mut clusters: Vec<_> = seeds
        .map(|&centroid| Cluster {
            centroid,
            weight: 0,
        })
        .collect();
    for _ in 0..iterations {
        let mut members_by_cluster = vec![Vec::new(); clusters.len()];
        for &point in points {
            let distance_to =
                |index: usize| compute_distance(metric, point, clusters[index].centroid);
            let nearest =
                (0..clusters.len()).min_by(|&a, &b| distance_to(a).total_cmp(&distance_to(b)));
            members_by_cluster[nearest.unwrap()].push(point);
        }
        for (cluster, members) in clusters.iter_mut().zip(members_by_cluster) {
            cluster.weight = members.len();
            if !members.is_empty() {
                let count = members.len() as f64;
                cluster.centroid = Point {
                    x: members.iter().map(|point| point.x).sum::<f64>() / count,
                    y: members.iter().map(|point| point.y).sum::<f64>() / count,
                };
            }
        }
    }
    clusters
}

fn format_timestamp(microseconds: i64) -> String {
    weir::cell::Value::Time(microseconds).to_string()
}

proptest! {
    #![proptest_config(seeded_config(60))]

    #[test]
    fn grid_rounding_matches_decimal_arithmetic(
        step in 1..300_i64,
        scale in 0..7_usize,
        samples in prop::collection::vec((-2_000_000..2_000_000_i64, -1..2_i64), 1..50),
        is_nearest in any::<bool>(),
        field_type in select(&["float", "decimal(24,12)"][..]),
    ) {
        // The values have three more digits than the grid size. Each is on a grid line or a
        // midpoint, or one unit away.
        let half_step = step * 500;
        let values: Vec<_> =
            samples.iter().map(|(half_steps, offset)| half_steps * half_step + offset).collect();
        let csv: String = values.iter().map(|value| format!("{value}e-{}\n", scale + 3)).collect();
        let rounding = if is_nearest { "nearest" } else { "floor" };
        let settings = format!("position = ['x']\nsize = {step}e-{scale}\nrounding = '{rounding}'");
        let fields = format!("x = '{field_type}'");
        let case = TestCase::through_cell(&fields, &format!("x\n{csv}"), "grid", &settings);
        case.run_for_report(&test_options(2, 7)).unwrap();
        for (row, value) in case.read_text("out.jsonl").lines().zip(values) {
            let shifted_value = if is_nearest { value + half_step } else { value };
            let expected_line = shifted_value.div_euclid(2 * half_step) * step;
            let number = row.trim_start_matches("{\"x\":").trim_end_matches('}');
            prop_assert_eq!(number.parse::<f64>(), format!("{expected_line}e-{scale}").parse());
        }
        prop_assert_eq!(case.read_rows("out.jsonl").len(), samples.len());
    }

    #[test]
    fn kmeans_matches_naive_lloyd(
        coordinates in prop::collection::vec((-20..20_i8, -20..20_i8), 1..200),
        k in 1..9_usize,
        iterations in 1..15_u32,
        batch_rows in 1..100_usize,
        metric in select(METRICS),
    ) {
        let csv: String = coordinates.iter().map(|(x, y)| format!("{x},{y}\n")).collect();
        let settings = format!(
            "{RELEASE_AT_END}position = ['x', 'y']
            k = {k}
            iterations = {iterations}
            metric = '{metric}'
            init = 'first'"
        );
        let case = TestCase::through_cell(XY_FIELDS, &format!("x,y\n{csv}"), "kmeans", &settings);
        let rows = case.run_restarting(&test_options(2, batch_rows));
        let points: Vec<_> =
            coordinates.iter().map(|&(x, y)| Point { x: x.into(), y: y.into() }).collect();
        let expected_clusters = run_naive_lloyd(&points, k, iterations, metric);
        prop_assert_eq!(rows.len(), expected_clusters.len());
        for (row, expected) in rows.iter().zip(expected_clusters) {
            let dx = row["x"].as_f64().unwrap() - expected.centroid.x;
            let dy = row["y"].as_f64().unwrap() - expected.centroid.y;
            prop_assert!(dx.hypot(dy) < 1e-12, "{row}");
            prop_assert!(row["weight"] == expected.weight, "{row}");
        }
    }

    #[test]
    fn time_levels_assigns_each_record_to_one_slot_per_level(
        times in prop::collection::vec(prop_oneof![0..3000_i64, -90_000..90_000_i64], 1..20),
        max_detail in 1..20_u32,
    ) {
        let csv: String = times.iter().map(|time| format!("{time}\n")).collect();
        let settings = format!("{RELEASE_AT_END}time = 't'\nmax_detail = {max_detail}");
        let fields = "t = { type = 'timestamp', unit = 'us' }";
        let case = TestCase::through_cell(fields, &format!("t\n{csv}"), "time_levels", &settings);
        let rows = case.run_restarting(&test_options(2, 3));
        let level_count = 1 + max_detail.ilog2() as usize;
        prop_assert_eq!(rows.len(), times.len() * level_count);
        let first = *times.iter().min().unwrap();
        let last = *times.iter().max().unwrap();
        for (level, level_rows) in rows.chunks(times.len()).enumerate() {
            let slot_count: i64 = 1 << level;
            let slot_length = (last - first) / 1000 / slot_count * 1000;
            let get_start =
                |slot: i64| if slot == slot_count { last } else { first + slot_length * slot };
            for (row, &time) in level_rows.iter().zip(&times) {
                let slot = (0..slot_count).find(|&slot| time < get_start(slot + 1));
                let slot = slot.unwrap_or(slot_count - 1);
                prop_assert!(row["slots"] == slot_count, "{row}");
                prop_assert!(row["slot"] == slot, "{row}");
                prop_assert!(row["slot_start"] == format_timestamp(get_start(slot)), "{row}");
                prop_assert!(row["slot_end"] == format_timestamp(get_start(slot + 1)), "{row}");
            }
        }
    }
}

/// Four groups of 10,000 points in three dimensions, 1,000 apart on the y axis.
fn build_four_groups_case(settings: &str) -> TestCase {
    let csv: String = (0..40_000)
        .map(|row| format!("{},{},{}\n", row % 5, row / 10_000 * 1000, row % 2))
        .collect();
    TestCase::through_cell(
        "x = 'int', y = 'float', z = 'decimal(4,1)'",
        &format!("x,y,z\n{csv}"),
        "kmeans",
        &format!("{RELEASE_AT_END}position = ['x', 'y', 'z']\n{settings}"),
    )
}

#[test]
fn kmeans_seeding_depends_only_on_the_seed_and_finds_distant_groups() {
    let mut results = Vec::new();
    for seed in [1, 2, 3] {
        let case = build_four_groups_case(&format!("k = 4\nseed = {seed}"));
        let rows = case.run_for_rows(&test_options(1, 16_384)).unwrap();
        assert_eq!(rows, case.run_for_rows(&test_options(3, 999)).unwrap());
        assert_eq!(rows.len(), 4);
        for row in &rows {
            assert_eq!(row["weight"], 10_000);
            assert_eq!(row["x"], 2.0);
            assert_eq!(row["z"], 0.5);
        }
        results.push(rows);
    }
    // Different seeds find the groups in different orders.
    assert!(results[0] != results[1] || results[1] != results[2]);
}

#[test]
fn karlsruhe_metric_requires_two_dimensions() {
    build_four_groups_case("metric = 'karlsruhe'").assert_fails(&["two fields"]);
}

#[test]
fn kmeans_emits_one_cluster_for_identical_points() {
    let settings = format!("{RELEASE_AT_END}position = ['x', 'y']");
    let case = TestCase::through_cell(XY_FIELDS, "x,y\n1,1\n1,1\n", "kmeans", &settings);
    // The columns are x, y and weight.
    assert_eq!(case.summarize_output(), "1.0 1.0 2");
}

#[test]
fn record_with_a_null_or_out_of_range_coordinate_is_rejected() {
    for (kind, settings, expected_output) in [
        ("grid", "size = 1", "1.0 2.0"),
        ("kmeans", RELEASE_AT_END, "1.5 2.0 1"),
    ] {
        let csv = "x,y\n1.5,2\n,3\n1e300,4\n";
        let settings = format!("position = ['x', 'y']\n{settings}");
        let case = TestCase::through_cell_with_rejects(XY_FIELDS, csv, kind, &settings);
        assert_eq!(case.summarize_output(), expected_output);
        assert_eq!(case.summarize_rejects(), "malformed 3, limit 4");
    }
}

#[test]
fn kmeans_buffers_points_across_restarts_until_a_reset() {
    let cell = "[cells.sums]\ntype = 'kmeans'\nposition = ['v']\nk = 2\ninit = 'first'\nid = 'k'";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'sums'") + cell));
    daemon.send_records("a 1, b 100");
    daemon.restart();
    daemon.send_records("c 3");
    // The columns are v, weight and sources.
    assert_eq!(
        daemon.call_rows("POST", "sums/release?reset=true"),
        r#"2.0 2 ["a","c"] | 100.0 1 ["b"]"#
    );
    daemon.send_records("d 7");
    daemon.restart();
    assert_eq!(daemon.get_sums(), r#"7.0 1 ["d"]"#);
}
