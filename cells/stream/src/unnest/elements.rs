//! Splits JSON arrays, and decodes their elements with the JSON Lines decoder of the sources.

use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array, new_null_array};
use arrow_select::take::take;
use jiter::{Jiter, JiterError};
use weir_core::{CellError, Column, Message, Origin, Type, rejected_fields};
use weir_formats::csv::CsvOptions;
use weir_formats::{
    DecodeContext, Decoder, FieldLocation, JsonDecoder, PADDING, SourceField, SourceSchema,
    TextChunk,
};

/// The value of `from` that reads the element itself.
const ROOT_PATH: &str = "$";
/// The decoder reads only objects, so such an element is wrapped in one that has this key.
const WRAPPER_KEY: &str = "element";

/// Appends the text of each element of the JSON array `text` to `elements`.
pub fn split_array<'a>(text: &'a str, elements: &mut Vec<&'a [u8]>) -> Result<(), JiterError> {
    let mut parser = Jiter::new(text.as_bytes());
    let mut next = parser.next_array()?;
    while let Some(peek) = next {
        let start = parser.current_index();
        parser.known_skip(peek)?;
        elements.push(&text.as_bytes()[start..parser.current_index()]);
        next = parser.array_step()?;
    }
    Ok(())
}

/// An element that cannot be decoded.
pub struct ElementError {
    /// The index of the element in its batch.
    pub element: usize,
    pub message: String,
}

/// The decoder of some of the fields.
struct FieldGroup {
    decoder: Arc<JsonDecoder>,
    /// The text before and after each element.
    prefix: String,
    suffix: &'static str,
    /// The index of each of these fields among all fields.
    field_indexes: Vec<usize>,
}

pub struct ElementDecoder {
    types: Vec<Type>,
    groups: Vec<FieldGroup>,
}

impl ElementDecoder {
    pub fn new(schema: SourceSchema) -> Self {
        let mut groups = Vec::new();
        for is_root in [false, true] {
            let mut field_indexes = Vec::new();
            let mut fields: Vec<SourceField> = Vec::new();
            for (index, field) in schema.fields.iter().enumerate() {
                if (field.from.as_name() == Some(ROOT_PATH)) == is_root {
                    let mut field = field.clone();
                    if is_root {
                        field.from = FieldLocation::Named(WRAPPER_KEY.to_owned());
                    }
                    field_indexes.push(index);
                    fields.push(field);
                }
            }
            if fields.is_empty() {
                continue;
            }
            let schema = SourceSchema {
                cell_name: schema.cell_name.clone(),
                fields,
                notation: schema.notation.clone(),
            };
            groups.push(FieldGroup {
                decoder: DecodeContext::unbounded(schema, CsvOptions::default()).json,
                prefix: if is_root {
                    format!("{{\"{WRAPPER_KEY}\":")
                } else {
                    String::new()
                },
                suffix: if is_root { "}\n" } else { "\n" },
                field_indexes,
            });
        }
        Self {
            types: schema.fields.iter().map(|field| field.ty).collect(),
            groups,
        }
    }

    /// Returns one column for each field, with one row for each of `elements`. An invalid element
    /// has nulls, and is added to `errors`.
    pub fn decode(
        &self,
        elements: &[&[u8]],
        origin: &Origin,
        errors: &mut Vec<ElementError>,
    ) -> Result<Vec<ArrayRef>, CellError> {
        let mut columns = vec![None; self.types.len()];
        for group in &self.groups {
            let decoded = group.decode(elements, origin, errors)?;
            for (&index, column) in group.field_indexes.iter().zip(decoded) {
                columns[index] = Some(column);
            }
        }
        let fill_column = |(column, ty): (Option<ArrayRef>, &Type)| {
            column.unwrap_or_else(|| new_null_array(&ty.to_arrow(), elements.len()))
        };
        Ok(columns
            .into_iter()
            .zip(&self.types)
            .map(fill_column)
            .collect())
    }
}

impl FieldGroup {
    /// Like [`ElementDecoder::decode`], but returns no columns if no element is valid.
    fn decode(
        &self,
        elements: &[&[u8]],
        origin: &Origin,
        errors: &mut Vec<ElementError>,
    ) -> Result<Vec<ArrayRef>, CellError> {
        let framing_length = self.prefix.len() + self.suffix.len();
        let lengths = elements
            .iter()
            .map(|element| element.len() + framing_length);
        let mut text = Vec::with_capacity(lengths.sum::<usize>() + PADDING);
        // A `json` value is compact, so an element has no line break.
        for element in elements {
            text.extend_from_slice(self.prefix.as_bytes());
            text.extend_from_slice(element);
            text.extend_from_slice(self.suffix.as_bytes());
        }
        text.resize(text.len() + PADDING, 0);

        // The line number of an element is its index.
        let chunk = TextChunk::new(&text, 0, elements.len() as u64, origin);
        let mut columns = Vec::new();
        for message in self.decoder.decode(&chunk)?.messages {
            match message {
                Message::Records(records) if records.row_count == elements.len() => {
                    columns = records.columns;
                }
                Message::Records(records) => {
                    let mut rows = vec![None; elements.len()];
                    for row in 0..records.row_count {
                        rows[records.sequence_numbers.get(row).line() as usize] = Some(row as u32);
                    }
                    let rows = UInt32Array::from(rows);
                    for column in &records.columns {
                        columns.push(take(column, &rows, None)?);
                    }
                }
                Message::Rejected(rejected) => {
                    let message_column = rejected_fields().index_of("message").unwrap_or_default();
                    let messages = Column::new(&rejected.columns[message_column]);
                    errors.extend((0..rejected.row_count).map(|row| ElementError {
                        element: rejected.sequence_numbers.get(row).line() as usize,
                        message: messages.get(row).as_text().to_owned(),
                    }));
                }
                _ => {}
            }
        }
        Ok(columns)
    }
}
