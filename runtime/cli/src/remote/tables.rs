//! Formats system statuses, past resets, tokens and erasures as tables.

use std::io::IsTerminal;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
use weir_api::types::{
    CellStatus, Condition, EraseResponse, ResetList, SystemList, SystemStatus, TokenList,
};
use weir_core::text::escape_control_characters;

/// The last columns of each table are numbers. In those of cells and resets, they start here.
const FIRST_NUMERIC_COLUMN: usize = 3;
const CELL_HEADER: [&str; 10] = [
    "cell",
    "type",
    "health",
    "in",
    "filtered",
    "duplicates",
    "rejected",
    "sent",
    "saved keys",
    "lag",
];
const RESET_HEADER: [&str; 4] = ["release", "at", "released", "groups"];
const TOKEN_HEADER: [&str; 5] = ["id", "read", "created_at", "expires_at", "where"];
const ERASURE_HEADER: [&str; 4] = ["cell", "groups", "released rows", "rejected rows"];

fn format_table(
    header: &[&str],
    first_numeric_column: usize,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::UTF8_FULL_CONDENSED)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut().skip(first_numeric_column) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    format!("{table}\n")
}

pub fn format_erasure(response: &EraseResponse) -> String {
    let rows = response.cells.iter().map(|(cell, counts)| {
        let counts = [counts.groups, counts.released_rows, counts.rejected_rows];
        let mut row = vec![cell.clone()];
        row.extend(counts.map(|count| HumanCount(count).to_string()));
        row
    });
    format_table(&ERASURE_HEADER, 1, rows)
}

pub fn format_systems(list: &SystemList) -> String {
    let sections: Vec<_> = list.systems.iter().map(format_system).collect();
    sections.join("\n")
}

fn format_system(status: &SystemStatus) -> String {
    let mut text = format!(
        "{}: {}; state {}, log {}, past releases {}, checkpoint {:.0} s ago, {} rejected rows kept\n",
        status.name,
        status.condition.as_str(),
        ByteSize(status.state_bytes),
        ByteSize(status.log_bytes),
        ByteSize(status.release_bytes),
        status.checkpoint_age,
        HumanCount(status.rejected_rows)
    );
    let mut add_note = |note: String| text += &format!("  {}\n", escape_control_characters(&note));
    if let Some(directory) = &status.rejected_files {
        add_note(format!("older rejected rows are in {directory}"));
    }
    if status.evicted_releases > 0 {
        add_note(format!(
            "past releases that `release_budget` has deleted early: {}",
            HumanCount(status.evicted_releases)
        ));
    }
    match &status.problem {
        Some(error) if status.condition == Condition::Running => {
            add_note(format!("last failure: {error}"))
        }
        Some(error) => add_note(error.clone()),
        None => {}
    }
    for cell in &status.cells {
        if let Some(error) = &cell.problem {
            add_note(format!("`{}`: {error}", cell.name));
        }
    }
    text + &format_table(
        &CELL_HEADER,
        FIRST_NUMERIC_COLUMN,
        status.cells.iter().map(build_cell_row),
    )
}

fn build_cell_row(cell: &CellStatus) -> Vec<String> {
    let health = match cell.up {
        Some(true) => "up",
        Some(false) => "DOWN",
        None => "",
    };
    let mut row = vec![cell.name.clone(), cell.kind.clone(), health.to_owned()];
    let counts = &cell.records;
    for count in [
        counts.received,
        counts.filtered,
        counts.duplicates,
        counts.rejected,
        counts.sent,
    ] {
        row.push(HumanCount(count).to_string());
    }
    for count in [cell.keys, cell.lag.or(cell.unsent)] {
        row.push(count.map_or(String::new(), |count| HumanCount(count).to_string()));
    }
    row
}

/// Returns a table if standard output is a terminal, and otherwise CSV.
/// The column `where` is present only if a reset had a condition.
pub fn format_resets(list: &ResetList) -> String {
    let has_conditions = list.releases.iter().any(|reset| reset.condition.is_some());
    let mut header = RESET_HEADER.to_vec();
    header.extend(has_conditions.then_some("where"));
    let rows = list.releases.iter().map(|reset| {
        let mut row = vec![
            reset.release.to_string(),
            reset.at.clone(),
            reset.released.to_string(),
            reset.groups.to_string(),
        ];
        match &reset.condition {
            Some(text) => row.push(format_condition(text)),
            None => row.resize(header.len(), String::new()),
        }
        row
    });
    format_table_or_csv(&header, FIRST_NUMERIC_COLUMN, rows)
}

/// Returns a table if standard output is a terminal, and otherwise CSV.
pub fn format_tokens(list: &TokenList) -> String {
    let rows = list.tokens.iter().map(|token| {
        let columns = [&token.id, &token.read, &token.created_at, &token.expires_at];
        let mut row = Vec::from(columns.map(String::clone));
        row.push(format_condition(&token.condition));
        row
    });
    format_table_or_csv(&TOKEN_HEADER, TOKEN_HEADER.len(), rows)
}

/// Escapes `condition` for [`format_table_or_csv`].
fn format_condition(condition: &str) -> String {
    if std::io::stdout().is_terminal() {
        escape_control_characters(condition).to_string()
    } else {
        format!("\"{}\"", condition.replace('"', "\"\""))
    }
}

fn format_table_or_csv(
    header: &[&str],
    first_numeric_column: usize,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    if std::io::stdout().is_terminal() {
        return format_table(header, first_numeric_column, rows);
    }
    let mut csv = header.join(",") + "\n";
    for row in rows {
        csv += &(row.join(",") + "\n");
    }
    csv
}
