//! Chooses the type of a column from its sample and from how it is used.

use weir_core::Type;
use weir_core::expr::Usage;
use weir_core::time::TimeFormat;

use super::InferredColumn;
use super::ambiguity::{Ambiguity, Cause};
use super::types::{Column, ColumnType};

/// Whether reading the column as text could change the result.
pub fn needs_type(usages: &[Usage]) -> bool {
    usages.iter().any(|usage| {
        matches!(
            usage,
            Usage::Order | Usage::Number | Usage::Timestamp | Usage::Condition
        )
    })
}

/// `text` with each digit replaced by `9`.
fn get_shape(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "9")
}

fn is_timestamp(text: &str) -> bool {
    TimeFormat::default().parse(text.as_bytes()).is_ok()
}

/// Whether all values have the same width with the most significant digit first, as `2026-05` and
/// `09:30` do.
fn sorts_as_text(column: &Column<'_>) -> bool {
    let shape = get_shape(&column.values[0].text);
    let has_offset =
        shape.ends_with("+99:99") || shape.ends_with("-99:99") || shape.ends_with("+9999");
    let is_big_endian = match shape.trim_start_matches('9') {
        // A number past the sample may be longer.
        "" => column.is_complete,
        _ => {
            (shape.starts_with("9999-") || shape.starts_with("9999/") || shape.starts_with("99:99"))
                && !has_offset
        }
    };
    is_big_endian
        && !shape.to_lowercase().ends_with('m')
        && column
            .values
            .iter()
            .all(|value| get_shape(&value.text) == shape)
}

fn infer_as_type(column: &Column<'_>, typed: &ColumnType) -> InferredColumn {
    let has_canonical_sample = column.find_non_canonical(typed.ty).is_none();
    InferredColumn {
        format: typed.format,
        has_canonical_sample,
        ..column.to_inferred_column(typed.ty)
    }
}

fn infer_as_text(column: &Column<'_>) -> InferredColumn {
    let is_numeric_text = !column.values.is_empty()
        && column
            .values
            .iter()
            .all(|value| value.text.parse::<f64>().is_ok());
    InferredColumn {
        is_numeric_text,
        ..column.to_inferred_column(Type::String)
    }
}

/// The type that loses nothing of the sample, with an ambiguity if another may be intended.
pub fn infer_for_unknown_use(column: &Column<'_>) -> InferredColumn {
    if column.values.is_empty() {
        return infer_as_text(column);
    }
    let (inferred, ambiguity) = match column.find_type() {
        Ok(typed) if column.may_be_identifiers(&typed) => {
            let json_string = column.find_json_string();
            (
                infer_as_text(column),
                json_string
                    .map(|value| column.create_ambiguity(value, Cause::QuotedNumber(typed.ty))),
            )
        }
        Ok(typed) => (infer_as_type(column, &typed), column.find_collision(&typed)),
        Err(ambiguity) => {
            let is_code = matches!(ambiguity.cause, Cause::LeadingZero(_)) || sorts_as_text(column);
            let has_mostly_digits = 2 * column
                .values
                .iter()
                .filter(|value| value.has_digit())
                .count()
                >= column.values.len();
            (
                infer_as_text(column),
                Some(ambiguity)
                    .filter(|_| !is_code && has_mostly_digits && column.has_quantities()),
            )
        }
    };
    InferredColumn {
        ambiguity: ambiguity.map(|ambiguity| *ambiguity),
        ..inferred
    }
}

/// The type with which all `usages` give the right result. The error names a value that leaves that
/// open.
pub fn infer_for_usages(
    column: &Column<'_>,
    usages: &[Usage],
) -> Result<InferredColumn, Box<Ambiguity>> {
    if column.values.is_empty() {
        let required_type = usages.iter().find_map(|usage| match usage {
            Usage::Number => Some(Type::Int),
            Usage::Timestamp => Some(Type::Timestamp),
            Usage::Condition => Some(Type::Bool),
            _ => None,
        });
        return Ok(column.to_inferred_column(required_type.unwrap_or(Type::String)));
    }
    match column.find_type() {
        Ok(typed) if typed.ty == Type::Json => Ok(infer_as_type(column, &typed)),
        Ok(typed) if needs_type(usages) => require_type(column, &typed, usages),
        Ok(typed) => Ok(prefer_type(column, &typed, usages)),
        Err(_) if usages.iter().all(|usage| accepts_text(column, usage)) => {
            Ok(infer_as_text(column))
        }
        Err(ambiguity) => Err(ambiguity),
    }
}

/// Whether `usage` is right, or fails to compile, on a column that can only be read as text.
fn accepts_text(column: &Column<'_>, usage: &Usage) -> bool {
    match usage {
        Usage::Number | Usage::Timestamp => false,
        Usage::Order => !column.has_quantities() || sorts_as_text(column),
        // `2026-02-03` would match no date that is written `03/02/2026`.
        Usage::TextEquality(literal) if is_timestamp(literal) => {
            let shape = get_shape(literal);
            let mut dates = column.values.iter().filter(|value| value.has_digit());
            !column.has_quantities() || dates.all(|value| get_shape(&value.text) == shape)
        }
        _ => true,
    }
}

fn require_type(
    column: &Column<'_>,
    typed: &ColumnType,
    usages: &[Usage],
) -> Result<InferredColumn, Box<Ambiguity>> {
    if typed.ty.is_number() && usages.contains(&Usage::Timestamp) {
        return Err(column.create_ambiguity(&column.values[0], Cause::NumberAsTimestamp));
    }
    let inferred = infer_as_type(column, typed);
    if !usages.contains(&Usage::Identity) {
        return Ok(inferred);
    }
    match (
        column.find_non_canonical(typed.ty),
        column.find_collision(typed),
    ) {
        (None, _) => Ok(InferredColumn {
            canonical: true,
            ..inferred
        }),
        (Some(_), Some(collision)) => Err(collision),
        (Some(_), None) if column.is_complete => Ok(inferred),
        (Some(value), None) => Err(column.create_ambiguity(value, Cause::NonCanonical(typed.ty))),
    }
}

/// For usages that text would satisfy: the type if it changes nothing, and otherwise text.
fn prefer_type(column: &Column<'_>, typed: &ColumnType, usages: &[Usage]) -> InferredColumn {
    let is_canonical = column.find_non_canonical(typed.ty).is_none();
    let accepts_type = |usage: &Usage| match usage {
        Usage::Text => false,
        Usage::TextEquality(literal) => typed.ty == Type::Timestamp && is_timestamp(literal),
        Usage::Identity => is_canonical,
        Usage::Output => column.find_collision(typed).is_none(),
        _ => true,
    };
    if column.may_be_identifiers(typed) || !usages.iter().all(accepts_type) {
        return infer_as_text(column);
    }
    let is_printed_int = typed.ty == Type::Int && usages.contains(&Usage::Output);
    let canonical = is_canonical && (usages.contains(&Usage::Identity) || is_printed_int);
    InferredColumn {
        canonical,
        ..infer_as_type(column, typed)
    }
}
