//! Date functions whose zone argument is a field.

use crate::support::{TestCase, assert_mentions, summarize_rows};

const FIELDS: &str = "t = 'timestamp', tz = 'string'";
const ZONES: [&str; 4] = ["Europe/Paris", "America/New_York", "+05:30", "UTC"];

/// Every date function that has a zone argument, with `ZONE` in its place.
const CALLS: &[&str] = &[
    "date_trunc('day', t, ZONE)",
    "time_bucket('2 days', t, ZONE)",
    "date_part('doy', t, ZONE)",
    "year(t, ZONE) + quarter(t, ZONE) + month(t, ZONE) + week(t, ZONE) + day(t, ZONE) + dayofweek(t, ZONE)",
    "hour(t, ZONE) * 3600 + minute(t, ZONE) * 60 + second(t, ZONE)",
    "date_add(t, '1 day', ZONE)",
    "date_sub(t, hour(t) * interval '1 month', ZONE)",
    "date_diff('day', '2026-01-01', t, ZONE)",
    "strftime(t, '%F %R %Z', ZONE)",
    "strptime(strftime(t, '%F'), '%F', ZONE)",
    "to_char(t, 'DD HH24:MI TZ', ZONE)",
    "to_timestamp(strftime(t, '%F'), 'YYYY-MM-DD', ZONE)",
    "t at time zone ZONE",
    "date(t, ZONE)",
    "last_day(t, ZONE)",
    "dayname(t, ZONE) || monthname(t, ZONE)",
];

#[test]
fn a_zone_from_a_field_gives_the_result_of_the_same_constant() {
    let mut csv = String::from("t,tz\n");
    for index in 0..60 {
        let date = ["03-07", "03-08", "03-28", "03-29", "10-31"][index % 5];
        csv += &format!(
            "2026-{date}T{:02}:30:00Z,{}\n",
            index * 7 % 24,
            ZONES[index % 4]
        );
    }
    let evaluate = |format_call: &dyn Fn(&str) -> String| {
        let keys = CALLS
            .iter()
            .enumerate()
            .map(|(index, call)| format!("set.c{index} = \"{}\"\n", format_call(call)));
        TestCase::through_cell(FIELDS, &csv, "map", &keys.collect::<String>()).collect_rows()
    };
    let expected_rows = evaluate(&|call| {
        let branches = ZONES.map(|zone| {
            format!(
                "when '{zone}' then {}",
                call.replace("ZONE", &format!("'{zone}'"))
            )
        });
        format!("case tz {} end", branches.join(" "))
    });
    assert_eq!(evaluate(&|call| call.replace("ZONE", "tz")), expected_rows);
}

#[test]
fn an_unknown_zone_rejects_only_its_records_and_a_null_zone_gives_null() {
    let zones = [
        "Asia/Tokyo",
        "Mars/Olympus",
        "",
        "Paris",
        "Mars/Olympus",
        "UTC",
    ];
    let csv: String = zones
        .iter()
        .map(|zone| format!("2026-05-14T10:00:00Z,{zone}\n"))
        .collect();
    let keys = "keep = []\nset.hour = 'hour(t, tz)'\n";
    let case = TestCase::through_cell_with_rejects(FIELDS, &format!("t,tz\n{csv}"), "map", keys);
    let expected_rows = [19.into(), serde_json::Value::Null, 10.into()]
        .map(|hour| serde_json::json!({ "hour": hour }));
    assert_eq!(case.summarize_output(), summarize_rows(&expected_rows));
    assert_eq!(
        case.summarize_rejects(),
        "expression 3, expression 5, expression 6"
    );
    assert_mentions(
        &case.read_text("rejects.jsonl"),
        &["unknown time zone", "Mars/Olympus", "Europe/Paris"],
    );
}

#[test]
fn an_unknown_zone_in_a_branch_that_is_not_taken_rejects_nothing() {
    let csv = "t,tz\n2026-05-14T10:00:00Z,none\n2026-05-14T10:00:00Z,Tokyo\n";
    let keys = "keep = []\nset.hour = \"if(tz = 'none', -1, hour(t, 'Asia/' || tz))\"";
    let rows = TestCase::through_cell(FIELDS, csv, "map", keys).collect_rows();
    assert_eq!([&rows[0]["hour"], &rows[1]["hour"]], [-1, 19]);
}
