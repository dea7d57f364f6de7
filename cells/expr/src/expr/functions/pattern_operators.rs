//! The pattern operators: `like`, `similar to`, `~`, and `substring(… from pattern)`.

use super::bind::{BindResult, bind_rows};
use super::patterns::{RegexOptions, bind_capture, bind_match, compile_regex};
use crate::error::ConfigError;
use crate::expr::arguments::TextArg;
use crate::expr::kernel::KernelError;
use crate::expr::operator::CaseSensitivity;
use crate::expr::tree::{Expr, Node};
use crate::field::Type;
use crate::value::Value;

const DEFAULT_ESCAPE: char = '\\';

/// As in PostgreSQL, `.` matches a newline.
const DEFAULT_OPTIONS: RegexOptions = RegexOptions {
    case: CaseSensitivity::Sensitive,
    dot_matches_newline: true,
};

/// Fails unless `operand` of `operator` is a string.
fn require_string(operand: Expr, operator: &str) -> BindResult {
    match operand.ty() {
        Type::Null | Type::String => operand.cast(Type::String),
        ty => Err(
            ConfigError::new(format!("`{operator}` needs string, not {ty}")).with_hint(
                "convert the value, as in `cast(x as string)`, or declare the field with that type",
            ),
        ),
    }
}

/// Returns the escape character that the `escape` clause specifies. An empty string specifies none.
fn parse_escape(escape: Option<&Expr>) -> Result<Option<char>, ConfigError> {
    match escape.map(Expr::as_constant) {
        None => Ok(Some(DEFAULT_ESCAPE)),
        Some(Some(Value::Text(text))) if text.chars().count() <= 1 => Ok(text.chars().next()),
        Some(_) => Err(
            ConfigError::new("`escape` needs a constant of at most one character")
                .with_hint("as in `x like '50!%' escape '!'`"),
        ),
    }
}

/// Builds `text like pattern escape escape`.
pub(in crate::expr) fn build_like(
    text: Expr,
    pattern: Expr,
    escape: Option<&Expr>,
    case: CaseSensitivity,
) -> BindResult {
    let text = require_string(text, "like")?;
    let mut pattern = require_string(pattern, "like")?;
    if escape.is_some() {
        pattern = replace_escape(pattern, parse_escape(escape)?)?;
    }
    Expr::new(
        Node::Like {
            text,
            pattern,
            case,
        },
        Type::Bool,
    )
}

/// Builds the `like` pattern that has the default escape character instead of `escape`.
fn replace_escape(pattern: Expr, escape: Option<char>) -> BindResult {
    bind_rows::<TextArg>(Type::String, vec![pattern], move |row, scratch| {
        let mut characters = row[0].as_text().chars();
        while let Some(mut character) = characters.next() {
            let is_escaped = Some(character) == escape;
            if is_escaped {
                character = characters.next().ok_or_else(|| {
                    KernelError::new("the pattern ends with its escape character")
                })?;
            }
            if character == DEFAULT_ESCAPE || (is_escaped && matches!(character, '%' | '_')) {
                scratch.push(DEFAULT_ESCAPE);
            }
            scratch.push(character);
        }
        Ok(Value::Text(scratch))
    })
}

/// Builds `text ~ pattern`, which is true if the regular expression matches anywhere.
pub(in crate::expr) fn build_regex_match(
    text: Expr,
    pattern: Expr,
    case: CaseSensitivity,
) -> BindResult {
    let options = RegexOptions {
        case,
        ..DEFAULT_OPTIONS
    };
    bind_match(
        require_string(text, "~")?,
        require_string(pattern, "~")?,
        move |pattern| compile_regex(pattern, options),
    )
}

/// Builds `text similar to pattern escape escape`.
pub(in crate::expr) fn build_similar_to(
    text: Expr,
    pattern: Expr,
    escape: Option<&Expr>,
) -> BindResult {
    let escape = parse_escape(escape)?;
    let text = require_string(text, "similar to")?;
    bind_match(
        text,
        require_string(pattern, "similar to")?,
        move |pattern| compile_regex(&translate_similar_pattern(pattern, escape), DEFAULT_OPTIONS),
    )
}

/// Converts a `similar to` pattern to a regular expression.
fn translate_similar_pattern(pattern: &str, escape: Option<char>) -> String {
    let mut regex = String::from("^(?:");
    let mut is_in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                // `\<` and `\>` would be word boundaries.
                if let Some(escaped) = characters.next() {
                    regex.extend(
                        (escaped.is_ascii() && !matches!(escaped, '<' | '>')).then_some('\\'),
                    );
                    regex.push(escaped);
                }
            }
            '[' | ']' => {
                is_in_class = character == '[';
                regex.push(character);
            }
            '%' if !is_in_class => regex.push_str(".*"),
            '_' if !is_in_class => regex.push('.'),
            '.' | '^' | '$' if !is_in_class => regex.extend(['\\', character]),
            '\\' => regex.push_str("\\\\"),
            _ => regex.push(character),
        }
    }
    regex + ")$"
}

/// Builds `substring(text from pattern)`: the first capture group, or else the whole match.
pub(in crate::expr) fn build_regex_substring(text: Expr, pattern: &str) -> BindResult {
    let pattern = compile_regex(pattern, DEFAULT_OPTIONS)?;
    let group = usize::from(pattern.captures_len() > 1);
    bind_capture(require_string(text, "substring")?, pattern, group)
}
