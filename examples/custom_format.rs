//! A `weir` command with one more format: LTSV, in which each line has `label:value` pairs that are
//! separated by tabs. Files, HTTP requests and broker messages can all use it.
//!
//! ```sh
//! cargo run --example custom_format -- run examples/access_log.toml
//! ```

use std::sync::Arc;

use weir::cell::{CellError, Column, Fields, Output, Value};
use weir::format::{
    DecodeContext, Decoder, DecoderStart, EncodeOptions, Encoder, Format, FormatDescriptor,
    FormatError, InputKind, OutputKind, RecordsBuilder, RegisterFormat, RowEncoder, SourceSchema,
    Span, TextChunk, TextInput, Token,
};

/// The LTSV format.
pub struct Ltsv;

impl Format for Ltsv {
    fn descriptor(&self) -> &FormatDescriptor {
        &FormatDescriptor {
            name: "ltsv",
            aliases: &[],
            extensions: &["ltsv"],
            content_types: &["text/x-ltsv"],
            input: Some(InputKind::Lines),
            output: Some(OutputKind::Appendable),
            supports_messages: true,
            has_nested_values: false,
        }
    }

    fn create_decoder(
        &self,
        _input: TextInput<'_>,
        context: &DecodeContext,
    ) -> Result<Option<DecoderStart>, FormatError> {
        let schema = context.schema.clone();
        let decoder = Arc::new(LtsvDecoder { schema });
        Ok(Some(DecoderStart::without_header(decoder)))
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        let fields = options.fields.clone();
        Ok(Encoder::Rows(Arc::new(LtsvEncoder { fields })))
    }
}

struct LtsvDecoder {
    schema: Arc<SourceSchema>,
}

impl Decoder for LtsvDecoder {
    /// This only splits the text. The builder converts each value to its field's type, and rejects
    /// the records for which that fails.
    fn decode(&self, chunk: &TextChunk<'_>) -> Result<Output, CellError> {
        let mut builder = RecordsBuilder::new(&self.schema, chunk);
        let mut start = 0;
        for line in chunk.text().split(|&byte| byte == b'\n') {
            let span = Span::new(start, start + line.len());
            start += line.len() + 1;
            let line = line.trim_ascii_end();
            if line.is_empty() {
                continue;
            }
            if split_pairs(line).all(|pair| pair.contains(&b':')) {
                builder.push_record(span, |label| find_value(line, label));
            } else {
                builder.reject_record(span, "a value has no label".into());
            }
        }
        builder.finish(b'\n')
    }
}

fn split_pairs(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b'\t')
}

fn find_value<'a>(line: &'a [u8], label: &str) -> Token<'a> {
    for pair in split_pairs(line) {
        if let Some([b':', value @ ..]) = pair.strip_prefix(label.as_bytes()) {
            return Token::Untyped(value);
        }
    }
    Token::Null
}

struct LtsvEncoder {
    fields: Fields,
}

impl RowEncoder for LtsvEncoder {
    /// Omits nulls. LTSV has no escapes, so tabs and line breaks in a value are written as `\t`,
    /// `\r` and `\n`.
    fn encode_row(&self, columns: &[Column<'_>], row: usize, output: &mut Vec<u8>) {
        let mut pairs = Vec::new();
        for (label, column) in self.fields.names().zip(columns) {
            let text = match column.get(row) {
                Value::Null => continue,
                Value::Text(text) => text
                    .replace('\t', r"\t")
                    .replace('\r', r"\r")
                    .replace('\n', r"\n"),
                value => value.to_string(),
            };
            pairs.push(format!("{label}:{text}"));
        }
        output.extend_from_slice(pairs.join("\t").as_bytes());
    }
}

fn main() -> std::process::ExitCode {
    weir::cli::main(weir::registry().add_format(Ltsv))
}
