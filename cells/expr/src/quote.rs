//! Quotes user input for error messages.

/// Formats user input for a message: in backquotes, truncated after 120 bytes, and with control
/// characters escaped so that a terminal does not interpret them.
pub fn quote_text(text: impl AsRef<[u8]>) -> String {
    const MAX_BYTES: usize = 120;
    let text = text.as_ref();
    let prefix = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    let ellipsis = if text.len() > MAX_BYTES { "…" } else { "" };
    format!("`{}{ellipsis}`", escape_control_characters(&prefix))
}

/// Replaces each control character of `text` with its escape sequence.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
