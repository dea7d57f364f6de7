//! Aggregate calls: each group has PostgreSQL's value, with any batches and across restarts.

use serde_json::Value;

use super::grammar::Expression;
use super::table::{FIELDS, Random, create_table, is_close};
use crate::connectors::servers::Postgres;
use crate::support::{TestCase, test_options};

/// In these templates, `{filter}` is an optional `filter` clause, and `{order}` is a list of sort
/// keys. PostgreSQL's keys end with `id`, which is the order of arrival.
const CALLS: &[&str] = &[
    "percentile_cont(0.9) within group (order by i){filter}",
    "percentile_cont(0.25) within group (order by f desc){filter}",
    "percentile_disc(0.5) within group (order by s){filter}",
    "percentile_disc(0.75) within group (order by d desc){filter}",
    "percentile_disc(0) within group (order by f){filter}",
    "epoch(percentile_disc(1) within group (order by t)) <=> extract(epoch from max(t))",
    "quantile_disc(i, 0.25){filter} <=> percentile_disc(0.25) within group (order by i){filter}",
    "mode() within group (order by n){filter}",
    "mode() within group (order by s desc){filter}",
    "count_if(i > 5) <=> count(*) filter (where i > 5)",
    "count_if(b){filter} <=> count(nullif(b, false)){filter}",
    "every(i > -15){filter}",
    "stddev_pop(i){filter}",
    "var_pop(f){filter}",
    "corr(i, f){filter}",
    "corr(i, k)",
    "covar_samp(f, d){filter}",
    "covar_pop(i, n){filter}",
    "regr_slope(f, i){filter}",
    "regr_intercept(f, i){filter}",
    "sum(distinct n){filter}",
    "sum(distinct round(d, -2)){filter}",
    "sum(distinct floor(f / 50)){filter}",
    "avg(distinct i){filter}",
    "max(distinct s){filter}",
    "count(distinct (n, b)){filter}",
    "count(distinct (s, p, n > 0)){filter}",
    "sum(i order by {order}){filter}",
    "string_agg(s, ', '){filter} <=> string_agg(s, ', ' order by id){filter}",
    "string_agg(s, '/' order by {order}){filter}",
    "string_agg(id::text, '' order by {order}){filter}",
    "string_agg(distinct s, ';'){filter}",
    "string_agg(distinct p, ';' order by p desc){filter}",
    "array_agg(id order by {order}){filter}",
    "array_agg(n order by {order}){filter}",
    "array_agg(distinct n){filter}",
    "array_agg(distinct b order by b desc){filter}",
    "first(i order by t){filter} <=> (array_agg(i order by t, id){filter})[1]",
    "first(s order by n desc, d){filter} <=> (array_agg(s order by n desc nulls last, d, id){filter})[1]",
    "last(f order by s){filter} <=> (array_agg(f order by s desc, id desc){filter})[1]",
    "extract(epoch from sum(t - u){filter})",
    "max(t - u)::text",
    "extract(epoch from percentile_disc(0.5) within group (order by t - u))",
    "(max(t) - min(t))::text",
    "sum(i) // nullif(count(n), 0) <=> sum(i) / nullif(count(n), 0)",
];

fn generate_call(template: &str, random: &mut Random) -> Expression {
    let filter = random.choose(&["", "", " filter (where b)", " filter (where i > 30)"]);
    let keys: Vec<_> = (0..=random.next_below(3))
        .map(|_| {
            let value = random.choose(&["n", "f", "d", "s", "b", "t", "p || s", "t - u"]);
            let direction = random.choose(&["", " desc", " nulls first", " desc nulls last"]);
            format!("{value}{direction}")
        })
        .collect();
    let order = keys.join(", ");
    let call = Expression::from_text(&template.replace("{filter}", filter));
    Expression {
        weir: call.weir.replace("{order}", &order),
        postgres: call.postgres.replace("{order}", &format!("{order}, id")),
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn generated_aggregate_calls_have_the_values_of_postgres() {
    let postgres = Postgres::new();
    let csv = create_table(&postgres, 300);
    let mut random = Random::new(3);
    for _ in 0..3 {
        let calls: Vec<_> = CALLS
            .iter()
            .map(|template| generate_call(template, &mut random))
            .collect();
        let values: Vec<_> = calls.iter().map(|call| &*call.postgres).collect();
        let expected_rows = postgres.sql(&format!(
            "select jsonb_agg(results order by k) from (select k, jsonb_build_array({}) results from input group by k) groups",
            values.join(",")
        ));
        let expected_rows: Vec<Value> = serde_json::from_str(&expected_rows).unwrap();

        let mut keys =
            String::from("group_by = ['k']\norder_by = ['k']\nrelease_on_end_data = true\n");
        for (index, call) in calls.iter().enumerate() {
            keys += &format!("select.c{index} = '''{} '''\n", call.weir);
        }
        let case = TestCase::through_cell(FIELDS, &csv, "aggregate", &keys);
        for actual_rows in [
            case.run_for_rows(&test_options(1, 1000)).unwrap(),
            case.run_for_rows(&test_options(3, 23)).unwrap(),
            case.run_restarting(&test_options(2, 70)),
        ] {
            assert_eq!(actual_rows.len(), expected_rows.len());
            for (actual_row, expected_row) in actual_rows.iter().zip(&expected_rows) {
                for (index, call) in calls.iter().enumerate() {
                    let actual = &actual_row[format!("c{index}")];
                    let expected = &expected_row[index];
                    assert!(
                        is_close(actual, expected),
                        "{} is {actual}, but PostgreSQL has {expected}",
                        call.weir
                    );
                }
            }
        }
    }
}
