//! The `nupic` format: CSV with three header rows, for names, types and flags. It is input only.

use weir_core::text::quote_text;
use weir_core::{Field, Type};

use crate::csv::{CsvFormat, CsvOptions, parse_first_rows};
use crate::decode::MAX_RECORD_BYTES;
use crate::error::FormatError;
use crate::format::{DecodeContext, DecoderStart, Format, FormatDescriptor, InputKind, TextInput};
use crate::input::Input;

const HEADER_ROW_COUNT: usize = 3;
const VALID_FLAGS: [&str; 6] = ["", "R", "S", "T", "C", "L"];

pub struct NupicFormat;

impl Format for NupicFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &const {
            FormatDescriptor {
                input: Some(InputKind::Lines),
                ..FormatDescriptor::new("nupic")
            }
        }
    }

    fn create_decoder(
        &self,
        input: TextInput<'_>,
        context: &DecodeContext,
    ) -> Result<Option<DecoderStart>, FormatError> {
        // The first header row is an ordinary CSV header.
        let (start, input) = match input {
            TextInput::File(input) => {
                let start = CsvFormat.create_decoder(TextInput::File(input), context)?;
                (start, input)
            }
            TextInput::GrowingFile(input) => {
                let start = CsvFormat.create_decoder(TextInput::GrowingFile(input), context)?;
                (start, input)
            }
            _ => return Err(self.descriptor().unsupported("input other than files")),
        };
        let Some(mut start) = start else {
            return Ok(None);
        };
        start.header_end = Some(read_header(input)?.end_offset);
        Ok(Some(start))
    }

    fn declares_fields(&self, _options: CsvOptions) -> bool {
        true
    }

    fn read_fields(&self, mut input: Input, _: CsvOptions) -> Result<Vec<Field>, FormatError> {
        Ok(read_header(&mut input)?.fields)
    }
}

struct NupicHeader {
    fields: Vec<Field>,
    end_offset: usize,
}

fn read_header(input: &mut Input) -> Result<NupicHeader, FormatError> {
    let start = input.find_text_start()?;
    let (rows, end_offset) = loop {
        let mut head = input.head().to_vec();
        if input.is_exhausted() {
            head.push(b'\n');
        }
        if let Some(found) = parse_first_rows(&head, start, HEADER_ROW_COUNT) {
            break found;
        }
        if input.is_exhausted() || head.len() > MAX_RECORD_BYTES {
            return Err(FormatError::malformed(
                "a NuPIC file starts with three rows: names, types and flags",
            ));
        }
        input.read_ahead()?;
    };
    let names = &rows[0];
    let type_names = &rows[1];
    let flags = &rows[2];
    if type_names.len() != names.len() || flags.len() != names.len() {
        return Err(FormatError::malformed(
            "the three header rows of a NuPIC file must be equally wide",
        ));
    }
    for flag in flags {
        if !VALID_FLAGS.contains(&flag.to_uppercase().as_str()) {
            return Err(FormatError::Malformed(format!(
                "line 3: {} is not a NuPIC flag; use R, S, T, C, L or nothing",
                quote_text(flag)
            )));
        }
    }
    let mut fields = Vec::new();
    for (name, type_name) in names.iter().zip(type_names) {
        fields.push(Field::new(name, parse_type(type_name)?));
    }
    Ok(NupicHeader { fields, end_offset })
}

fn parse_type(name: &str) -> Result<Type, FormatError> {
    match name.to_lowercase().as_str() {
        "datetime" => Ok(Type::Timestamp),
        "string" | "list" | "sdr" => Ok(Type::String),
        "int" => Ok(Type::Int),
        "float" => Ok(Type::Float),
        "bool" => Ok(Type::Bool),
        _ => Err(FormatError::Malformed(format!(
            "line 2: {} is not a NuPIC type; use string, datetime, int, float, bool, list or sdr",
            quote_text(name)
        ))),
    }
}
