//! Where the value of a field is found: the key `from`, and the matching of column names.

use weir_core::json_path::{self, JsonPathError};
use weir_core::{ConfigError, Type, format_names};

const MAX_PATH_DEPTH: usize = 64;

/// The transport from which a source gets its records.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SourceKind {
    /// Files or standard input.
    #[default]
    File,
    /// HTTP requests.
    Request,
    /// A Kafka topic.
    Kafka,
    /// An MQTT subscription.
    Mqtt,
}

impl SourceKind {
    /// Returns the metadata that this kind of source provides, as it is written in `from`.
    fn list_metadata(self) -> &'static [&'static str] {
        match self {
            Self::File => &["@file"],
            Self::Request => &["@header.NAME"],
            Self::Kafka => &[
                "@topic",
                "@key",
                "@partition",
                "@offset",
                "@timestamp",
                "@header.NAME",
                "@payload",
            ],
            Self::Mqtt => &["@topic", "@topic.N", "@header.NAME", "@payload"],
        }
    }
}

/// Where the value of a field is found. All variants except `Named` are metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FieldLocation {
    /// A column, a key or a path in the record.
    Named(String),
    /// The name of the file.
    File,
    /// A header of the request or message. The name is in lower case.
    Header(String),
    /// The topic, or its level with this zero-based index.
    Topic(Option<usize>),
    /// The key of the message.
    Key,
    /// The partition of the message.
    Partition,
    /// The offset of the message.
    Offset,
    /// The timestamp of the message.
    Timestamp,
    /// The whole body of the message.
    Payload,
}

impl FieldLocation {
    /// Parses the key `from` of a field of type `ty`.
    pub(super) fn parse(from: &str, ty: Type, kind: SourceKind) -> Result<Self, ConfigError> {
        let location = match Self::parse_metadata(from) {
            // JSON logs often have a key with this name.
            Some(Self::Timestamp) if kind != SourceKind::Kafka => {
                return Ok(Self::parse_name(from));
            }
            Some(location) => location,
            None => return Ok(Self::parse_name(from)),
        };
        let pattern = match location {
            Self::Header(_) => "@header.NAME",
            Self::Topic(Some(_)) => "@topic.N",
            _ => from,
        };
        let available = kind.list_metadata();
        if !available.contains(&pattern) {
            let error = ConfigError::new(format!("this type of source has no `{from}`"));
            return Err(error.with_hint(format!("it has {}", format_names(available))));
        }
        let expected_type = match location {
            Self::File => Type::String,
            Self::Partition | Self::Offset => Type::Int,
            Self::Timestamp => Type::Timestamp,
            _ => ty,
        };
        if ty != expected_type && ty != Type::Null {
            let error = ConfigError::new(format!("`{from}` is not {ty}"));
            return Err(error.with_hint(format!("declare it as `{expected_type}`")));
        }
        if kind == SourceKind::Request && location == Self::Header("authorization".into()) {
            let error = ConfigError::new("the header `Authorization` is the token");
            return Err(error.with_hint("name another header"));
        }
        Ok(location)
    }

    /// Parses `from` for a file that replaces another source. Metadata is read from the column that
    /// is called `field_name`.
    pub(super) fn parse_for_override(from: &str, field_name: &str) -> Self {
        match Self::parse_metadata(from) {
            Some(_) => Self::Named(field_name.to_owned()),
            None => Self::parse_name(from),
        }
    }

    /// Returns `None` for any other name that starts with `@`, since a column may have such a name.
    fn parse_metadata(from: &str) -> Option<Self> {
        Some(match from.split_once('.').unwrap_or((from, "")) {
            ("@file", "") => Self::File,
            ("@header", name) if !name.is_empty() => Self::Header(name.to_lowercase()),
            ("@topic", "") => Self::Topic(None),
            ("@topic", level) => Self::Topic(Some(level.parse().ok()?)),
            ("@key", "") => Self::Key,
            ("@payload", "") => Self::Payload,
            ("@partition", "") => Self::Partition,
            ("@offset", "") => Self::Offset,
            ("@timestamp", "") => Self::Timestamp,
            _ => return None,
        })
    }

    fn parse_name(from: &str) -> Self {
        if from.starts_with('"')
            && let Ok([key]) = json_path::parse(from).as_deref()
        {
            return Self::Named(key.clone());
        }
        Self::Named(from.to_owned())
    }

    /// Returns the name or path, if the value is in the record itself.
    pub fn as_name(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            _ => None,
        }
    }

    /// Whether the value is in the record itself, and not in metadata.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }

    /// Fails if `from` has path syntax that selects several values or computes one. Such a path
    /// would never match.
    pub(super) fn check_path(from: &str) -> Result<(), ConfigError> {
        // A label with a unit, such as `Price [EUR, net]`, is the name of a key.
        let is_label = from.contains(" [") && !from.starts_with('$');
        match json_path::parse(from) {
            Err(error @ JsonPathError::Unsupported(_)) if !is_label => {
                Err(error.to_config_error(from))
            }
            _ => Ok(()),
        }
    }

    /// Splits `name` into the steps of a path through nested values.
    pub(crate) fn split_path(name: &str) -> Vec<String> {
        if let Ok(steps) = json_path::parse(name)
            && (1..=MAX_PATH_DEPTH).contains(&steps.len())
        {
            return steps;
        }
        name.trim_start_matches("$.")
            .replace('[', ".")
            .replace(']', "")
            .splitn(MAX_PATH_DEPTH, '.')
            .map(str::to_owned)
            .collect()
    }
}

/// Returns the index of `name` in `names`. Without an exact match, it is that of the only name
/// that differs in letter case or surrounding whitespace.
pub fn find_column_index<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    if let Some(index) = names.clone().position(|other| other == name) {
        return Some(index);
    }
    let lowercase_name = name.to_lowercase();
    let mut matches = names
        .enumerate()
        .filter(|(_, other)| other.trim().to_lowercase() == lowercase_name);
    let (index, _) = matches.next()?;
    matches.next().is_none().then_some(index)
}

/// Whether two names are equal, ignoring letter case and the separators `_`, `-`, `.` and space.
pub fn is_similar_name(first: &str, second: &str) -> bool {
    fn normalize(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|character| !matches!(character, '_' | '-' | '.' | ' '))
            .flat_map(char::to_lowercase)
    }
    // Most pairs differ in their first letter.
    if let (Some(left), Some(right)) = (first.as_bytes().first(), second.as_bytes().first())
        && left.is_ascii_alphanumeric()
        && right.is_ascii_alphanumeric()
        && !left.eq_ignore_ascii_case(right)
    {
        return false;
    }
    normalize(first).eq(normalize(second)) && normalize(first).next().is_some()
}
