//! The seeded input rows, as a CSV file and as a PostgreSQL table.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::connectors::servers::Postgres;

/// The fields of the rows, for a source.
pub const FIELDS: &str = "id = 'int', k = 'int', i = 'int', n = 'int', f = 'float', d = 'decimal(9,2)', \
    s = 'string', p = 'string', b = 'bool', t = 'timestamp', u = 'timestamp', z = 'string', v = 'string', j = 'json'";
const HEADER: &str = "id,k,i,n,f,d,s,p,b,t,u,z,v,j";
const COLUMNS: &str = "id int, k int, i int, n int, f float8, d numeric(9,2), s text, p text, b bool, \
    t timestamptz, u timestamptz, z text, v text, j jsonb";

/// A seeded source of choices.
pub struct Random(TestRng);

impl Random {
    pub fn new(seed: u8) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]))
    }

    pub fn next_below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    pub fn choose<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.next_below(items.len())]
    }
}

/// Returns a timestamp on a month's end, a leap day, a year's end or a day with a zone transition.
fn generate_timestamp(random: &mut Random) -> String {
    let date = random.choose(&[
        "2026-03-29",
        "2026-10-25",
        "2026-03-08",
        "2026-11-01",
        "2024-02-29",
        "2026-01-31",
        "2027-01-01",
        "2025-12-29",
        "2026-05-14",
        "1969-12-31",
        "2026-04-05",
        "2026-08-02",
    ]);
    let hour = random.choose(&[0, 0, 1, 1, 2, 6, 7, 12, 15, 23]);
    let minute = random.next_below(60);
    let second = random.choose(&["00", "15", "59.999999", "07.25"]);
    format!("{date}T{hour:02}:{minute:02}:{second}Z")
}

fn generate_row(random: &mut Random, id: usize) -> Vec<Option<String>> {
    let values = [
        (random.next_below(61) as i64 - 20).to_string(),
        (random.next_below(9) as i64 - 3).to_string(),
        (random.next_below(4001) as f64 / 8.0 - 200.0).to_string(),
        format!("{:.2}", random.next_below(300_000) as f64 / 100.0 - 1000.0),
        random
            .choose(&[
                "50%_off",
                "a",
                "ab",
                "Hello wORLD",
                "a,b,c",
                "x_1\\y",
                " 日本 12 ",
                "it's",
                "AB-42",
                "a.c",
            ])
            .to_owned(),
        random
            .choose(&[
                "a", "%b%", "^a", "a.c", "50!%%", "[0-9]+", "_", "(a|H)%", "b",
            ])
            .to_owned(),
        random.choose(&["true", "false"]).to_owned(),
        generate_timestamp(random),
        generate_timestamp(random),
        random
            .choose(&[
                "UTC",
                "Europe/Paris",
                "America/New_York",
                "Asia/Kolkata",
                "Australia/Lord_Howe",
                "America/St_Johns",
            ])
            .to_owned(),
        random
            .choose(&[
                "1 day",
                "-90 minutes",
                "1 year 2 mons",
                "1.5 days",
                "2 weeks ago",
                "1 day 02:30:00",
                "P1M2DT3H",
                "-1 mon +3 days",
                "0.25 s",
                "1.5 months",
            ])
            .to_owned(),
        random
            .choose(&[
                r#"{"a": {"b": "x"}, "n": 3}"#,
                r#"{"a": [1, "two", {"b": true}], "0": "zero"}"#,
                r#"[10, "a", [1, 2], "q\"uote"]"#,
                r#"{"a": "text", "b": 1.5}"#,
            ])
            .to_owned(),
    ];
    let mut row = vec![Some(id.to_string()), Some((id % 7 * id % 11).to_string())];
    row.extend(values.map(|value| (random.next_below(10) > 0).then_some(value)));
    row
}

/// Creates the table `input` with `row_count` rows, and returns the same rows as CSV.
pub fn create_table(postgres: &Postgres, row_count: usize) -> String {
    let mut random = Random::new(1);
    let mut csv = format!("{HEADER}\n");
    let mut tuples = Vec::new();
    for id in 0..row_count {
        let row = generate_row(&mut random, id);
        let format_row = |quote: &str, null: &str| {
            let cells = row.iter().map(|cell| match cell {
                Some(text) => format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2))),
                None => null.to_owned(),
            });
            cells.collect::<Vec<_>>().join(",")
        };
        csv += &(format_row("\"", "") + "\n");
        tuples.push(format!("({})", format_row("'", "null")));
    }
    postgres.sql(&format!(
        "alter role weir set timezone = 'UTC'; create table input ({COLUMNS}); insert into input values {}",
        tuples.join(",")
    ));
    csv
}

/// Returns whether two results are equal, except for the rounding errors of floats.
pub fn is_close(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Number(actual), Value::Number(expected)) => {
            let actual = actual.as_f64().unwrap();
            let expected = expected.as_f64().unwrap();
            (actual - expected).abs() <= 1e-6_f64.max(1e-13 * expected.abs())
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual
                    .iter()
                    .zip(expected)
                    .all(|(left, right)| is_close(left, right))
        }
        _ => actual == expected,
    }
}

/// Splits `Weir's text <=> PostgreSQL's text`. Text without the separator is valid in both.
pub fn split_dialects(text: &str) -> [&str; 2] {
    text.split_once(" <=> ").unwrap_or((text, text)).into()
}
