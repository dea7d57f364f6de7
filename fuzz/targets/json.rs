//! JSON Lines. Compares the fast path with the general parser, which is the only one used for a
//! single line, and the general parser with `serde_json`.
#![no_main]

use std::sync::LazyLock;

use serde_json::Value as Json;
use serde_json::value::RawValue;
use weir_core::{Message, Output, Value, describe_first_rejection};
use weir_fuzz::{HttpSource, collect_rows};

static SOURCE: LazyLock<HttpSource> = LazyLock::new(|| {
    HttpSource::new(
        "a = 'json', c = { type = 'json', from = 'b.c' }, s = 'string', i = 'int', f = 'float', \
         t = 'timestamp'",
    )
});

/// Decodes `text` from line 2 on. Line 1 is a malformed record, so that the start of `text` is not
/// detected as a byte order mark or a compression header.
fn decode_lines(text: &[u8]) -> Output {
    let body = [b"{\n", text].concat();
    SOURCE
        .decode_request("application/x-ndjson", &body)
        .unwrap()
}

fn assert_row_equals_json(values: &[Value<'_>], json: &Json) {
    let [a, c, s, i, ..] = values else {
        unreachable!("the source has six fields")
    };
    let to_json = |value: &Value<'_>| serde_json::from_str(value.as_text()).unwrap_or(Json::Null);
    assert!(json.is_object());
    assert_eq!(to_json(a), json["a"]);
    // If the key `b` occurs twice, `serde_json` keeps the last occurrence.
    assert!(json["b"]["c"].is_null() || json.get("b.c").is_some() || to_json(c) == json["b"]["c"]);
    assert!(json["s"].as_str().is_none_or(|text| text == s.as_text()));
    assert!(json["i"].as_i64().is_none_or(|int| int == i.as_int()));
}

fn check_lines(data: &[u8]) {
    let batch_output = decode_lines(data);
    let batch_rows = collect_rows(&batch_output);
    for (line_number, line) in (2..).zip(data.split(|&byte| byte == b'\n')) {
        let output = decode_lines(line);
        let values = collect_rows(&output).pop().map(|row| row.values);
        let batch_row = batch_rows.iter().find(|row| row.line == line_number);
        assert_eq!(batch_row.map(|row| &row.values), values.as_ref());

        match (values, serde_json::from_slice::<Json>(line)) {
            (Some(values), Ok(json)) => assert_row_equals_json(&values, &json),
            // A value that no field reads may be Python's `NaN` or `Infinity`, or not be UTF-8.
            (Some(_), Err(_)) => {
                let text = String::from_utf8_lossy(line)
                    .replace("NaN", "0")
                    .replace("Infinity", "0");
                serde_json::from_str::<&RawValue>(&text).unwrap();
            }
            // A valid object may be rejected only for a field's value or for a duplicate key.
            (None, Ok(Json::Object(_))) => {
                let Some(Message::Rejected(rejected)) = output.messages.last() else {
                    unreachable!("a line without a record is rejected")
                };
                let message = describe_first_rejection(&rejected.slice(1, 1));
                assert!(
                    message.contains("field `") || message.contains("twice"),
                    "{message}"
                );
            }
            (None, _) => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_lines(data);
    let output = SOURCE.decode_request("application/json", data);
    if let Ok(objects) = serde_json::from_slice::<Vec<serde_json::Map<String, Json>>>(data) {
        assert_eq!(output.unwrap().counts.received, objects.len() as u64);
    }
});
