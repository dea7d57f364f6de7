//! Parses the `record` and the `origin` of a rejected row.

use std::collections::HashMap;

use serde_json::value::RawValue;
use weir_core::time::TimeFormat;
use weir_core::{Fields, Scalar, Type, Value, number};

use crate::stored::parse_origin_unit;

/// The members of a `record`, as `JsonRowWriter` wrote them.
pub(super) struct JsonRecord<'a>(HashMap<String, &'a RawValue>);

impl<'a> JsonRecord<'a> {
    /// Returns `None` unless `text` is a JSON object.
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    /// Returns whether the record has `fields` and no others.
    pub fn has_exactly(&self, fields: &Fields) -> bool {
        self.0.len() == fields.len() && fields.names().all(|name| self.0.contains_key(name))
    }

    /// Returns the value of each of `fields`, or `None` if one is missing or has another type.
    pub fn read_values(&self, fields: &Fields) -> Option<Vec<Scalar>> {
        fields
            .iter()
            .map(|field| parse_value(self.0.get(&field.name)?.get(), field.ty))
            .collect()
    }
}

/// The inverse of `write_json`. It neither rounds nor guesses.
fn parse_value(json: &str, ty: Type) -> Option<Scalar> {
    let parse_string = || serde_json::from_str::<String>(json).ok();
    match ty {
        _ if json == "null" => Some(Scalar::Null),
        Type::Null => None,
        Type::Json => Some(Scalar::Text(json.into())),
        Type::String => Some(Scalar::Text(parse_string()?.into())),
        Type::Bool => json.parse().ok().map(Scalar::Bool),
        Type::Timestamp => {
            let text = parse_string()?;
            let time = TimeFormat::default().parse(text.as_bytes()).ok()?;
            // Any other spelling is a string from before a reload, whose time zone is unknown.
            (Value::Time(time).to_string() == text).then_some(Scalar::Time(time))
        }
        Type::Int | Type::Wide | Type::Float | Type::Decimal { .. } => {
            number::parse(json.as_bytes(), ty).ok().map(Scalar::from)
        }
    }
}

/// The parts of an `origin`, as `Origin::describe_location` wrote them.
pub(super) struct Location<'a> {
    pub name: &'a str,
    /// `None` for the results of a cell.
    pub unit: Option<&'static str>,
    pub line: u64,
}

impl<'a> Location<'a> {
    pub fn parse(origin: &'a str) -> Self {
        let parse_numbered = || {
            let (name, position) = origin.rsplit_once(", ")?;
            let (unit, line) = position.split_once(' ')?;
            Some(Self {
                name,
                unit: Some(parse_origin_unit(unit)),
                line: line.parse().ok()?,
            })
        };
        parse_numbered().unwrap_or(Self {
            name: origin,
            unit: None,
            line: 0,
        })
    }
}
