//! Converts the results of chains to rows.

mod convert;
mod error;

use weir_core::{Fields, Scalar, Type, find_closest_name, format_names};

use self::convert::convert_to_scalar;
pub use self::convert::format_json;
use self::error::ResultError;
use crate::owned_value::{Entries, OwnedValue};
use crate::script::Script;

/// How a result is distributed over the result fields.
#[derive(Clone, Copy, PartialEq)]
pub enum ResultLayout {
    /// The only field has the entire result.
    SingleValue,
    /// Each field has the entry with its name. A result that has no entries requires one field.
    NamedEntries,
}

/// The output columns after the group keys.
pub struct ResultSchema {
    pub fields: Fields,
    pub layout: ResultLayout,
}

impl ResultSchema {
    /// Converts `result` to one value for each field.
    pub fn convert_to_row(
        &self,
        result: &OwnedValue,
        script: &Script,
    ) -> Result<Vec<Scalar>, ResultError> {
        let mut row = Vec::with_capacity(self.fields.len());
        for field in self.fields.iter() {
            let value = self.select_value(result, &field.name, script)?;
            let scalar = convert_to_scalar(value, field.ty).map_err(|cause| {
                let name = field.name.clone();
                ResultError::InvalidValue { name, cause }
            })?;
            row.push(scalar);
        }
        Ok(row)
    }

    /// Returns the part of `result` that belongs in the field `name`.
    fn select_value<'a>(
        &self,
        result: &'a OwnedValue,
        name: &str,
        script: &Script,
    ) -> Result<&'a OwnedValue, ResultError> {
        let entries = match result {
            OwnedValue::Map(entries)
            | OwnedValue::Table(entries)
            | OwnedValue::Record { bins: entries, .. }
                if self.layout == ResultLayout::NamedEntries =>
            {
                entries
            }
            _ if self.fields.len() == 1 => return Ok(result),
            _ => return Err(ResultError::NotAMap),
        };
        if let Some((_, value)) = entries.iter().find(|(key, _)| key.equals_text(name)) {
            return Ok(value);
        }
        let is_null_bin =
            matches!(result, OwnedValue::Record { .. }) && is_input_field(name, script);
        if !is_null_bin {
            self.check_absent_field(name, entries, script)?;
        }
        Ok(&OwnedValue::Nil)
    }

    /// Fails if the field `name`, which is absent from `entries`, is misspelled rather than null.
    ///
    /// Absence alone is not an error: an entry that is set to nil does not exist, and keys can come
    /// from the data.
    fn check_absent_field(
        &self,
        name: &str,
        entries: &Entries,
        script: &Script,
    ) -> Result<(), ResultError> {
        let compiled_files = script.compiled_files.lock();
        let is_literal_key = |key: &str| {
            compiled_files
                .values()
                .any(|file| file.key_names.contains(key.as_bytes()))
        };
        let has_computed_keys = compiled_files
            .values()
            .any(|file| file.assigns_computed_keys);
        let is_argument = script
            .arguments
            .iter()
            .any(|argument| contains_text(argument, name));
        if is_literal_key(name)
            || is_argument
            || (has_computed_keys && is_input_field(name, script))
        {
            return Ok(());
        }
        let keys = entries.iter().filter_map(|(key, _)| match key {
            OwnedValue::Text(key) => std::str::from_utf8(key).ok(),
            _ => None,
        });
        let has_json_input = script
            .input_fields
            .iter()
            .any(|field| field.ty == Type::Json);
        let has_keys_from_data = has_computed_keys || has_json_input;
        // A key that comes from the data is no evidence of a misspelling, even if it is similar.
        let has_unread_literal_key = keys
            .clone()
            .any(|key| self.fields.names().all(|field| field != key) && is_literal_key(key));
        if has_keys_from_data && !has_unread_literal_key {
            return Ok(());
        }
        let hint = match find_closest_name(name, keys.clone()) {
            Some(key) => format!("did you mean `{key}`?"),
            None => format!("the result has {}", format_names(keys)),
        };
        let name = name.to_owned();
        Err(ResultError::UnknownField { name, hint })
    }
}

fn is_input_field(name: &str, script: &Script) -> bool {
    script.input_fields.names().any(|field| field == name)
}

/// Whether the string `text` occurs anywhere in `value`, as a key or as a value.
fn contains_text(value: &OwnedValue, text: &str) -> bool {
    match value {
        OwnedValue::List(items) => items.iter().any(|item| contains_text(item, text)),
        OwnedValue::Map(entries) => entries
            .iter()
            .any(|(key, value)| contains_text(key, text) || contains_text(value, text)),
        _ => value.equals_text(text),
    }
}
