//! Scalar expressions: each row has PostgreSQL's value, or is rejected where PostgreSQL fails.

use serde_json::{Value, json};

use super::grammar::{Expression, generate_expressions};
use super::table::{FIELDS, Random, create_table, is_close};
use crate::connectors::servers::Postgres;
use crate::support::{TestCase, test_options};

const ROW_COUNT: usize = 40;
/// The number of expressions that one run evaluates.
const CHUNK_SIZE: usize = 50;

/// Expressions that fail for some rows.
const FALLIBLE_EXPRESSIONS: &[&str] = &[
    "i // n <=> i / n",
    "n ^ -1",
    "(-f) ^ 0.5",
    "log(n, 8)::float8",
    "((t - u) / n)::text",
    "to_char(make_date(2026, n, i), 'YYYY-MM-DD')",
    "to_char(make_timestamp(2026, 1, 1, i, 0, 0), 'DD HH24')",
    "to_char(t at time zone coalesce(nullif(s, 'a'), z), 'HH24') <=> \
     to_char(t at time zone case when s = 'a' or s is null then z else 'Nowhere' end, 'HH24')",
    "s::interval::text",
    "jsonb_array_length(j -> 'a')",
    "(j ->> 'a')::int8",
    "d::numeric(5,2)",
    "overlay(s placing 'x' from n)",
    "to_char(to_date('2026-02-' || abs(i) + 1, 'YYYY-MM-DD'), 'DDD')",
];

/// Returns the value of each of `expressions` in each row that does not fail, by the row's id.
fn evaluate_in_weir(csv: &str, expressions: &[Expression]) -> Vec<Value> {
    let mut keys = String::from("keep = ['id']\n");
    for (index, expression) in expressions.iter().enumerate() {
        keys += &format!("set.c{index} = '''{} '''\n", expression.weir);
    }
    let case = TestCase::through_cell_with_rejects(FIELDS, csv, "map", &keys);
    let rows = case
        .run_for_rows(&test_options(1, 16))
        .unwrap_or_else(|error| panic!("{error}"));
    let mut results = vec![Value::Null; ROW_COUNT];
    for row in rows {
        let values: Vec<_> = (0..expressions.len())
            .map(|index| &row[format!("c{index}")])
            .collect();
        results[row["id"].as_u64().unwrap() as usize] = json!(values);
    }
    results
}

#[track_caller]
fn assert_same_results(csv: &str, expressions: &[Expression], expected_rows: &str) {
    let expected_rows: Vec<Value> = serde_json::from_str(expected_rows).unwrap();
    let actual_rows = evaluate_in_weir(csv, expressions);
    let mut differences = Vec::new();
    for (index, expression) in expressions.iter().enumerate() {
        let is_same = |id: &usize| {
            actual_rows[*id].is_null() == expected_rows[*id].is_null()
                && is_close(&actual_rows[*id][index], &expected_rows[*id][index])
        };
        if let Some(id) = (0..ROW_COUNT).find(|id| !is_same(id)) {
            let describe = |row: &Value| row.get(index).map_or("an error".into(), Value::to_string);
            differences.push(format!(
                "{} is {}, but PostgreSQL has {}, for {}",
                expression.weir,
                describe(&actual_rows[id]),
                describe(&expected_rows[id]),
                csv.lines().nth(id + 1).unwrap()
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn generated_expressions_have_the_values_of_postgres() {
    let postgres = Postgres::new();
    let csv = create_table(&postgres, ROW_COUNT);
    let mut random = Random::new(2);
    for depth in [0, 1, 2, 3] {
        for expressions in generate_expressions(depth, &mut random).chunks(CHUNK_SIZE) {
            let values: Vec<_> = expressions
                .iter()
                .map(|expression| &*expression.postgres)
                .collect();
            let query = format!(
                "select jsonb_agg(jsonb_build_array({}) order by id) from input",
                values.join(",")
            );
            assert_same_results(&csv, expressions, &postgres.sql(&query));
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_is_rejected_where_postgres_fails() {
    let postgres = Postgres::new();
    let csv = create_table(&postgres, ROW_COUNT);
    postgres.sql(
        "create function evaluate(expression text, id int) returns jsonb language plpgsql as $$
         declare result jsonb;
         begin
             execute format('select jsonb_build_array(%s) from input where id = %s', expression, id) into result;
             return result;
         exception when data_exception then return null;
         end $$",
    );
    for text in FALLIBLE_EXPRESSIONS {
        let expression = Expression::from_text(text);
        let query = format!(
            "select jsonb_agg(evaluate($${}$$, id) order by id) from input",
            expression.postgres
        );
        assert_same_results(&csv, &[expression], &postgres.sql(&query));
    }
}
