//! Determines the format and the encoding of a request body from its headers.

use encoding_rs::Encoding;
use weir_core::RequestDecodeError;
use weir_core::text::quote_text;
use weir_formats::cloudevents::unquote_header_value;
use weir_formats::{Format, FormatRegistry, parse_encoding};

pub const JSON_TYPE: &str = "application/json";
pub const JSON_LINES_TYPE: &str = "application/x-ndjson";
const CLOUD_EVENT_TYPES: [&str; 2] = [
    "application/cloudevents+json",
    "application/cloudevents-batch+json",
];
/// The codec itself is detected from the first bytes of the body.
const CONTENT_ENCODINGS: [&[u8]; 4] = [b"gzip", b"x-gzip", b"zstd", b"identity"];

/// Pairs of a lowercase name and a value.
pub type Headers<'a> = &'a [(&'a str, &'a [u8])];

/// The content mode of the CloudEvents HTTP binding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CloudEventMode {
    /// The body has events in their JSON format.
    Structured,
    /// The body is the data of one event, whose attributes are in headers.
    Binary,
}

/// How to decode a request body.
#[derive(Clone, Copy)]
pub struct BodyFormat<'a> {
    pub format: &'a dyn Format,
    pub cloud_events: Option<CloudEventMode>,
}

fn find_header<'a>(headers: Headers<'a>, name: &str) -> Option<&'a [u8]> {
    let (_, value) = headers.iter().find(|(other, _)| *other == name)?;
    Some(value)
}

/// Iterates over the media type, and then the parameters.
fn split_content_type(headers: Headers<'_>) -> impl Iterator<Item = &[u8]> {
    let content_type = find_header(headers, "content-type").unwrap_or_default();
    content_type.split(|&byte| byte == b';')
}

/// Returns the encoding that the `charset` parameter of the content type names.
pub fn parse_charset(
    headers: Headers<'_>,
) -> Result<Option<&'static Encoding>, RequestDecodeError> {
    const PREFIX: &[u8] = b"charset=";
    for parameter in split_content_type(headers).skip(1) {
        if let Some((prefix, label)) = parameter.trim_ascii().split_at_checked(PREFIX.len())
            && prefix.eq_ignore_ascii_case(PREFIX)
        {
            return match parse_encoding(&String::from_utf8_lossy(&unquote_header_value(label))) {
                Ok(encoding) => Ok(Some(encoding)),
                Err(_) => Err(RequestDecodeError::Format(format!(
                    "the charset {} is not supported; send UTF-8",
                    quote_text(label)
                ))),
            };
        }
    }
    Ok(None)
}

pub fn select_body_format<'a>(
    headers: Headers<'_>,
    formats: &'a FormatRegistry,
) -> Result<BodyFormat<'a>, RequestDecodeError> {
    if let Some(coding) = find_header(headers, "content-encoding")
        && !CONTENT_ENCODINGS
            .iter()
            .any(|known| coding.eq_ignore_ascii_case(known))
    {
        return Err(RequestDecodeError::Format(format!(
            "the content encoding is {}; use gzip or zstd",
            quote_text(coding)
        )));
    }
    let raw_type = split_content_type(headers).next().unwrap_or_default();
    let media_type = String::from_utf8_lossy(raw_type.trim_ascii()).to_ascii_lowercase();
    if media_type != JSON_TYPE
        && let Some(format) = formats.find_by_content_type(&media_type)
    {
        return Ok(BodyFormat {
            format: &**format,
            cloud_events: None,
        });
    }
    let is_json = media_type.ends_with("/json") || media_type.ends_with("+json");
    let has_event_headers = find_header(headers, "ce-specversion").is_some();
    let cloud_events = if CLOUD_EVENT_TYPES.contains(&media_type.as_str()) {
        Some(CloudEventMode::Structured)
    } else if has_event_headers && (is_json || media_type.is_empty()) {
        Some(CloudEventMode::Binary)
    } else {
        None
    };
    match formats.find_by_content_type(JSON_TYPE) {
        Some(format) if is_json || cloud_events.is_some() => Ok(BodyFormat {
            format: &**format,
            cloud_events,
        }),
        _ => Err(create_content_type_error(raw_type, formats)),
    }
}

fn create_content_type_error(media_type: &[u8], formats: &FormatRegistry) -> RequestDecodeError {
    let actual = if media_type.is_empty() {
        "missing".to_owned()
    } else {
        quote_text(media_type)
    };
    let mut known_types: Vec<&str> = Vec::new();
    for format in formats.iter() {
        known_types.extend(format.descriptor().content_types.first());
    }
    let [single_event_type, event_batch_type] = CLOUD_EVENT_TYPES;
    RequestDecodeError::Format(format!(
        "the content type is {actual}; set `Content-Type` to {}, {single_event_type} or \
         {event_batch_type}",
        known_types.join(", ")
    ))
}
