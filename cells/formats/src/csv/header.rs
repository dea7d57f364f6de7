//! Finds the header: the first row that has every required column name, under any delimiter. This
//! skips title rows and detects the delimiter.

use std::cmp::Reverse;

use weir_core::text::{escape_control_characters, quote_text};
use weir_core::{Type, find_closest_name, format_names, number};

use super::layout::{CsvLayout, TrailingDelimiter};
use super::split::{SplitRow, split_rows};
use super::{CsvOptions, MAX_HEADER_ROWS};
use crate::error::FormatError;
use crate::schema::{HintStyle, SourceField, is_similar_name};

/// The result of searching a prefix of an input.
pub enum HeaderSearch {
    Found(CsvLayout),
    /// The prefix has no complete, non-empty row.
    NoRows,
    /// No row of the prefix is the header, but a later row may be.
    NotYetFound(FormatError),
    /// More input would not help.
    Invalid(FormatError),
}

struct Candidate<'a> {
    row: SplitRow<'a>,
    missing_names: Vec<&'a str>,
}

/// Searches the complete lines of `head[start..]`.
pub fn search_header(
    head: &[u8],
    start: usize,
    options: CsvOptions,
    fields: &[SourceField],
    hint_style: HintStyle,
) -> HeaderSearch {
    if !options.has_header {
        return match CsvLayout::infer_positional(head, start, options, fields) {
            Some(layout) => HeaderSearch::Found(layout),
            None => HeaderSearch::NoRows,
        };
    }
    let delimiters = options.list_delimiters();
    let mut candidates = Vec::new();
    // The start of the first row that has all names. No later row can be the header.
    let mut header_start = usize::MAX;
    for &delimiter in delimiters {
        let rows = split_rows(head, start, delimiter, options.escape);
        for row in rows.filter(SplitRow::has_value).take(MAX_HEADER_ROWS) {
            if row.start > header_start {
                break;
            }
            let missing_names = list_missing_names(&row, fields);
            if missing_names.is_empty() {
                header_start = row.start;
            }
            candidates.push(Candidate { row, missing_names });
        }
    }
    let best = candidates
        .iter()
        .min_by_key(|Candidate { row, missing_names }| {
            (missing_names.len(), row.start, Reverse(row.raw_cells.len()))
        });
    let Some(Candidate { row, missing_names }) = best else {
        return HeaderSearch::NoRows;
    };
    if !missing_names.is_empty() {
        let error = create_missing_column_error(row, missing_names, hint_style);
        if candidates.len() < MAX_HEADER_ROWS * delimiters.len() {
            return HeaderSearch::NotYetFound(error);
        }
        return HeaderSearch::Invalid(error);
    }
    let layout = match build_layout(row, head, options.escape, fields) {
        Ok(layout) => layout,
        Err(error) => return HeaderSearch::Invalid(error),
    };
    // Rows above the header are skipped as titles, so none of them may be a record.
    for Candidate { row: title, .. } in &candidates {
        if title.start < row.start && resembles_record(title, &layout, fields) {
            return HeaderSearch::Invalid(FormatError::Malformed(format!(
                "{} looks like a record, but is above the header; put the header first",
                quote_text(head[title.start..title.end].trim_ascii())
            )));
        }
    }
    HeaderSearch::Found(layout)
}

/// Returns the names that `row` would need in order to be the header.
fn list_missing_names<'a>(row: &SplitRow<'_>, fields: &'a [SourceField]) -> Vec<&'a str> {
    let mut required_names = Vec::new();
    let mut optional_names = Vec::new();
    let mut has_any_name = false;
    for field in fields {
        match field.from.as_name() {
            None => {}
            Some(name) if !find_columns(row, name).is_empty() => has_any_name = true,
            Some(name) if field.is_optional => optional_names.push(name),
            Some(name) => required_names.push(name),
        }
    }
    // If all fields are optional, the header must still have one, or a title would qualify.
    if required_names.is_empty() && !has_any_name {
        optional_names
    } else {
        required_names
    }
}

/// Returns the indexes of the columns called `name`. Letter case is ignored only if there is no
/// exact match.
fn find_columns(header: &SplitRow<'_>, name: &str) -> Vec<usize> {
    let name = name.trim();
    let indexes = 0..header.values.len();
    let exact_matches: Vec<_> = indexes
        .clone()
        .filter(|&index| header.values[index] == name)
        .collect();
    if !exact_matches.is_empty() {
        return exact_matches;
    }
    let lowercase_name = name.to_lowercase();
    indexes
        .filter(|&index| header.values[index].to_lowercase() == lowercase_name)
        .collect()
}

/// Returns the name of a column that no field reads, and that differs from `name` only in letter
/// case or separators.
fn find_similar_name<'a>(
    header: &'a SplitRow<'_>,
    name: &str,
    fields: &[SourceField],
) -> Option<&'a str> {
    let is_declared = |index: usize| {
        let mut names = fields.iter().filter_map(|field| field.from.as_name());
        names.any(|name| find_columns(header, name).contains(&index))
    };
    let index = (0..header.values.len())
        .find(|&index| is_similar_name(&header.values[index], name) && !is_declared(index))?;
    Some(&header.values[index])
}

fn resolve_column(
    header: &SplitRow<'_>,
    name: &str,
    fields: &[SourceField],
) -> Result<Option<usize>, FormatError> {
    match find_columns(header, name)[..] {
        [index] => Ok(Some(index)),
        [] => match find_similar_name(header, name, fields) {
            None => Ok(None),
            Some(similar_name) => Err(FormatError::Malformed(format!(
                "the header has no column {}, but has {}; name that column with `from`",
                quote_text(name),
                quote_text(similar_name)
            ))),
        },
        _ => Err(FormatError::Malformed(format!(
            "the header has more than one column {}; rename one",
            quote_text(name)
        ))),
    }
}

fn build_layout(
    header: &SplitRow<'_>,
    head: &[u8],
    escape: Option<u8>,
    fields: &[SourceField],
) -> Result<CsvLayout, FormatError> {
    let mut field_columns = Vec::new();
    for field in fields {
        field_columns.push(match field.from.as_name() {
            Some(name) => resolve_column(header, name, fields)?,
            None => None,
        });
    }
    let column_count = header.raw_cells.len();
    let last_index = column_count - 1;
    let ends_in_delimiter = last_index > 0
        && header.raw_cells[last_index].trim_ascii().is_empty()
        && !field_columns.contains(&Some(last_index));
    let cells = &header.raw_cells[..column_count - usize::from(ends_in_delimiter)];
    let is_crlf = head[header.end - 1..].starts_with(b"\r\n");
    let is_valid_record = column_count > 1 && fields.iter().all(|field| field.ty == Type::String);
    let mut layout = CsvLayout {
        delimiter: header.delimiter,
        escape,
        newline: if is_crlf { b'\n' } else { head[header.end - 1] },
        column_count,
        trailing_delimiter: TrailingDelimiter::Neither,
        sampled_row_count: 0,
        field_columns,
        is_padded: cells.len() > 1 && cells[1..].iter().all(|cell| cell.starts_with(b" ")),
        is_all_quoted: cells.iter().all(|cell| cell.starts_with(b"\"")),
        header_line: is_valid_record.then(|| head[header.start..header.end - 1].to_vec()),
        data_start: header.end + usize::from(is_crlf),
    };
    layout.detect_trailing_delimiter(head, ends_in_delimiter);
    Ok(layout)
}

/// Whether `row` has the cell count of `layout`, and a number in each numeric column, of which
/// there must be at least one.
fn resembles_record(row: &SplitRow<'_>, layout: &CsvLayout, fields: &[SourceField]) -> bool {
    let ends_in_delimiter = row.values.last().is_some_and(String::is_empty);
    if row.delimiter != layout.delimiter || !layout.accepts_row(row.values.len(), ends_in_delimiter)
    {
        return false;
    }
    let mut has_number = false;
    for (field, column) in fields.iter().zip(&layout.field_columns) {
        if let Some(index) = *column
            && field.ty.is_number()
        {
            if number::parse(row.values[index].as_bytes(), field.ty).is_err() {
                return false;
            }
            has_number = true;
        }
    }
    has_number
}

fn create_missing_column_error(
    row: &SplitRow<'_>,
    missing_names: &[&str],
    hint_style: HintStyle,
) -> FormatError {
    let shorten = |name: &String| name.chars().take(40).collect::<String>();
    let names = row.values.iter().map(shorten);
    let actual_names = format_names(names.map(|name| escape_control_characters(&name)));
    let closest_name = find_closest_name(missing_names[0], row.values.iter().map(String::as_str));
    let hint = if actual_names.contains('\u{fffd}') || actual_names.contains("\\u{0}") {
        &format!(
            "it is not UTF-8, so set {}",
            hint_style.format_key("encoding")
        )
    } else if row.values[0].starts_with(['{', '[']) {
        "it looks like JSON, so set `format`"
    } else if let Some(name) = closest_name {
        let name = quote_text(name);
        &format!("did you mean {name}? Give the field that name, or `from`")
    } else if row.values.len() == 1 {
        let key = hint_style.format_key("delimiter");
        &format!("set {key} if another one separates the cells")
    } else {
        &format!(
            "{}; if there is no header, set {}",
            hint_style.select_missing_field_hint(
                "name the column with `from`, or set `required = false`"
            ),
            hint_style.select_text("`header = false`", "`--no-header`")
        )
    };
    FormatError::Malformed(format!(
        "the header has no column {} (it has {actual_names}); {hint}",
        format_names(missing_names)
    ))
}
