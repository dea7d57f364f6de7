//! The `lua` cell.

mod api;
mod chains;
mod daemon;
mod decimals;
mod failures;
mod overflow;
mod patterns;
mod rollback;
mod sandbox;
mod spilling;
mod variables;

use crate::support::TestCase;

const FIELDS: &str = "k = 'string', v = 'int'";
const CSV: &str = "k,v\na,1\nb,2\na,3\nb,4\na,\n";
const BASE_SETTINGS: &str = "script = 'udf.lua'\nfunction = 'main'\nrelease_on_end_data = true\n";

/// Appends `settings` to [`BASE_SETTINGS`]. Unless they set a `timeout`, it is so long that no
/// outcome depends on the load of the machine.
fn build_settings(settings: &str) -> String {
    let timeout = if settings.contains("timeout") {
        ""
    } else {
        "timeout = '5m'\n"
    };
    format!("{BASE_SETTINGS}{timeout}{settings}")
}

/// Returns a script whose function `main(s, ...)` has `body`, starting at line 2.
fn wrap_in_main(body: &str) -> String {
    format!("function main(s, ...)\n{body}\nend")
}

/// Runs the script `body` on `csv`. A rejected record fails the run.
fn case_with_input(csv: &str, body: &str, settings: &str) -> TestCase {
    TestCase::through_cell(FIELDS, csv, "lua", &build_settings(settings))
        .with_file("udf.lua", wrap_in_main(body))
}

/// Runs the script `body` on [`CSV`].
fn default_case(body: &str, settings: &str) -> TestCase {
    case_with_input(CSV, body, settings)
}

/// Like [`case_with_input`], but routes rejected records to `rejects.jsonl`.
fn case_with_rejects(csv: &str, body: &str, settings: &str) -> TestCase {
    TestCase::through_cell_with_rejects(FIELDS, csv, "lua", &build_settings(settings))
        .with_file("udf.lua", wrap_in_main(body))
}

/// Runs `statements`, starting at line 2, on the single record `r`.
fn single_record_case(statements: &str, settings: &str) -> TestCase {
    case_with_input(
        "k,v\na,1\n",
        &format!("return s:map(function(r) {statements} end)"),
        settings,
    )
}
