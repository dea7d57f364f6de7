//! Lua values that are independent of an interpreter.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use weir_core::state::Bytes;

/// The key-value pairs of a map, table or record.
pub type Entries = Vec<(OwnedValue, OwnedValue)>;

/// A copy of a Lua value: in a checkpoint, in transit between workers, or as a result.
///
/// The order of the variants and their fields is part of the store format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OwnedValue {
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Bytes),
    /// `type_code` is the value of `bytes.get_type`.
    Bytes {
        contents: Bytes,
        type_code: i64,
    },
    GeoJson(Bytes),
    List(Vec<OwnedValue>),
    /// Sorted by key.
    Map(Entries),
    /// A plain Lua table, sorted by key.
    Table(Entries),
    /// `bins` are the non-null fields by name, and `id` distinguishes the record from others.
    Record {
        bins: Entries,
        id: i64,
    },
    /// The same object as an earlier `Bytes`, `GeoJson`, `List`, `Map` or `Table`. Those objects
    /// are numbered from 0 in preorder.
    BackReference(usize),
    /// The text of a decimal, with all digits of its scale.
    Decimal(String),
    /// The error message of a value that could not be computed or saved. Converting it to a Lua
    /// value fails with that message.
    Failed(String),
}

impl OwnedValue {
    fn from_text(text: &str) -> Self {
        Self::Text(text.as_bytes().to_vec().into())
    }

    /// Converts `json`. An array becomes a `List`, and an object a `Map` of its non-null members.
    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => match number.as_i64() {
                Some(integer) => Self::Int(integer),
                None => Self::Float(number.as_f64().unwrap_or_default()),
            },
            Json::String(text) => Self::from_text(text),
            Json::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            Json::Object(members) => {
                let mut entries = Vec::new();
                for (key, value) in members {
                    if !value.is_null() {
                        entries.push((Self::from_text(key), Self::from_json(value)));
                    }
                }
                Self::Map(entries)
            }
        }
    }

    /// Whether the value is the string `text`.
    pub fn equals_text(&self, text: &str) -> bool {
        matches!(self, Self::Text(bytes) if **bytes == *text.as_bytes())
    }
}
