//! A `weir` command with one more cell type, written in Rust: each driver's longest streak of
//! finished races.
//!
//!     cargo run --example custom_cell -- run examples/streaks.toml

use serde::{Deserialize, Serialize};
use weir::{Aggregate, AggregateConfig, Type};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RaceResult {
    driver_id: i64,
    position: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Streak {
    current: i64,
    longest: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    driver_id: i64,
    longest: i64,
}

struct Finishes;

impl AggregateConfig for Finishes {
    type Data = RaceResult;
    type Key = i64;
    type Result = Streak;

    fn group_by(&self, result: &RaceResult) -> i64 {
        result.driver_id
    }

    fn initial_value(&self) -> Streak {
        Streak::default()
    }

    fn aggregate_op(&self, streak: &mut Streak, result: &RaceResult) {
        streak.current = if result.position.is_some() {
            streak.current + 1
        } else {
            0
        };
        streak.longest = streak.longest.max(streak.current);
    }

    fn release_on_end_data(&self) -> bool {
        true
    }
}

fn main() -> std::process::ExitCode {
    let kind = Aggregate::new(Finishes).into_kind(
        [("driverId", Type::Int), ("position", Type::Int)],
        [("driverId", Type::Int), ("longest", Type::Int)],
        |&driver_id, streak| Row {
            driver_id,
            longest: streak.longest,
        },
    );
    weir::cli::main(weir::registry().add("finishing_streak", kind))
}
