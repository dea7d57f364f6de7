//! A validated field, and the complete rules for converting one value. The decoders' fast paths
//! handle common spellings, and fall back to these rules.

use serde::de::IgnoredAny;
use weir_core::text::{compact_json, quote_text};
use weir_core::time::TimeFormat;
use weir_core::{BuildContext, ConfigError, ParseError, Scalar, Type, Value, number};

use super::canonical::is_canonical;
use super::error::{FieldError, ValueError};
use super::field_spec::FieldOptions;
use super::location::{FieldLocation, SourceKind};
use super::notation::{Notation, has_leading_zero};

/// A declared field of a source.
#[derive(Clone)]
pub struct SourceField {
    /// The name of the field in the source's output.
    pub name: String,
    /// The type to which values are converted.
    pub ty: Type,
    /// Where the value is found in the input.
    pub from: FieldLocation,
    /// How timestamps are written.
    pub time_format: TimeFormat,
    /// Whether a null rejects the record.
    pub is_required: bool,
    /// Whether the input may lack the field altogether.
    pub is_optional: bool,
    /// The value that replaces a null.
    pub default: Scalar,
    /// Whether a value must pass [`is_canonical`].
    pub canonical: bool,
    /// Whether a binary column is read as hexadecimal digits.
    pub hex: bool,
}

/// One value of a record, with its quotes and escapes removed.
#[derive(Clone, Copy)]
pub enum Token<'a> {
    /// A null or absent value.
    Null,
    /// Untyped text, such as a CSV cell, which may represent any type.
    Untyped(&'a [u8]),
    /// The contents of a JSON string.
    JsonString(&'a [u8]),
    /// The source text of any other JSON value.
    Json(&'a [u8]),
}

impl<'a> Token<'a> {
    #[inline]
    fn as_bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Null => None,
            Self::Untyped(text) | Self::JsonString(text) | Self::Json(text) => Some(text),
        }
    }
}

impl SourceField {
    pub(super) fn build(
        name: &str,
        options: &FieldOptions,
        source_kind: SourceKind,
        context: &mut BuildContext<'_>,
    ) -> Self {
        let ty = context
            .ok_or_report(&["fields", name, "type"], options.ty.parse())
            .unwrap_or(Type::Null);
        let mut field = Self {
            name: name.to_owned(),
            ty,
            from: FieldLocation::Named(name.to_owned()),
            time_format: build_time_format(name, ty, options, context),
            is_required: options.required == Some(true),
            is_optional: options.required == Some(false) || options.default.is_some(),
            default: Scalar::Null,
            canonical: options.canonical == Some(true),
            hex: options.hex == Some(true),
        };
        if let Some(from) = &options.from {
            // A file that replaces another source has that source's metadata in ordinary columns.
            let location = if context.is_input_override {
                Ok(FieldLocation::parse_for_override(from, name))
            } else {
                FieldLocation::parse(from, ty, source_kind)
            };
            if let Some(location) = context.ok_or_report(&["fields", name, "from"], location) {
                field.from = location;
            }
        }
        if let Some(default) = &options.default
            && ty != Type::Null
        {
            field.default = context
                .ok_or_report(&["fields", name, "default"], field.parse_default(default))
                .unwrap_or_default();
        }
        field
    }

    /// Parses the key `default`. A timestamp may be in the field's pattern or in a standard format.
    fn parse_default(&self, default: &serde_json::Value) -> Result<Scalar, ConfigError> {
        // A TOML date is deserialized as a table with one entry.
        let date = match default.as_object() {
            Some(table) if self.ty == Type::Timestamp => table.values().next(),
            _ => None,
        };
        let text = match date.unwrap_or(default).as_str() {
            Some(text) => text.to_owned(),
            None => default.to_string(),
        };
        let parse_as = |field: &Self| {
            let token = Token::Untyped(text.as_bytes());
            field
                .convert_token(token, &Notation::default(), &mut String::new())
                .map(Scalar::from)
        };
        let mut without_pattern = self.clone();
        without_pattern.time_format.pattern = None;
        parse_as(self)
            .or_else(|_| parse_as(&without_pattern))
            .map_err(|error| {
                ConfigError::new(error.to_string()).with_hint(format!("give a {}", self.ty))
            })
    }

    /// Converts `token` to the field's type, and applies `canonical`, `default` and `required`.
    /// `scratch` must be empty, and holds the result if it is JSON.
    pub(crate) fn parse_token<'a>(
        &'a self,
        token: Token<'a>,
        notation: &Notation,
        scratch: &'a mut String,
    ) -> Result<Value<'a>, FieldError> {
        let text = token.as_bytes().unwrap_or_default();
        let mut value = match self.convert_token(token, notation, scratch) {
            Ok(value) => value,
            Err(cause)
                if cause.has_hint()
                    || !notation.hint_style.can_set_nulls()
                    || text.iter().any(u8::is_ascii_digit) =>
            {
                return Err(self.wrap_error(cause));
            }
            Err(cause) => {
                let field = self.name.clone();
                return Err(FieldError::PossibleNull {
                    field,
                    cause,
                    hint_style: notation.hint_style,
                });
            }
        };
        if value.is_null() {
            value = self.default.as_value();
        } else if self.canonical && !is_canonical(text, self.ty) {
            return Err(self.wrap_error(ValueError::NotCanonical {
                text: quote_text(text),
                value: value.to_string(),
                ty: self.ty,
            }));
        }
        if self.is_required && value.is_null() {
            let field = self.name.clone();
            return Err(FieldError::Missing { field });
        }
        Ok(value)
    }

    /// Adds the field's name to `cause`.
    pub(crate) fn wrap_error(&self, cause: ValueError) -> FieldError {
        let field = self.name.clone();
        FieldError::Invalid { field, cause }
    }

    fn convert_token<'a>(
        &self,
        token: Token<'a>,
        notation: &Notation,
        scratch: &'a mut String,
    ) -> Result<Value<'a>, ValueError> {
        let ty = self.ty;
        let Some(mut text) = token.as_bytes() else {
            return Ok(Value::Null);
        };
        if !matches!(ty, Type::String | Type::Json) {
            text = text.trim_ascii();
        }
        if (text.is_empty() && ty != Type::String) || notation.nulls.iter().any(|null| null == text)
        {
            return Ok(Value::Null);
        }
        match (ty, token) {
            (Type::Json, _) => convert_json(text, notation, scratch),
            (_, Token::Json([b'{' | b'[', ..])) => Err(ValueError::NotScalar {
                text: quote_text(text),
            }),
            (Type::String, _) => validate_utf8(text, notation).map(Value::Text),
            (Type::Int | Type::Float | Type::Bool, Token::JsonString(_))
                if !notation.allows_quoted_values =>
            {
                let text = quote_text(text);
                Err(ValueError::QuotedValue { text, ty })
            }
            (Type::Int | Type::Float, _)
                if notation.is_nupic && matches!(text, b"None" | b"NULL") =>
            {
                Ok(Value::Null)
            }
            _ if ty.is_number() && notation.rejects_leading_zeros && has_leading_zero(text) => {
                let text = quote_text(text);
                Err(ValueError::LeadingZero { text, ty })
            }
            (Type::Bool, _) => Ok(Value::Bool(number::parse_bool(text)?)),
            (Type::Timestamp, Token::Untyped(_))
                if self.time_format.unit.is_some()
                    && let Some(number) = notation.normalize_number(text)
                    && let Ok(instant) = self.time_format.parse(&number) =>
            {
                Ok(Value::Time(instant))
            }
            (Type::Timestamp, _) => Ok(Value::Time(self.parse_timestamp(text, notation)?)),
            (_, Token::Json(_)) => Ok(number::parse(text, ty)?),
            _ => notation.parse_number(text, ty),
        }
    }

    fn parse_timestamp(&self, text: &[u8], notation: &Notation) -> Result<i64, ParseError> {
        // A NuPIC date with slashes has the month first, and a year of two or four digits.
        if notation.is_nupic
            && self.time_format.pattern.is_none()
            && text.contains(&b'/')
            && let Some(year) = text.split(|byte| b"/ ".contains(byte)).nth(2)
        {
            let pattern = match year.len() {
                2 => "%m/%d/%y %H:%M",
                _ => "%m/%d/%Y %H:%M",
            };
            let mut format = self.time_format.clone();
            format.pattern = Some(pattern.to_owned());
            return format.parse(text);
        }
        self.time_format.parse(text)
    }
}

/// Validates the keys `unit`, `format`, `timezone` and `repeated_hour` of the field `name`.
fn build_time_format(
    name: &str,
    ty: Type,
    options: &FieldOptions,
    context: &mut BuildContext<'_>,
) -> TimeFormat {
    let zone = options
        .timezone
        .as_ref()
        .and_then(|zone| context.ok_or_report(&["fields", name, "timezone"], zone.parse()));
    if let Some(pattern) = &options.format {
        let result = TimeFormat::check_pattern(pattern);
        context.ok_or_report(&["fields", name, "format"], result);
    }
    let has_time_keys = options.unit.is_some()
        || options.format.is_some()
        || options.timezone.is_some()
        || options.repeated_hour.is_some();
    if has_time_keys && !matches!(ty, Type::Timestamp | Type::Null) {
        let message = format!("`{name}` is {ty}, but has a key that only timestamps take");
        let error = ConfigError::new(message)
            .with_hint("remove `unit`, `format`, `timezone` and `repeated_hour`");
        context.report_error(&["fields", name, "type"], error);
    }
    TimeFormat {
        unit: options.unit,
        pattern: options.format.clone(),
        zone,
        repeated_hour: options.repeated_hour,
    }
}

#[inline]
fn validate_utf8<'a>(text: &'a [u8], notation: &Notation) -> Result<&'a str, ValueError> {
    std::str::from_utf8(text).map_err(|_| ValueError::InvalidUtf8 {
        text: quote_text(text),
        hint_style: notation.hint_style,
    })
}

/// Validates `text` as JSON, and writes it to `compacted` without whitespace.
fn convert_json<'a>(
    text: &[u8],
    notation: &Notation,
    compacted: &'a mut String,
) -> Result<Value<'a>, ValueError> {
    let json = validate_utf8(text, notation)?;
    if let Err(cause) = serde_json::from_str::<IgnoredAny>(json) {
        let text = quote_text(text);
        return Err(ValueError::InvalidJson { text, cause });
    }
    compact_json(json, compacted);
    if compacted == "null" {
        return Ok(Value::Null);
    }
    Ok(Value::Text(compacted))
}
