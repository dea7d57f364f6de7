//! Decides whether the text of a rejected record belongs to an erased key.

use serde_json::Value as Json;
use weir_core::{ErasedKey, Type};

/// The characters that may precede or follow a value in CSV or JSON text.
const DELIMITERS: &str = ",;|\t\r\n\"[]{}";

/// Whether a rejected record belongs to the erased key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordMatch {
    SameKey,
    OtherKey,
    /// The record has no field name to go by, and the value is a number that it contains. That may
    /// be the amount of another key's record.
    Ambiguous,
}

pub(crate) struct RecordMatcher<'a> {
    key: &'a ErasedKey,
    field_type: Type,
    /// The value as plain text, inside a JSON string, and inside a quoted CSV cell.
    spellings: [String; 3],
}

impl<'a> RecordMatcher<'a> {
    pub fn new(key: &'a ErasedKey, field_type: Type) -> Self {
        let json = Json::from(&*key.value).to_string();
        let spellings = [
            key.value.clone(),
            json[1..json.len() - 1].to_owned(),
            key.value.replace('"', "\"\""),
        ];
        Self {
            key,
            field_type,
            spellings,
        }
    }

    pub fn match_record(&self, record: &str) -> RecordMatch {
        if let Some(text) = self.read_json_field(record) {
            return if self.is_same_value(text) {
                RecordMatch::SameKey
            } else {
                RecordMatch::OtherKey
            };
        }
        let is_number = self.key.parse_value(Type::Float).is_some();
        let mut spellings = self.spellings.iter();
        match spellings.any(|value| contains_delimited(record, value, is_number)) {
            false => RecordMatch::OtherKey,
            true if is_number => RecordMatch::Ambiguous,
            true => RecordMatch::SameKey,
        }
    }

    /// Returns the text of the field, if `record` is a JSON object that has it.
    fn read_json_field(&self, record: &str) -> Option<String> {
        let json: Json = serde_json::from_str(record).ok()?;
        let field = &self.key.field;
        let find_nested = || {
            field
                .split('.')
                .try_fold(&json, |json, name| json.get(name))
        };
        match json.get(field).or_else(find_nested)? {
            Json::String(text) => Some(text.clone()),
            scalar @ (Json::Number(_) | Json::Bool(_)) => Some(scalar.to_string()),
            _ => None,
        }
    }

    fn is_same_value(&self, value: String) -> bool {
        let candidate = ErasedKey {
            field: String::new(),
            value,
        };
        let expected = self.key.parse_value(self.field_type);
        candidate.value == self.key.value
            || (expected.is_some() && candidate.parse_value(self.field_type) == expected)
    }
}

/// Returns whether `value` is a whole CSV cell or JSON value of `text`.
fn contains_delimited(text: &str, value: &str, is_number: bool) -> bool {
    let is_delimiter = |neighbor: Option<char>| neighbor.is_none_or(|c| DELIMITERS.contains(c));
    text.match_indices(value).any(|(start, _)| {
        let previous = text[..start].trim_end_matches(' ').chars().next_back();
        let rest = text[start + value.len()..].trim_start_matches(' ');
        let is_member_name = rest.starts_with("\":");
        (is_delimiter(previous) || (is_number && previous == Some(':')))
            && is_delimiter(rest.chars().next())
            && !is_member_name
    })
}

#[cfg(test)]
mod tests {
    use super::RecordMatch::{Ambiguous, OtherKey, SameKey};
    use super::*;

    #[test]
    fn records_match_by_field_or_else_by_whole_value() {
        for (value, ty, record, expected) in [
            ("acme", Type::String, r#"{"k":"acme","v":"x"}"#, SameKey),
            ("acme", Type::String, r#"{"k":"\u0061cme"}"#, SameKey),
            (
                "acme",
                Type::String,
                r#"{"k":"b","referrer":"acme"}"#,
                OtherKey,
            ),
            ("acme", Type::String, r#"{"data":{"id":"acme"}}"#, SameKey),
            ("acme", Type::String, r#"{"acme":1}"#, OtherKey),
            ("acme", Type::String, r#"{"k":"acme","v":"#, SameKey),
            ("acme", Type::String, "1, acme ,x", SameKey),
            ("acme", Type::String, "1,acme corp,acme-2,eu:acme", OtherKey),
            ("a\"b", Type::String, r#"1,"a""b",x"#, SameKey),
            ("7", Type::Int, r#"{"k":"07"}"#, SameKey),
            ("7", Type::Int, r#"{"k":9,"v":7}"#, OtherKey),
            ("7", Type::Int, "9,7,x", Ambiguous),
            ("7", Type::Int, "9,77,x", OtherKey),
        ] {
            let key = ErasedKey {
                field: "k".into(),
                value: value.into(),
            };
            let actual = RecordMatcher::new(&key, ty).match_record(record);
            assert_eq!(actual, expected, "{record}");
        }
    }
}
