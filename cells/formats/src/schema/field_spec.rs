//! One entry of the key `fields`, as it is written in a spec.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use weir_core::Type;
use weir_core::time::{EpochUnit, RepeatedHour};

/// A type such as `"int"`, or a table of options.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum FieldSpec {
    /// `bool`, `int`, `float`, `decimal(p,s)`, `string`, `timestamp` or `json`.
    TypeName(String),
    /// The type and further options.
    Options(Box<FieldOptions>),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldOptions {
    /// `bool`, `int`, `float`, `decimal(p,s)`, `string`, `timestamp` or `json`.
    #[serde(rename = "type")]
    pub(super) ty: String,
    /// The column or JSON key, if its name differs from the field's: a path such as `data.time`.
    /// Metadata starts with `@`: a file has `@file`, a request `@header.NAME`, and each broker
    /// source lists its own.
    pub(super) from: Option<String>,
    /// The unit of a numeric timestamp: a unit of time since 1970, or spreadsheet days.
    pub(super) unit: Option<EpochUnit>,
    /// The pattern of timestamps, as in `%d.%m.%Y %H:%M`. By default, all common unambiguous
    /// formats are accepted.
    pub(super) format: Option<String>,
    /// The zone of timestamps that have no offset. The default is UTC.
    pub(super) timezone: Option<String>,
    /// Which instant to use for a local time that occurs twice. By default, the record is rejected.
    pub(super) repeated_hour: Option<RepeatedHour>,
    /// With true, a null is rejected. With false, the input may lack the field altogether.
    pub(super) required: Option<bool>,
    /// Replaces a null. The input may then lack the field altogether.
    pub(super) default: Option<serde_json::Value>,
    /// With true, a value is rejected if its type would merge it with another spelling, as `+1`,
    /// `01` and `1.0` merge with `1`.
    pub(super) canonical: Option<bool>,
    /// With true, a binary Parquet or Arrow column is read as hexadecimal digits.
    pub(super) hex: Option<bool>,
}

impl FieldSpec {
    /// Returns a field of type `ty` with the key `canonical`.
    pub fn with_canonical(ty: Type, canonical: bool) -> Self {
        Self::Options(Box::new(FieldOptions {
            ty: ty.to_string(),
            canonical: Some(canonical),
            ..FieldOptions::default()
        }))
    }

    pub(super) fn to_options(&self) -> FieldOptions {
        match self {
            Self::TypeName(ty) => FieldOptions {
                ty: ty.clone(),
                ..FieldOptions::default()
            },
            Self::Options(options) => (**options).clone(),
        }
    }
}

/// Implemented by hand, because the errors of `#[serde(untagged)]` name neither key nor position.
impl<'de> Deserialize<'de> for FieldSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FieldSpecVisitor)
    }
}

struct FieldSpecVisitor;

impl<'de> Visitor<'de> for FieldSpecVisitor {
    type Value = FieldSpec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a type such as \"int\", or a table such as { type = \"int\", from = \"a.b\" }")
    }

    fn visit_str<E>(self, ty: &str) -> Result<FieldSpec, E> {
        Ok(FieldSpec::TypeName(ty.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<FieldSpec, A::Error> {
        let deserializer = de::value::MapAccessDeserializer::new(table);
        Deserialize::deserialize(deserializer).map(FieldSpec::Options)
    }
}
