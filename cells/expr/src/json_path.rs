//! Paths to one value inside a JSON document, such as `items.0.price` or `$.items[0]["unit price"]`.

use crate::error::ConfigError;
use crate::quote::quote_text;

/// Why a text is not a path to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonPathError {
    /// The path uses the named feature of JSONPath, JMESPath, jq or a SQL dialect.
    #[error("has {0}, which is not supported")]
    Unsupported(&'static str),
    /// The text is not a path in any of those languages, though it may be the name of a key.
    #[error("has {0}")]
    Malformed(&'static str),
}

impl JsonPathError {
    /// Converts the error to a [`ConfigError`] that quotes `path`.
    pub fn to_config_error(self, path: &str) -> ConfigError {
        ConfigError::new(format!("the path {} {self}", quote_text(path))).with_hint(
            "a path leads to one value by keys and indexes from 0, as in `items.0.price`; \
             put a key with special characters in double quotes, as in `tags.\"a.b\"`",
        )
    }
}

/// Parses `path` into its keys and array indexes, outermost first.
///
/// # Errors
/// Fails if `path` is malformed, or uses syntax that selects several values or computes one.
pub fn parse(path: &str) -> Result<Vec<String>, JsonPathError> {
    if path.starts_with('/') {
        return Err(JsonPathError::Unsupported("the syntax of a JSON Pointer"));
    }
    let after_root = path
        .strip_prefix('$')
        .filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    let mut rest = after_root.unwrap_or(path);
    let mut steps = Vec::new();
    while !rest.is_empty() && (rest != "." || !steps.is_empty()) {
        if rest.starts_with("..") {
            return Err(JsonPathError::Unsupported("a recursive descent"));
        }
        let step = rest.strip_prefix('.').unwrap_or(rest);
        let name;
        (name, rest) = match step.strip_prefix('[') {
            Some(subscript) => parse_subscript(subscript)?,
            None => parse_key(step)?,
        };
        if !rest.is_empty() && !rest.starts_with(['.', '[']) {
            return Err(JsonPathError::Malformed(
                "text directly after a closing quote or bracket",
            ));
        }
        steps.push(name.to_owned());
    }
    Ok(steps)
}

/// If `text` starts with a quote, returns the quoted key and the text after the closing quote.
fn parse_quoted(text: &str) -> Result<Option<(&str, &str)>, JsonPathError> {
    let Some(quote @ ('"' | '\'')) = text.chars().next() else {
        return Ok(None);
    };
    let (key, rest) = text[1..]
        .split_once(quote)
        .ok_or(JsonPathError::Malformed("an unclosed quote"))?;
    if key.contains('\\') {
        return Err(JsonPathError::Unsupported("an escape sequence"));
    }
    Ok(Some((key, rest)))
}

/// Returns the key at the start of `text`, and the remaining text.
fn parse_key(text: &str) -> Result<(&str, &str), JsonPathError> {
    if let Some(parsed) = parse_quoted(text)? {
        return Ok(parsed);
    }
    let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    match key {
        "" => Err(JsonPathError::Malformed("an empty key")),
        "*" | "**" | "$**" => Err(JsonPathError::Unsupported("a wildcard")),
        _ if key.strip_prefix('-').is_some_and(is_index) => {
            Err(JsonPathError::Unsupported("a negative index"))
        }
        _ if key.ends_with("()") => Err(JsonPathError::Unsupported("a function")),
        _ if key.ends_with('\\') && !rest.is_empty() => {
            Err(JsonPathError::Unsupported("an escape sequence"))
        }
        _ if key.starts_with("#(") || key.contains("? (") || key.contains("?(") => {
            Err(JsonPathError::Unsupported("a filter"))
        }
        _ if key == "#" || key.starts_with('{') || key.contains("->") || key.contains(" | ") => {
            Err(JsonPathError::Unsupported("an operator"))
        }
        _ if key.contains(['*', '|', ']']) => Err(JsonPathError::Malformed(
            "a special character in an unquoted key",
        )),
        _ => Ok((key, rest)),
    }
}

/// Parses the `text` after an opening bracket. Returns the index or quoted key, and the text after
/// the closing bracket.
fn parse_subscript(text: &str) -> Result<(&str, &str), JsonPathError> {
    if let Some((key, rest)) = parse_quoted(text)?
        && let Some(rest) = rest.strip_prefix(']')
    {
        return Ok((key, rest));
    }
    let (subscript, rest) = text
        .split_once(']')
        .ok_or(JsonPathError::Malformed("an unclosed bracket"))?;
    let feature = match subscript.trim() {
        index if is_index(index) => return Ok((index, rest)),
        "" | "*" => "a wildcard",
        filter if filter.starts_with(['?', '(']) => "a filter",
        slice if slice.contains(':') || slice.contains(" to ") => "a slice",
        list if list.contains(',') => "a list of subscripts",
        index if index.starts_with(['-', '#']) || index.starts_with("last") => {
            "an index from the end"
        }
        _ => {
            return Err(JsonPathError::Malformed(
                "a subscript that is neither an index nor a quoted key",
            ));
        }
    };
    Err(JsonPathError::Unsupported(feature))
}

fn is_index(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_indexes_parse_in_each_notation() {
        for path in [
            "a.0.b",
            "$.a[0].b",
            ".a.[0].b",
            "$['a'][0][\"b\"]",
            "\"a\".0.\"b\"",
        ] {
            assert_eq!(parse(path).unwrap(), ["a", "0", "b"], "{path}");
        }
        assert_eq!(
            parse("$type.\"x.*\".unit price").unwrap(),
            ["$type", "x.*", "unit price"]
        );
        for root in ["", "$", "."] {
            assert!(parse(root).unwrap().is_empty(), "{root}");
        }
    }

    #[test]
    fn syntax_that_selects_or_computes_is_unsupported() {
        let selectors = [
            "*.q",
            "a[*].q",
            "a[].q",
            "$..q",
            "a[0:2]",
            "a[0,1]",
            "a['x','y']",
            "a[?(@.q > 1)]",
        ];
        let others = [
            "a[-1]",
            "a.-1",
            "a[#-1]",
            "a[last]",
            "a.length()",
            "/a/0",
            "a\\.b",
            "$.a ? (@ > 1)",
            "a->b",
            "a | b",
            "a.#",
        ];
        for path in selectors.into_iter().chain(others) {
            assert!(
                matches!(parse(path), Err(JsonPathError::Unsupported(_))),
                "{path}"
            );
        }
    }

    #[test]
    fn incomplete_paths_are_malformed() {
        for path in ["a.", "a[0", "a[0]b", "\"a", "Price [EUR]", "a*b"] {
            assert!(
                matches!(parse(path), Err(JsonPathError::Malformed(_))),
                "{path}"
            );
        }
    }
}
