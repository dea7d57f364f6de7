//! The source-wide keys that affect how values are read.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::text::quote_text;
use weir_core::{BuildContext, ConfigError, ParseErrorKind, Type, Value, number};

use super::error::ValueError;
use super::hint_style::HintStyle;
use super::location::SourceKind;

/// How to handle a CSV row that is labelled as a total.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "variant docs would change the JSON Schema")]
pub enum TotalRows {
    Reject,
    Skip,
    #[default]
    Keep,
}

/// How a source writes nulls and numbers.
#[derive(Clone, Default)]
pub struct Notation {
    /// The strings that represent null.
    pub nulls: Vec<Vec<u8>>,
    /// The decimal mark, if the spec sets one.
    pub decimal: Option<u8>,
    /// The thousands separator.
    pub thousands: Option<String>,
    /// Whether NuPIC conventions apply: `07/02/10` is 2 July 2010, and a number may be `None`.
    pub is_nupic: bool,
    /// Whether an apostrophe before a spreadsheet formula is an escape, and is removed.
    pub unescapes_formulas: bool,
    /// Whether a number with a leading zero is rejected.
    pub rejects_leading_zeros: bool,
    /// How to handle a CSV row that is labelled as a total.
    pub total_rows: TotalRows,
    /// The kind of source, which determines the metadata that fields can read.
    pub source_kind: SourceKind,
    /// Whether numbers and bools may be JSON strings.
    pub allows_quoted_values: bool,
    /// The encoding of the text in binary Parquet and Arrow columns, if it is not UTF-8.
    pub binary_encoding: Option<&'static encoding_rs::Encoding>,
    /// How the hints in errors refer to these keys.
    pub hint_style: HintStyle,
}

/// Whether the number in `text` has a redundant leading zero, as a code such as `007` does.
pub fn has_leading_zero(text: &[u8]) -> bool {
    matches!(
        text,
        [b'0', b'0'..=b'9', ..] | [b'-' | b'+', b'0', b'0'..=b'9', ..]
    )
}

impl Notation {
    /// Validates the keys `nulls`, `decimal` and `thousands`, and reports errors to `context`.
    pub fn build(
        nulls: &[String],
        decimal: Option<char>,
        thousands: Option<char>,
        context: &mut BuildContext<'_>,
    ) -> Self {
        if let Some(mark) = decimal
            && !".,".contains(mark)
        {
            let error = ConfigError::new(format!("`{mark}` is not a decimal mark"));
            context.report_error(&["decimal"], error.with_hint("use \".\" or \",\""));
        }
        let thousands = thousands.map(|mark| if mark.is_whitespace() { ' ' } else { mark });
        if let Some(mark) = thousands
            && (!".,' _’".contains(mark) || Some(mark) == decimal)
        {
            let error = ConfigError::new(format!("`{mark}` cannot be the thousands separator"))
                .with_hint("use \",\", \".\", \"'\" or \" \", but not the decimal mark");
            context.report_error(&["thousands"], error);
        }
        Self {
            nulls: nulls.iter().map(|null| null.clone().into_bytes()).collect(),
            decimal: decimal.map(|mark| mark as u8),
            thousands: thousands.map(String::from),
            ..Self::default()
        }
    }

    /// Returns the decimal mark. If the thousands separator is a point, the default is a comma.
    pub(crate) fn decimal_mark(&self) -> u8 {
        match self.decimal {
            Some(mark) => mark,
            None if self.thousands.as_deref() == Some(".") => b',',
            None => b'.',
        }
    }

    /// Rewrites the number in `text` with a decimal point and no thousands separators. Returns
    /// `None` if a separator is misplaced.
    pub fn normalize_number<'a>(&self, text: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let mark = self.decimal_mark();
        if mark == b'.' && self.thousands.is_none() {
            return Some(text.into());
        }
        let mark_index = text.iter().position(|&byte| byte == mark);
        let integer = &text[..mark_index.unwrap_or(text.len())];
        let mut normalized = self.remove_separators(integer)?.into_bytes();
        if let Some(index) = mark_index {
            normalized.push(b'.');
            normalized.extend_from_slice(&text[index + 1..]);
        }
        Some(normalized.into())
    }

    pub(super) fn parse_number(&self, text: &[u8], ty: Type) -> Result<Value<'static>, ValueError> {
        let create_notation_error = || ValueError::WrongNotation {
            text: quote_text(text),
            hint_style: self.hint_style,
        };
        let normalized = self
            .normalize_number(text)
            .ok_or_else(create_notation_error)?;
        // `12.000` is a valid int, but may mean twelve thousand.
        if self.decimal.is_none()
            && self.thousands.is_none()
            && ty == Type::Int
            && let Some(integer) = text.strip_suffix(b".000")
            && integer.len() <= 4
            && integer != b"0"
        {
            let text = quote_text(text);
            return Err(ValueError::AmbiguousThousands {
                text,
                hint_style: self.hint_style,
            });
        }
        match number::parse(&normalized, ty) {
            Ok(value) => Ok(value),
            Err(error) if error.kind == ParseErrorKind::Syntax && has_other_notation(text) => {
                Err(create_notation_error())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Removes the thousands separators from an integer part. Returns `None` if one is misplaced.
    fn remove_separators(&self, integer: &[u8]) -> Option<String> {
        // Spreadsheets separate thousands with non-breaking spaces.
        let integer = std::str::from_utf8(integer).ok()?;
        let integer = integer.replace(['\u{a0}', '\u{202f}'], " ");
        let groups: Vec<&str> = match &self.thousands {
            Some(separator) => integer.split(separator).collect(),
            None => vec![&integer],
        };
        if let [first, middle @ .., last] = &groups[..] {
            let first = first.trim_start_matches(['-', '+']);
            let is_valid = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                // In Indian notation, the groups before the last have two digits.
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3;
            if !is_valid {
                return None;
            }
        }
        Some(groups.concat()).filter(|digits| !digits.contains('.'))
    }
}

/// Whether `text` has separators, and would be a number without them.
fn has_other_notation(text: &[u8]) -> bool {
    let is_separator = |byte: &u8| b",' ".contains(byte) || !byte.is_ascii();
    let mut digits = text.to_vec();
    digits.retain(|byte| !is_separator(byte) && *byte != b'.');
    (text.iter().any(is_separator) || bytecount::count(text, b'.') > 1)
        && number::parse(&digits, Type::Float).is_ok()
}
