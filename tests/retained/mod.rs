//! `id` and `delete_when`: corrections, voids and the records behind a total.

mod aggregate_model;
mod daemon;
mod large_state;
mod retry;
mod rules;
mod time_model;

/// Results that a correction subtracts from.
const SUBTRACTABLE_RESULTS: &str = "select.n = 'count(*)'
    select.total = 'sum(v)'
    select.small = 'sum(v) filter (where v < 3)'\n";
/// Additional results, for which a corrected group is computed again.
const RECOMPUTED_RESULTS: &str = "select.high = 'max(v)'\nselect.all = 'list(v)'\n";

/// Returns the settings of a cell that retains records, with the results that [`format_results`]
/// computes.
fn format_settings(is_recomputed: bool) -> String {
    let other_results = if is_recomputed {
        RECOMPUTED_RESULTS
    } else {
        ""
    };
    format!(
        "id = ['id']\ndelete_when = \"op = 'void'\"\ngroup_by = ['k']\n{SUBTRACTABLE_RESULTS}{other_results}"
    )
}

/// Formats the results of a group whose records have `values`, in their order of arrival.
fn format_results(values: &[i64], is_recomputed: bool) -> String {
    let small_values = values.iter().copied().filter(|&value| value < 3);
    let small_sum = small_values.reduce(|sum, value| sum + value);
    let mut text = format!(
        "{} {} {}",
        values.len(),
        values.iter().sum::<i64>(),
        small_sum.map_or("null".into(), |sum| sum.to_string())
    );
    if is_recomputed {
        let list = serde_json::to_string(values).unwrap();
        text += &format!(" {} {list}", values.iter().max().unwrap());
    }
    text
}
