//! The cells for positions, `weir geo`, and triple stores.

mod cells;
mod commands;
mod master;
mod store;

use crate::support::{CommandOutput, TestCase, run_command};

const POINTS: &str = "id,latitude,longitude,timestamp,weight
a,1.5,2.5,2026-05-04T10:00:00Z,10
b,1.50,2.5,2026-05-04T10:00:01Z,
c/d,-3,4,2026-05-04T10:00:08Z,7
";
const OTHER: &str = "id,latitude,longitude,weight\nx,1.5,2.5,4\ny,9,9,2\n";

fn measurements() -> TestCase {
    TestCase::new("")
        .with_file("in.csv", POINTS)
        .with_file("other.csv", OTHER)
}

/// Runs `weir geo` with these words.
fn geo(case: &TestCase, words: &str) -> CommandOutput {
    run_command(case.weir_command(&["geo"]).args(words.split_whitespace()))
}
