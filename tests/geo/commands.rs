//! `weir geo` over files.

use super::{geo, measurements};
use crate::support::{CommandOutput, assert_mentions, run_command};

#[test]
fn each_operation_returns_the_expected_rows() {
    let case = measurements().with_file("${odd}.csv", "Name;Lat;Lon\np;1,0;2\n");
    for (command_line, expected) in [
        (
            "grid -i in.csv -g 2 --input-class plain",
            "latitude,longitude,id 0.0,2.0,a 0.0,2.0,b -4.0,4.0,c/d",
        ),
        (
            "-i ${odd}.csv -Did_key=name -Dlatitude_key=lat -Dlongitude_key=lon -Ddecimal=, kmeans -m MANHATTAN",
            "latitude,longitude,weight,sources 1.0,2.0,1,[p]",
        ),
        (
            "combination -i in.csv --input-class net.caspervg.aggr.ext.WeightedGeoMeasurement",
            "latitude,longitude,weight,sources 1.5,2.5,10.0,[a,b] -3.0,4.0,7.0,[c/d]",
        ),
        (
            "combination -i in.csv --output-class weighted",
            "latitude,longitude,weight,sources 1.5,2.5,0.0,[a] 1.5,2.5,0.0,[b] -3.0,4.0,0.0,[c/d]",
        ),
        (
            "average -i in.csv -s other.csv -n 2",
            "latitude,longitude,weight,sources 1.5,2.5,7.0,[a,b,x] -3.0,4.0,3.5,[c/d] 9.0,9.0,1.0,[y]",
        ),
        (
            "diff -i in.csv -s other.csv,other.csv",
            "latitude,longitude,weight,id,sources 1.5,2.5,2.0,a,[x,x] 1.5,2.5,-8.0,b,[x,x] -3.0,4.0,7.0,c/d,",
        ),
    ] {
        let CommandOutput {
            status,
            stdout: rows,
            stderr: message,
        } = geo(&case, command_line);
        assert_eq!(
            (status, &*rows.trim().replace('\n', " ").replace('"', "")),
            (0, expected),
            "{command_line}: {message}"
        );
    }
}

#[test]
fn output_files_are_written_per_slot_and_only_on_success() {
    let case = measurements().with_file("bad.csv", format!("{}e,1,,2026-05-04,1\n", super::POINTS));
    let files = || {
        std::fs::read_dir(case.path("out"))
            .unwrap()
            .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
    };
    assert_mentions(
        &geo(&case, "grid -i bad.csv -o out").stderr,
        &["bad.csv, line 5", "longitude"],
    );
    assert_eq!(files().count(), 0);
    assert_eq!(geo(&case, "-d quakes -i in.csv -o out time -d 4").status, 0);
    let mut row_counts: Vec<_> = files().map(|text| text.lines().count() - 1).collect();
    row_counts.sort();
    assert_eq!(row_counts, [0, 0, 1, 1, 2, 2, 3]);
    assert!(
        files().all(|text| text.starts_with("id,source,latitude,longitude,timestamp,slots,slot,"))
    );
}

#[test]
fn error_names_the_flag_to_change() {
    for (command_line, expected_status, expected_message) in [
        ("grid -i other.csv", 1, "--input-class"),
        ("diff -i in.csv -s other.csv -k mass", 1, "no column `mass`"),
        ("average -i in.csv -s other.csv -n 0", 2, "--amount"),
        ("grid -i in.csv -Dlatitude=x", 2, "latitude_key"),
        ("grid -i in.csv --write-provenance", 2, "--service"),
        ("grid -i in.csv -g=-1", 2, "not a size"),
        ("grid", 2, "--input"),
    ] {
        let CommandOutput {
            status,
            stderr: message,
            ..
        } = geo(&measurements(), command_line);
        assert!(
            status == expected_status && message.contains(expected_message),
            "{command_line}: {message}"
        );
    }
}

#[test]
fn plot_contains_the_points_and_their_cells_or_centroids() {
    let case = measurements();
    for (command_line, result_markup) in [
        ("grid -g 2", "#fdebc6"),
        ("kmeans -k 2", "stroke=\"black\""),
    ] {
        assert_eq!(
            geo(&case, &format!("{command_line} -i in.csv --plot plot.svg")).status,
            0
        );
        let svg = case.read_text("plot.svg");
        assert_eq!(svg.matches("<circle").count(), 3);
        assert_eq!(svg.matches(result_markup).count(), 2);
    }
}

#[test]
fn bundled_specs_run_standalone() {
    for path in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/specs/geo")).unwrap() {
        let CommandOutput {
            status,
            stdout: rows,
            stderr: message,
        } = run_command(
            measurements()
                .weir_command(&["run"])
                .arg(path.unwrap().path()),
        );
        assert!(status == 0 && rows.lines().count() > 10, "{message}");
    }
}
