//! Quoting for the commands that generate a spec.

/// Escapes `${`, so that a spec does not substitute parameters in `text`.
pub fn escape_parameters(text: &str) -> String {
    text.replace("${", "$${")
}

/// Returns a TOML string that a spec reads as exactly `text`.
pub fn quote_string(text: &str) -> String {
    toml::Value::from(escape_parameters(text)).to_string()
}

/// Returns a TOML array of strings that a spec reads as exactly `items`.
pub fn quote_array<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let quoted_items: Vec<_> = items.into_iter().map(quote_string).collect();
    format!("[{}]", quoted_items.join(", "))
}

/// Returns `name` as a TOML key, with quotes if it needs them.
pub fn quote_key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_bare {
        name.to_owned()
    } else {
        // A JSON string is a valid TOML string and, as a key must be, is always on one line.
        serde_json::Value::from(name).to_string()
    }
}
