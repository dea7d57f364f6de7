//! The errors of configuration, parsing and evaluation, and name suggestions for their hints.

use std::fmt;

use arrow_schema::ArrowError;

use crate::quote::quote_text;

/// The category of a [`ConfigError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigErrorKind {
    /// A value or an expression is invalid.
    Invalid,
    /// A name is undefined, and no defined name is similar.
    UnknownName,
    /// A name is undefined, and the hint suggests a similar defined name.
    MisspelledName,
}

/// An error in a spec or in another setting, with a hint on how to correct it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// The category of the error.
    pub kind: ConfigErrorKind,
    /// The description of the error.
    pub message: String,
    /// How to correct the error.
    pub hint: Option<String>,
}

impl ConfigError {
    /// Creates an error of kind [`ConfigErrorKind::Invalid`] without a hint.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            kind: ConfigErrorKind::Invalid,
            message: message.into(),
            hint: None,
        }
    }

    /// Sets or replaces the hint.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    /// Sets the hint to suggest `similar_name` instead of a misspelled name.
    pub fn with_suggestion(self, similar_name: &str) -> Self {
        Self {
            kind: ConfigErrorKind::MisspelledName,
            ..self.with_hint(format!("did you mean `{similar_name}`?"))
        }
    }

    /// Creates the error for a `name` that is not among the `known_names` of a `category`, such as
    /// `field`. The hint suggests the closest known name, or lists all of them.
    pub fn unknown_name<'a>(
        category: &str,
        name: &str,
        known_names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known_names: Vec<&str> = known_names.into_iter().collect();
        let error = Self {
            kind: ConfigErrorKind::UnknownName,
            ..Self::new(format!("unknown {category} `{name}`"))
        };
        match find_closest_name(name, known_names.iter().copied()) {
            Some(similar_name) => error.with_suggestion(similar_name),
            None if known_names.is_empty() => error.with_hint("none is defined here"),
            None => error.with_hint(format!("choose from {}", format_names(known_names))),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_with_hint(formatter, &self.message, self.hint.as_deref())
    }
}

impl std::error::Error for ConfigError {}

impl From<ParseError> for ConfigError {
    fn from(error: ParseError) -> Self {
        Self {
            hint: error.hint.map(str::to_owned),
            ..Self::new(error.message)
        }
    }
}

/// The category of a [`ParseError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    /// The text does not have the syntax of the type.
    Syntax,
    /// The value is outside the range of the type, is not finite, or is not on the calendar.
    OutOfRange,
    /// The number has more decimal places than the type.
    PrecisionLoss,
    /// The text has several interpretations. The hint names the setting that selects one.
    Ambiguous,
}

/// Text that cannot be parsed as a number, a bool or a timestamp.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// The category of the error.
    pub kind: ParseErrorKind,
    /// The description of the error, which starts with the quoted text.
    pub message: String,
    /// How to correct the text, or which setting makes it valid.
    pub hint: Option<&'static str>,
}

impl ParseError {
    /// Creates an error whose message is the quoted `text` followed by `predicate`.
    #[cold]
    pub(crate) fn new(kind: ParseErrorKind, text: &[u8], predicate: impl fmt::Display) -> Self {
        Self {
            kind,
            message: format!("{} {predicate}", quote_text(text)),
            hint: None,
        }
    }

    pub(crate) fn with_hint(self, hint: &'static str) -> Self {
        Self {
            hint: Some(hint),
            ..self
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_with_hint(formatter, &self.message, self.hint)
    }
}

impl std::error::Error for ParseError {}

/// An Arrow kernel failed on a whole batch. Types are checked when an expression is compiled, so
/// this indicates a bug. The failure of a single row is a [`RowError`](crate::RowError) instead.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct EvaluationError(#[from] ArrowError);

fn write_with_hint(
    formatter: &mut fmt::Formatter<'_>,
    message: &str,
    hint: Option<&str>,
) -> fmt::Result {
    match hint {
        Some(hint) => write!(formatter, "{message}; {hint}"),
        None => formatter.write_str(message),
    }
}

/// Returns the one of `known_names` with the smallest edit distance to `name`, ignoring case, if
/// that distance is small enough for `name` to be a misspelling.
pub fn find_closest_name<'a>(
    name: &str,
    known_names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const MAX_NAME_BYTES: usize = 200;
    let name = name.to_lowercase();
    let max_distance = (name.len() + 1) / 3;
    let mut closest_name = None;
    let mut closest_distance = max_distance + 1;
    for candidate in known_names {
        if candidate.len().abs_diff(name.len()) > max_distance || candidate.len() > MAX_NAME_BYTES {
            continue;
        }
        let distance = strsim::osa_distance(&name, &candidate.to_lowercase());
        if distance < closest_distance {
            closest_name = Some(candidate);
            closest_distance = distance;
        }
    }
    closest_name
}

/// Formats `names` for a message: in backquotes, separated by commas, and truncated after 30.
pub fn format_names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MAX_NAMES: usize = 30;
    let mut quoted_names = Vec::new();
    for name in names {
        if quoted_names.len() == MAX_NAMES {
            quoted_names.push("…".to_owned());
            break;
        }
        quoted_names.push(format!("`{}`", name.as_ref()));
    }
    quoted_names.join(", ")
}
