//! CSV. Runs header detection on arbitrary text, compares the fast value parsers with the general
//! ones, and compares the scanner with the `csv` crate.
#![no_main]

use std::sync::LazyLock;

use weir_core::time::TimeFormat;
use weir_core::{Type, Value, number};
use weir_fuzz::{HttpSource, collect_rows};

static TEXT_SOURCE: LazyLock<HttpSource> =
    LazyLock::new(|| HttpSource::new("a = 'string', b = 'string', c = 'string'"));

/// Reads each column twice: with its type, and then as text.
static TYPED_SOURCE: LazyLock<HttpSource> = LazyLock::new(|| {
    let columns = [
        ("i", "int"),
        ("f", "float"),
        ("d", "decimal(12,3)"),
        ("t", "timestamp"),
    ];
    let fields = columns.map(|(name, ty)| {
        format!(
            "{name} = {{ type = '{ty}', required = false }}, \
             {name}_text = {{ type = 'string', from = '{name}', required = false }}"
        )
    });
    HttpSource::new(&fields.join(", "))
});

fn check_value_parsers(data: &[u8]) {
    let Some(output) = TYPED_SOURCE.decode_request("text/csv", data) else {
        return;
    };
    for row in collect_rows(&output) {
        for index in (0..row.values.len()).step_by(2) {
            let ty = TYPED_SOURCE.fields[index].ty;
            let expected = match row.values[index + 1].as_text().as_bytes().trim_ascii() {
                b"" => Ok(Value::Null),
                text if ty == Type::Timestamp => TimeFormat::default().parse(text).map(Value::Time),
                text => number::parse(text, ty),
            };
            assert_eq!(Ok(row.values[index]), expected);
        }
    }
}

/// Returns whether each quoted cell ends at its closing quote, and is closed on its own line or is
/// in a row of three cells.
fn has_valid_quotes(body: &[u8], delimiter: u8) -> bool {
    let mut is_quoted = false;
    let mut is_after_closing_quote = false;
    let mut is_cell_start = true;
    for &byte in body {
        let ends_cell = !is_quoted && [delimiter, b'\r', b'\n'].contains(&byte);
        if is_after_closing_quote && !ends_cell && byte != b'"' {
            return false;
        }
        let toggles = byte == b'"' && (is_quoted || is_cell_start || is_after_closing_quote);
        is_after_closing_quote = toggles && is_quoted;
        is_quoted ^= toggles;
        is_cell_start = ends_cell;
    }
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_reader(body);
    let is_valid = |row: csv::ByteRecord| {
        let is_multiline = row.as_slice().iter().any(|byte| b"\r\n".contains(byte));
        // A fourth cell that is empty may be taken for a trailing delimiter.
        row.len() == 3 || !(is_multiline || row.len() == 4)
    };
    !is_quoted && reader.into_byte_records().flatten().all(is_valid)
}

fn check_scanner(data: &[u8]) {
    let delimiter = b",;\t|"[data.len() % 4];
    let body = [
        &[b'a', delimiter, b'b', delimiter, b'c', b'\n'],
        data,
        b"\n",
    ]
    .concat();
    // The `csv` crate accepts quoting errors that Weir rejects, so only well-formed input is
    // compared.
    if !has_valid_quotes(&body, delimiter) {
        TEXT_SOURCE.decode_request("text/csv", &body);
        return;
    }
    let output = TEXT_SOURCE.decode_request("text/csv", &body).unwrap();
    let mut actual_rows: Vec<Vec<String>> = Vec::new();
    for row in collect_rows(&output) {
        actual_rows.push(
            row.values
                .iter()
                .map(|value| value.as_text().to_owned())
                .collect(),
        );
    }
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_reader(&body[..]);
    let mut reference_rows: Vec<Vec<String>> = Vec::new();
    for row in reader.into_records().flatten() {
        reference_rows.push(row.iter().map(str::to_owned).collect());
    }

    let mut remaining = reference_rows.iter();
    assert!(
        actual_rows
            .iter()
            .all(|row| remaining.any(|reference| reference == row)),
        "{actual_rows:?} is not a subsequence of {reference_rows:?}"
    );
    // Weir skips blank rows.
    let is_required = |row: &Vec<String>| row.len() == 3 && !row.concat().trim().is_empty();
    actual_rows.retain(is_required);
    reference_rows.retain(is_required);
    assert_eq!(actual_rows, reference_rows);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| match data {
    [b'T', rest @ ..] => check_value_parsers(rest),
    [b'S', rest @ ..] => check_scanner(rest),
    // The repeated input is long enough to be indexed in several blocks.
    [b'L', rest @ ..] if rest.len() > 100 => check_scanner(&rest.repeat(20_000 / rest.len())),
    _ => {}
});
