//! Removes environment values and parameter values from text.

use arrow_array::ArrayRef;
use weir_core::{Column, ColumnBuilder, Type, Value};

/// A shorter value is no secret, and would match unrelated text.
const MIN_SECRET_BYTES: usize = 4;
/// What follows a value that [`weir_core::text::quoted`] has truncated.
const TRUNCATION_MARKER: &str = "`…";
/// The index of `message` in [`weir_core::rejected_fields`].
const MESSAGE_COLUMN: usize = 2;

/// The values that a spec takes from the environment and from its caller. Either may be a password.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

#[derive(Clone, PartialEq, Eq)]
struct Secret {
    text: String,
    /// `${env.NAME}` or `${name}`.
    placeholder: String,
    is_parameter: bool,
}

impl Secrets {
    pub(crate) fn add_environment_value(&mut self, name: &str, value: &str) {
        self.add(name, value, false);
    }

    pub(crate) fn add_parameter(&mut self, name: &str, value: &str) {
        self.add(name, value, true);
    }

    fn add(&mut self, name: &str, value: &str, is_parameter: bool) {
        // In an expression, the value has its quotes doubled, or is itself reformatted around its string literals.
        let escaped = value.replace('\'', "''");
        let literals = value.split('\'').skip(1).step_by(2);
        for text in [value, &escaped].into_iter().chain(literals) {
            let secret = Secret {
                text: text.to_owned(),
                placeholder: format!("${{{name}}}"),
                is_parameter,
            };
            if text.len() >= MIN_SECRET_BYTES && !self.0.contains(&secret) {
                self.0.push(secret);
            }
        }
    }

    /// Replaces each environment value with its `${env.NAME}`. Use it for text that is displayed.
    pub fn redact_for_display(&self, text: &str) -> String {
        replace_secrets(
            text,
            &self
                .0
                .iter()
                .filter(|secret| !secret.is_parameter)
                .collect::<Vec<_>>(),
        )
    }

    /// Replaces environment values and parameter values with their placeholders. Use it for text that is stored.
    pub fn redact_for_storage(&self, text: &str) -> String {
        replace_secrets(text, &self.0.iter().collect::<Vec<_>>())
    }

    /// Applies [`Self::redact_for_storage`] to the messages in the `columns` of rejected rows.
    pub fn redact_rejected_rows(&self, columns: &mut [ArrayRef]) {
        if self.0.is_empty() {
            return;
        }
        let row_count = columns[MESSAGE_COLUMN].len();
        let original = Column::new(&columns[MESSAGE_COLUMN]);
        let messages: Vec<_> = (0..row_count)
            .map(|row| self.redact_for_storage(original.get(row).as_text()))
            .collect();
        let values = messages.iter().map(|message| Value::Text(message));
        columns[MESSAGE_COLUMN] = ColumnBuilder::collect(Type::String, values);
    }
}

impl Secret {
    /// Returns the length of the start of `text` that is this secret, its placeholder, or a truncated copy of it.
    fn match_start(&self, text: &str) -> Option<usize> {
        if text.starts_with(&self.placeholder) {
            return Some(self.placeholder.len());
        }
        let common_length = text
            .bytes()
            .zip(self.text.bytes())
            .take_while(|(left, right)| left == right)
            .count();
        let is_truncated = common_length >= MIN_SECRET_BYTES
            && text
                .get(common_length..)
                .is_some_and(|rest| rest.starts_with(TRUNCATION_MARKER));
        (common_length == self.text.len() || is_truncated).then_some(common_length)
    }
}

/// Makes one pass and takes the longest match at each index, so that no secret is replaced in part.
fn replace_secrets(text: &str, secrets: &[&Secret]) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let matches = secrets
            .iter()
            .filter_map(|secret| Some((secret.match_start(rest)?, secret)));
        if let Some((length, secret)) = matches.max_by_key(|(length, _)| *length) {
            result.push_str(&secret.placeholder);
            rest = &rest[length..];
        } else {
            result.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_environment_value("env.TOKEN", "hunter2");
        secrets.add_parameter("password", "hunter2's password");
        secrets.add_parameter("rate", "rate");
        secrets
    }

    #[test]
    fn hide_replaces_only_environment_values() {
        assert_eq!(
            create_secrets().redact_for_display("hunter2 at this rate"),
            "${env.TOKEN} at this rate"
        );
    }

    #[test]
    fn redact_replaces_the_longest_value_in_each_spelling() {
        let text = "hunter2's password, 'hunter2''s password', `hunter2's pa`…";
        assert_eq!(
            create_secrets().redact_for_storage(text),
            "${password}, '${password}', `${password}`…"
        );
    }

    #[test]
    fn redact_is_idempotent() {
        assert_eq!(
            create_secrets().redact_for_storage("rate ${rate}"),
            "${rate} ${rate}"
        );
    }
}
