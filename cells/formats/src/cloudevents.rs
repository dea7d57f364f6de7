//! Converts CloudEvents to their JSON format with a plain `data` member, which is what fields are
//! read from.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::Jiter;
use serde::de::IgnoredAny;
use weir_core::text::write_json;
use weir_core::{RequestDecodeError, Type, Value};

use crate::schema::SourceField;

/// The key under which an event has its `data` in Base64.
pub(crate) const ENCODED_DATA_KEY: &str = "data_base64";

/// Removes the quotes and backslash escapes of an HTTP quoted-string. Any other value is returned
/// unchanged.
pub fn unquote_header_value(value: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', content @ .., b'"'] = value else {
        return value.into();
    };
    let mut unescaped = Vec::with_capacity(content.len());
    let mut bytes = content.iter();
    while let Some(byte) = bytes.next() {
        unescaped.push(*if *byte == b'\\' {
            bytes.next().unwrap_or(byte)
        } else {
            byte
        });
    }
    unescaped.into()
}

fn find_fields<'a>(
    fields: &'a [SourceField],
    key: &'a str,
) -> impl Iterator<Item = &'a SourceField> {
    fields
        .iter()
        .filter(move |field| field.from.as_name() == Some(key))
}

/// Appends the key of a member to an unfinished object.
fn write_key(object: &mut Vec<u8>, key: &str) {
    object.push(if object.is_empty() { b'{' } else { b',' });
    write_json(object, Value::Text(key), Type::String, None);
    object.push(b':');
}

/// Returns the JSON format of an event in binary mode, which has its attributes in `headers`.
///
/// # Errors
///
/// Fails if `data` is not JSON, or an attribute is not UTF-8.
pub fn convert_binary_event(
    headers: &[(&str, &[u8])],
    data: &[u8],
    fields: &[SourceField],
) -> Result<Vec<u8>, RequestDecodeError> {
    let data = if data.trim_ascii().is_empty() {
        b"null"
    } else {
        data
    };
    // Without this validation, `data` could inject attributes.
    serde_json::from_slice::<IgnoredAny>(data).map_err(|error| {
        RequestDecodeError::Malformed(format!("the event's data is not JSON: {error}"))
    })?;
    let mut event = Vec::new();
    write_key(&mut event, "data");
    event.extend_from_slice(data);
    for (name, value) in headers {
        if *name == "content-type"
            && !headers
                .iter()
                .any(|(name, _)| *name == "ce-datacontenttype")
        {
            write_key(&mut event, "datacontenttype");
            write_json(
                &mut event,
                Value::Text(&String::from_utf8_lossy(value)),
                Type::String,
                None,
            );
        }
        let Some(attribute) = name.strip_prefix("ce-") else {
            continue;
        };
        let value = unquote_header_value(value);
        let value = percent_encoding::percent_decode(&value).decode_utf8();
        let value = value.map_err(|_| {
            RequestDecodeError::Malformed(format!("the header `{name}` is not UTF-8"))
        })?;
        write_key(&mut event, attribute);
        // A header has no type, so the declared type decides whether the attribute is a string.
        let is_typed = find_fields(fields, attribute)
            .any(|field| matches!(field.ty, Type::Int | Type::Float | Type::Bool));
        if is_typed
            && matches!(
                serde_json::from_str(&value),
                Ok(serde_json::Value::Number(_) | serde_json::Value::Bool(_))
            )
        {
            event.extend_from_slice(value.as_bytes());
        } else {
            write_json(&mut event, Value::Text(&value), Type::String, None);
        }
    }
    event.push(b'}');
    Ok(event)
}

/// Whether `events` may have a `data_base64` member.
pub fn has_encoded_data(events: &[u8]) -> bool {
    memchr::memmem::find(events, ENCODED_DATA_KEY.as_bytes()).is_some()
}

/// Replaces `data_base64` with `data` in each of `events`, which are JSON Lines. An event whose
/// data does not decode to JSON is unchanged, so that the JSON decoder rejects it if a field reads
/// its data.
pub fn decode_encoded_data(events: Vec<u8>, fields: &[SourceField]) -> Vec<u8> {
    if !has_encoded_data(&events) {
        return events;
    }
    let keeps_encoded_data = find_fields(fields, ENCODED_DATA_KEY).next().is_some();
    let lines = events.split(|&byte| byte == b'\n');
    let lines: Vec<_> = lines
        .map(|line| decode_event(line, keeps_encoded_data).unwrap_or_else(|| line.to_vec()))
        .collect();
    lines.join(&b'\n')
}

fn decode_event(line: &[u8], keeps_encoded_data: bool) -> Option<Vec<u8>> {
    let mut parser = Jiter::new(line);
    let mut event = Vec::new();
    let mut next_key = parser.next_object().ok()?.map(str::to_owned);
    while let Some(key) = next_key {
        let start = parser.current_index();
        parser.next_skip().ok()?;
        let value = line[start..parser.current_index()].trim_ascii();
        let is_copied = match (key.as_str(), value) {
            ("data" | ENCODED_DATA_KEY, b"null") => false,
            (ENCODED_DATA_KEY, _) => {
                let data = BASE64_STANDARD
                    .decode(serde_json::from_slice::<String>(value).ok()?)
                    .ok()?;
                serde_json::from_slice::<IgnoredAny>(&data).ok()?;
                write_key(&mut event, "data");
                event.extend(
                    data.iter()
                        .map(|&byte| if byte == b'\n' { b' ' } else { byte }),
                );
                keeps_encoded_data
            }
            _ => true,
        };
        if is_copied {
            write_key(&mut event, &key);
            event.extend_from_slice(value);
        }
        next_key = parser.next_key().ok()?.map(str::to_owned);
    }
    parser.finish().ok()?;
    (!event.is_empty()).then(|| [&event[..], b"}"].concat())
}
