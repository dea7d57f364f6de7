//! Converts one field of many rows. A fast path handles the common spellings in one pass. The
//! remaining rows take the slow path, which applies the complete rules of the field.

use std::ops::Range;

use weir_core::number::PlainNumber;
use weir_core::time::{DateCache, checked_instant, parse_iso};
use weir_core::{RejectReason, Type, Value};

use super::Span;
use super::builder::RecordsBuilder;
use crate::schema::{Token, ValueError, has_leading_zero, is_canonical};

/// How a format writes its values. The ranges index `bytes`, the padded text of a chunk.
pub trait ValueSyntax: Copy {
    fn decimal_mark(&self) -> u8;

    /// Returns the range that would hold the digits if the value at `range` is a plain number.
    fn locate_number(&self, bytes: &[u8], range: Range<usize>) -> Range<usize>;

    /// Returns the range of the text, if the value is non-null text that needs no unescaping.
    fn locate_text(&self, bytes: &[u8], range: Range<usize>) -> Option<Range<usize>>;

    /// Whether `raw` is the usual spelling of null. [`Self::parse_token`] must agree.
    fn is_null(&self, raw: &[u8]) -> bool;

    /// Removes the quotes and escapes of any value, for a field of type `ty`.
    fn parse_token<'a>(
        &self,
        raw: &'a [u8],
        ty: Type,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Token<'a>, ValueError>;
}

impl RecordsBuilder<'_> {
    /// Appends the values at `spans` to the column of the field at `field_index`.
    pub(crate) fn extend_column(
        &mut self,
        field_index: usize,
        syntax: impl ValueSyntax,
        spans: &[Span],
    ) {
        let field = &self.schema.fields[field_index];
        let notation = &self.schema.notation;
        let bytes = self.chunk.padded;
        let first_row = self.columns[field_index].row_count();
        self.slow_rows.clear();
        self.run_fast_path(field_index, syntax, spans);

        // The fast path ignores `nulls`, `leading_zeros` and `canonical`, so rows that these keys
        // affect are converted again.
        let get_digits = |span: Span| &bytes[syntax.locate_number(bytes, span.to_range())];
        for null in &notation.nulls {
            let may_pass_fast_path = matches!(field.ty, Type::String | Type::Bool)
                || null.iter().any(u8::is_ascii_digit);
            if may_pass_fast_path {
                select_rows(&mut self.slow_rows, first_row, spans, |span| {
                    match syntax.locate_text(bytes, span.to_range()) {
                        Some(text) => bytes[text] == **null,
                        None => get_digits(span) == null,
                    }
                });
            }
        }
        if notation.rejects_leading_zeros && field.ty.is_number() {
            select_rows(&mut self.slow_rows, first_row, spans, |span| {
                has_leading_zero(get_digits(span))
            });
        }
        if field.canonical {
            select_rows(&mut self.slow_rows, first_row, spans, |span| {
                !is_canonical(get_digits(span), field.ty)
            });
            self.slow_rows.sort_unstable();
            self.slow_rows.dedup();
        }

        let get_raw_value = |row: usize| &bytes[spans[row - first_row].to_range()];
        let column = &mut self.columns[field_index];
        let mut unescaped = Vec::new();
        let mut compacted = String::new();
        if !self.slow_rows.is_empty() && !field.is_required && field.default.as_value().is_null() {
            column.set_nulls(&mut self.slow_rows, |row| {
                syntax.is_null(get_raw_value(row))
            });
        }
        for &row in &self.slow_rows {
            unescaped.clear();
            compacted.clear();
            let result = match syntax.parse_token(get_raw_value(row), field.ty, &mut unescaped) {
                Ok(token) => field.parse_token(token, notation, &mut compacted),
                Err(cause) => Err(field.wrap_error(cause)),
            };
            let value = result.unwrap_or_else(|error| {
                self.row_errors
                    .push(row, RejectReason::Malformed, error.to_string());
                Value::Null
            });
            column.set(row, value);
        }
    }

    /// Appends one value for each of `spans`. A row that it cannot convert gets a placeholder, and
    /// is added to `slow_rows`.
    fn run_fast_path(&mut self, field_index: usize, syntax: impl ValueSyntax, spans: &[Span]) {
        let field = &self.schema.fields[field_index];
        let bytes = self.chunk.padded;
        let mark = syntax.decimal_mark();
        let column = &mut self.columns[field_index];
        let slow_rows = &mut self.slow_rows;
        let spans = spans.iter();
        let digits = spans
            .clone()
            .map(move |span| syntax.locate_number(bytes, span.to_range()));
        let parse_integers = || PlainNumber::read_all::<false>(bytes, digits.clone(), mark);
        let parse_reals = || PlainNumber::read_all::<true>(bytes, digits.clone(), mark);
        match (field.ty, field.time_format.get_absolute_unit()) {
            (Type::Int, _) => {
                column.extend_ints(parse_integers().map(|number| number?.to_int()), slow_rows);
            }
            (Type::Float, _) => {
                column.extend_floats(parse_reals().map(|number| number?.to_float()), slow_rows);
            }
            (Type::Decimal { precision, scale }, _) => {
                let values = parse_reals().map(move |number| number?.to_decimal(precision, scale));
                column.extend_decimals(values, slow_rows);
            }
            (Type::String, _) => {
                let ranges = spans.map(move |span| syntax.locate_text(bytes, span.to_range()));
                column.extend_text(bytes, ranges, slow_rows);
            }
            (Type::Bool, _) => {
                let values = digits.clone().map(move |range| match &bytes[range] {
                    b"true" => Some(true),
                    b"false" => Some(false),
                    _ => None,
                });
                column.extend_bools(values, slow_rows);
            }
            (Type::Timestamp, Some(unit)) => {
                let values = parse_integers().map(move |number| unit.to_instant(number?.to_int()?));
                column.extend_ints(values, slow_rows);
            }
            (Type::Timestamp, None) if field.time_format.pattern.is_none() => {
                let default_offset = field.time_format.zone.is_none().then_some(0);
                let mut date_cache = DateCache::default();
                let values = spans.map(move |span| {
                    let text = &bytes[syntax.locate_text(bytes, span.to_range())?];
                    let time = parse_iso(text, &mut date_cache)?;
                    checked_instant(time.wall_time - time.utc_offset.or(default_offset)?)
                });
                column.extend_ints(values, slow_rows);
            }
            _ => {
                for _ in spans {
                    slow_rows.push(column.row_count());
                    column.push(Value::Null);
                }
            }
        }
    }
}

/// Appends to `rows` the row of each span that satisfies `predicate`.
#[inline]
fn select_rows(
    rows: &mut Vec<usize>,
    first_row: usize,
    spans: &[Span],
    predicate: impl Fn(Span) -> bool,
) {
    for (index, &span) in spans.iter().enumerate() {
        if predicate(span) {
            rows.push(first_row + index);
        }
    }
}
