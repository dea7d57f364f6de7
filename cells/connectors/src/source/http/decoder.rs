//! Decodes the body of an ingest request.

use std::io::{self, Read};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use weir_core::{
    CellError, CellId, DecodedRequest, IngestRequest, Origin, PartitionId, RequestDecodeError,
    RequestDecoder, Source, SourceOffsets, SourceReader,
};
use weir_formats::{
    DecodeContext, FieldLocation, Format, FormatRegistry, Input, InputKind, PADDING, TextChunk,
    TextInput, cloudevents, decode_all_batches,
};

use super::headers::{
    BodyFormat, CloudEventMode, Headers, JSON_LINES_TYPE, JSON_TYPE, parse_charset,
    select_body_format,
};

/// The name of a request in the location of a rejected record.
const REQUEST_ORIGIN_NAME: &str = "the request";
/// A longer body is decoded by itself, instead of together with other requests.
const MAX_SINGLE_RECORD_BYTES: usize = 4096;

pub struct HttpSource {
    formats: FormatRegistry,
    context: DecodeContext,
    default_encoding: Option<&'static Encoding>,
    /// The origin of records that are numbered by line.
    line_origin: Origin,
    /// The origin of records that are numbered by their position in a document.
    record_origin: Origin,
}

fn to_malformed_error(cause: impl ToString) -> RequestDecodeError {
    RequestDecodeError::Malformed(cause.to_string())
}

fn create_row_limit_error() -> RequestDecodeError {
    RequestDecodeError::Limit(
        "the rows are more than one request may have; send fewer at once".into(),
    )
}

/// Decompresses and transcodes `body`. With `line_converter`, puts each record on one line.
fn expand_body(
    body: Vec<u8>,
    encoding: Option<&'static Encoding>,
    line_converter: Option<&dyn Format>,
    max_bytes: usize,
) -> Result<Vec<u8>, RequestDecodeError> {
    let mut text = Vec::with_capacity(body.len() + 1 + PADDING);
    let read_text = || -> io::Result<usize> {
        let mut input = Input::from_bytes(body, encoding)?;
        if let Some(format) = line_converter {
            input = format.convert_to_lines(input)?;
        }
        let start = input.find_text_start()?;
        let mut stream = input.into_stream(start).take(max_bytes as u64 + 2);
        stream.read_to_end(&mut text)
    };
    let byte_count = read_text()
        .map_err(|error| to_malformed_error(format!("cannot read the request: {error}")))?;
    // The conversion to lines may add a final line feed.
    if byte_count > max_bytes + 1 {
        return Err(RequestDecodeError::Limit(format!(
            "decompressed, the body is longer than the limit of {max_bytes} bytes"
        )));
    }
    Ok(text)
}

impl HttpSource {
    pub fn new(
        formats: FormatRegistry,
        context: DecodeContext,
        default_encoding: Option<&'static Encoding>,
    ) -> Self {
        let create_origin = |unit| Origin {
            name: REQUEST_ORIGIN_NAME.into(),
            unit: Some(unit),
            partition: PartitionId {
                cell: CellId::from_name(&context.schema.cell_name),
                index: 0,
            },
        };
        Self {
            line_origin: create_origin("line"),
            record_origin: create_origin("record"),
            formats,
            context,
            default_encoding,
        }
    }

    fn decode_binary_body(
        &self,
        request: IngestRequest<'_>,
        format: &dyn Format,
    ) -> Result<DecodedRequest, RequestDecodeError> {
        // Decoded columns take more memory than text, so their limit is higher.
        let max_bytes = request.max_bytes.saturating_mul(8).min(1 << 30);
        let body = expand_body(request.body, None, None, max_bytes)?;
        let input = Input::from_bytes(body, None).map_err(to_malformed_error)?;
        let origin = &self.record_origin;
        let batches = format
            .open_batches(input, tempfile::tempfile)
            .map_err(|error| to_malformed_error(error.into_cell_error(&origin.name)))?;
        let chunk = TextChunk {
            headers: request.headers,
            ..TextChunk::new(&[], 1, 0, origin)
        };
        let output = decode_all_batches(batches, &self.context.schema, &chunk, max_bytes)
            .map_err(to_malformed_error)?
            .ok_or_else(create_row_limit_error)?;
        Ok(DecodedRequest {
            output,
            header_lines: None,
        })
    }

    /// Returns `body` as UTF-8 text that the decoder of its format accepts.
    fn convert_to_text(
        &self,
        body: Vec<u8>,
        headers: Headers<'_>,
        body_format: BodyFormat<'_>,
        max_bytes: usize,
    ) -> Result<Vec<u8>, RequestDecodeError> {
        let format = body_format.format;
        let fields = &self.context.schema.fields;
        let encoding = parse_charset(headers)?.or(self.default_encoding);
        let encoding = encoding.filter(|&encoding| encoding != UTF_8);
        // The common case needs no copy: such a body has no compression and no byte-order mark.
        if format.descriptor().input == Some(InputKind::Lines)
            && encoding.is_none()
            && body.starts_with(b"{")
        {
            return Ok(body);
        }
        match body_format.cloud_events {
            None => expand_body(body, encoding, Some(format), max_bytes),
            Some(CloudEventMode::Structured) => {
                let events = expand_body(body, encoding, Some(format), max_bytes)?;
                Ok(cloudevents::decode_encoded_data(events, fields))
            }
            Some(CloudEventMode::Binary) => {
                let data = expand_body(body, encoding, None, max_bytes)?;
                let event = cloudevents::convert_binary_event(headers, &data, fields)?;
                expand_body(event, None, Some(format), usize::MAX / 2)
            }
        }
    }

    fn decode_text_body(
        &self,
        request: IngestRequest<'_>,
        body_format: BodyFormat<'_>,
    ) -> Result<DecodedRequest, RequestDecodeError> {
        let format = body_format.format;
        let headers = request.headers;
        let mut text =
            self.convert_to_text(request.body, headers, body_format, request.max_bytes)?;
        let start = format
            .create_decoder(TextInput::Request(&text), &self.context)
            .map_err(to_malformed_error)?;
        let Some(start) = start else {
            return Ok(DecodedRequest::default());
        };
        let newline = start.decoder.newline();
        let data_start = start.header_end.unwrap_or(0).min(text.len());
        if text[data_start..]
            .last()
            .is_some_and(|&last| last != newline)
        {
            text.push(newline);
        }
        let header_line_count = bytecount::count(&text[..data_start], newline) as u64;
        let line_count = bytecount::count(&text[data_start..], newline) as u64;
        // A short record that omits most fields takes far more memory once it is decoded.
        let value_count = line_count.saturating_mul(self.context.schema.fields.len() as u64);
        if value_count > request.max_bytes as u64 {
            return Err(create_row_limit_error());
        }
        text.resize(text.len() + PADDING, 0);
        let origin = match format.descriptor().input {
            Some(InputKind::Lines) => &self.line_origin,
            _ => &self.record_origin,
        };
        let first_line = 1 + header_line_count + request.lines_before;
        let chunk = TextChunk {
            headers,
            ..TextChunk::new(&text[data_start..], first_line, line_count, origin)
        };
        Ok(DecodedRequest {
            output: start.decoder.decode(&chunk).map_err(to_malformed_error)?,
            header_lines: start.header_end.map(|_| header_line_count),
        })
    }

    /// Whether the body is UTF-8, and no field reads a header.
    fn can_ignore_headers(&self, headers: Headers<'_>) -> bool {
        let is_utf8 = parse_charset(headers).is_ok_and(|charset| charset.unwrap_or(UTF_8) == UTF_8);
        let mut fields = self.context.schema.fields.iter();
        is_utf8
            && self.default_encoding.is_none()
            && !fields.any(|field| matches!(field.from, FieldLocation::Header(_)))
    }
}

impl Source for HttpSource {
    fn is_bounded(&self) -> bool {
        false
    }

    fn open_reader(
        self: Arc<Self>,
        _offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        Err(CellError::Internal(
            "an `http_source` receives requests, and has no reader".into(),
        ))
    }

    fn into_request_decoder(self: Arc<Self>) -> Option<Arc<dyn RequestDecoder>> {
        Some(self)
    }
}

impl RequestDecoder for HttpSource {
    fn detect_single_record(&self, request: &IngestRequest<'_>) -> Option<&'static str> {
        let body = &request.body;
        let is_single_line = body.len() <= MAX_SINGLE_RECORD_BYTES
            && body.starts_with(b"{")
            && !body.trim_ascii_end().contains(&b'\n');
        if !is_single_line || request.lines_before > 0 || !self.can_ignore_headers(request.headers)
        {
            return None;
        }
        let body_format = select_body_format(request.headers, &self.formats).ok()?;
        match body_format.cloud_events {
            Some(CloudEventMode::Binary) => None,
            Some(CloudEventMode::Structured) if cloudevents::has_encoded_data(body) => None,
            _ => {
                let content_type = *body_format.format.descriptor().content_types.first()?;
                matches!(content_type, JSON_TYPE | JSON_LINES_TYPE).then_some(content_type)
            }
        }
    }

    fn decode(&self, request: IngestRequest<'_>) -> Result<DecodedRequest, RequestDecodeError> {
        let body_format = select_body_format(request.headers, &self.formats)?;
        if body_format.format.descriptor().has_binary_input() {
            self.decode_binary_body(request, body_format.format)
        } else {
            self.decode_text_body(request, body_format)
        }
    }
}
