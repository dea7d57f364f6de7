//! Decodes chunks of JSON Lines.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiter::Jiter;
use weir_core::text::quote_text;
use weir_core::{CellError, Output, Type};

use super::array::JsonLinesConverter;
use super::error::MissingKeysError;
use super::parser::{FieldSlots, KeyNode};
use super::template::TemplateCache;
use crate::decode::{Decoder, MalformedText, RecordsBuilder, Span, TextChunk, ValueSyntax};
use crate::error::MessageError;
use crate::schema::{FieldLocation, SourceSchema, Token, ValueError};

/// Rows are converted in windows of this size, so that their text stays in the L1 cache.
const WINDOW_ROWS: usize = 128;

/// Decodes JSON Lines, and records which declared keys have occurred.
pub struct JsonDecoder {
    schema: Arc<SourceSchema>,
    root: KeyNode,
    /// The slots of each field that is read from the record.
    field_slots: Vec<Option<FieldSlots>>,
    slot_count: usize,
    /// For each field, whether any record has had its key.
    has_seen_field: Vec<AtomicBool>,
    has_seen_record: AtomicBool,
    /// Whether missing keys are yet to be logged, since no end of input will report them.
    has_pending_warning: AtomicBool,
}

impl JsonDecoder {
    /// Creates a decoder that rejects a record with a misspelled key, or with only undeclared keys.
    pub(crate) fn new(schema: Arc<SourceSchema>) -> Self {
        let mut decoder = Self::without_key_checks(schema);
        let mut are_all_optional = true;
        for (field, slots) in decoder.schema.fields.iter().zip(&decoder.field_slots) {
            let (Some(name), Some(slots)) = (field.from.as_name(), *slots) else {
                continue;
            };
            let path = FieldLocation::split_path(name);
            decoder.root.enable_spelling_check(&[name], slots);
            decoder.root.enable_spelling_check(&path, slots);
            are_all_optional &= field.is_optional;
        }
        if !are_all_optional {
            let all_slots = decoder.field_slots.iter().flatten().copied().collect();
            decoder.root.require_any_field(all_slots);
        }
        decoder
    }

    /// Creates a decoder for records whose possible keys have been validated against the fields.
    pub fn without_key_checks(schema: Arc<SourceSchema>) -> Self {
        let mut root = KeyNode::default();
        let mut slot_count = 0;
        let mut field_slots = Vec::new();
        let mut has_seen_field = Vec::new();
        for field in &schema.fields {
            field_slots.push(field.from.as_name().map(|name| FieldSlots {
                literal: root.insert_path(&[name], &mut slot_count),
                path: root.insert_path(&FieldLocation::split_path(name), &mut slot_count),
            }));
            has_seen_field.push(AtomicBool::new(false));
        }
        Self {
            schema,
            root,
            field_slots,
            slot_count: slot_count.max(1),
            has_seen_field,
            has_seen_record: AtomicBool::new(false),
            has_pending_warning: AtomicBool::new(false),
        }
    }

    /// Makes the decoder log the required keys that its first chunk of records lacks.
    pub(crate) fn with_missing_key_warning(self) -> Self {
        self.has_pending_warning.store(true, Relaxed);
        self
    }

    /// The flags in the order in which checkpoints store them.
    fn iter_key_stats(&self) -> impl Iterator<Item = &AtomicBool> {
        std::iter::once(&self.has_seen_record).chain(&self.has_seen_field)
    }

    /// Serializes what [`Self::check_required_keys`] depends on.
    pub fn save_key_stats(&self) -> Vec<u8> {
        self.iter_key_stats()
            .map(|flag| flag.load(Relaxed).into())
            .collect()
    }

    /// Restores the statistics that [`Self::save_key_stats`] returned.
    pub fn restore_key_stats(&self, stats: &[u8]) {
        for (flag, &byte) in self.iter_key_stats().zip(stats) {
            flag.store(byte != 0, Relaxed);
        }
    }

    /// Checks that each field that is not optional has occurred, unless there were no records.
    ///
    /// # Errors
    ///
    /// Returns the keys that no record has had.
    pub fn check_required_keys(&self) -> Result<(), MissingKeysError> {
        let mut keys = Vec::new();
        for (field, has_seen) in self.schema.fields.iter().zip(&self.has_seen_field) {
            if let Some(name) = field.from.as_name()
                && !field.is_optional
                && !has_seen.load(Relaxed)
            {
                keys.push(name.to_owned());
            }
        }
        if keys.is_empty() || !self.has_seen_record.load(Relaxed) {
            return Ok(());
        }
        Err(MissingKeysError {
            keys,
            hint_style: self.schema.notation.hint_style,
        })
    }

    /// Converts the last rows of `builder`, whose value spans are in `window`, column by column.
    fn convert_rows(&self, window: &[Span], builder: &mut RecordsBuilder<'_>) {
        let row_count = window.len() / self.slot_count;
        let rows = &builder.row_spans[builder.row_spans.len() - row_count..];
        let text = match (rows.first(), rows.last()) {
            (Some(first), Some(last)) => &builder.chunk.padded[first.start as _..last.end as _],
            _ => &[],
        };
        let syntax = JsonSyntax {
            may_have_escapes: memchr::memchr(b'\\', text).is_some(),
        };
        let mut spans = Vec::with_capacity(row_count);
        for (field_index, slots) in self.field_slots.iter().enumerate() {
            let Some(FieldSlots { literal, path }) = *slots else {
                continue;
            };
            spans.clear();
            spans.extend(window.chunks_exact(self.slot_count).map(|row| {
                if row[literal].end > 0 {
                    row[literal]
                } else {
                    row[path]
                }
            }));
            let has_seen = &self.has_seen_field[field_index];
            if !has_seen.load(Relaxed) && spans.iter().any(|span| span.end > 0) {
                has_seen.store(true, Relaxed);
            }
            builder.extend_column(field_index, syntax, &spans);
        }
    }

    fn warn_of_missing_keys(&self) {
        if self.has_pending_warning.swap(false, Relaxed)
            && let Err(error) = self.check_required_keys()
        {
            tracing::warn!("`{}`: so far, {error}", self.schema.cell_name);
        }
    }
}

impl Decoder for JsonDecoder {
    fn decode(&self, chunk: &TextChunk<'_>) -> Result<Output, CellError> {
        let text = chunk.text();
        let mut builder = RecordsBuilder::new(&self.schema, chunk);
        let mut templates = TemplateCache::default();
        let max_row_count = WINDOW_ROWS.min(chunk.line_count as usize + 1);
        let mut window = vec![Span::ABSENT; max_row_count * self.slot_count];
        let mut row_count = 0;
        let mut start = 0;
        while start < text.len() {
            let slots = &mut window[row_count * self.slot_count..][..self.slot_count];
            let (end, result) = match templates.match_line(chunk.padded, start, slots) {
                Some(end) => (end, Ok(())),
                None => {
                    let rest = &text[start..];
                    let end = start + memchr::memchr(b'\n', rest).unwrap_or(rest.len());
                    let result = templates.parse_and_cache(chunk.padded, start..end, |structure| {
                        self.root
                            .parse_line(&text[start..end], start, slots, structure)
                    });
                    (end, result)
                }
            };
            match result {
                Ok(()) => {
                    builder.row_spans.push(Span::new(start, end));
                    row_count += 1;
                }
                Err(error) => {
                    let line = text[start..end].trim_ascii_end();
                    if !line.is_empty() {
                        let message = error.format_message(line, self.schema.notation.hint_style);
                        builder.reject_record(Span::new(start, end), message);
                    }
                    slots.fill(Span::ABSENT);
                }
            }
            start = end + 1;
            if row_count == WINDOW_ROWS {
                self.convert_rows(&window, &mut builder);
                window.fill(Span::ABSENT);
                row_count = 0;
            }
        }
        self.convert_rows(&window[..row_count * self.slot_count], &mut builder);
        if !builder.row_spans.is_empty() {
            self.has_seen_record.store(true, Relaxed);
            self.warn_of_missing_keys();
        }
        builder.finish(b'\n')
    }

    /// A message may be an object, a sequence of objects or an array.
    fn append_message(
        &self,
        body: &[u8],
        text: &mut Vec<u8>,
        _malformed: &mut Vec<MalformedText>,
    ) -> Result<(), MessageError> {
        if body.starts_with(b"{") && memchr::memchr(b'\n', body).is_none() {
            text.extend_from_slice(body);
            return Ok(());
        }
        match JsonLinesConverter::new(body).read_to_end(text) {
            Ok(_) => Ok(()),
            Err(_) => Err(MessageError::Malformed("the array never closes".into())),
        }
    }
}

/// The syntax of values that are known to be valid JSON.
#[derive(Clone, Copy)]
struct JsonSyntax {
    may_have_escapes: bool,
}

impl ValueSyntax for JsonSyntax {
    fn decimal_mark(&self) -> u8 {
        b'.'
    }

    #[inline(always)]
    fn locate_number(&self, _: &[u8], range: Range<usize>) -> Range<usize> {
        range
    }

    #[inline(always)]
    fn locate_text(&self, bytes: &[u8], range: Range<usize>) -> Option<Range<usize>> {
        let is_string = range.end > 0 && bytes[range.start] == b'"';
        (is_string && !(self.may_have_escapes && bytes[range.clone()].contains(&b'\\')))
            .then(|| range.start + 1..range.end - 1)
    }

    #[inline(always)]
    fn is_null(&self, raw: &[u8]) -> bool {
        matches!(raw, b"" | b"null")
    }

    fn parse_token<'a>(
        &self,
        raw: &'a [u8],
        ty: Type,
        unescaped: &'a mut Vec<u8>,
    ) -> Result<Token<'a>, ValueError> {
        let content = match raw {
            b"" | b"null" => return Ok(Token::Null),
            [b'"', content @ .., _] if ty != Type::Json => content,
            _ => return Ok(Token::Json(raw)),
        };
        match Jiter::new(raw).next_str() {
            Ok(text) => unescaped.extend_from_slice(text.as_bytes()),
            // The field reports invalid UTF-8, with a hint.
            Err(_) if std::str::from_utf8(raw).is_err() => unescaped.extend_from_slice(content),
            Err(error) => {
                return Err(ValueError::Syntax(format!(
                    "{} is not a JSON string: {}",
                    quote_text(raw),
                    error.error_type
                )));
            }
        }
        Ok(Token::JsonString(unescaped))
    }
}
