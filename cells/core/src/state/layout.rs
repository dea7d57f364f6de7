//! What a cell's saved state means, and whether changed settings can still use it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{CellId, Type};

/// What a cell's saved state means. State that was saved under one layout fits another with the same shape and at
/// least its calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLayout {
    /// The settings that decide it, each with its value in one spelling.
    pub shape: Vec<(String, String)>,
    /// The aggregate calls that have a state.
    pub calls: Vec<String>,
    /// The states that decide which groups are sent, and so must have seen all their records.
    pub deciding: Vec<String>,
    /// The calls of each result, which must all have seen the same records.
    #[serde(skip)]
    pub together: Vec<Vec<String>>,
    /// How the cell computes its output columns. Changing one keeps the state, and is reported.
    #[serde(skip)]
    pub results: Vec<ResultDefinition>,
    /// Maps each identity that a call may have had in store format 1 to its current one. The cell converts such state.
    #[serde(skip)]
    pub format_1_calls: BTreeMap<String, String>,
}

/// How one output column is computed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultDefinition {
    /// The column's name.
    pub name: String,
    /// The expression, for messages.
    pub expression: String,
    /// A hash of the expression and its dependencies. Spacing and letter case outside quotes do not affect it.
    pub digest: u64,
}

impl ResultDefinition {
    /// Defines the column `name` as `expression`.
    pub fn new(name: &str, expression: &str) -> Self {
        let mut normalized = String::new();
        let mut open_quote = None;
        for character in expression.chars() {
            match open_quote {
                Some(quote) if character == quote => open_quote = None,
                None if matches!(character, '\'' | '"') => open_quote = Some(character),
                _ => {}
            }
            if open_quote.is_some() {
                normalized.push(character);
            } else if !character.is_whitespace() {
                normalized.push(character.to_ascii_lowercase());
            }
        }
        Self {
            name: name.to_owned(),
            expression: expression.to_owned(),
            digest: xxh3_64(normalized.as_bytes()),
        }
    }

    /// Makes the digest depend on `bytes`, such as a script or the digest of a result that the expression reads.
    pub fn add_dependency(&mut self, bytes: &[u8]) {
        self.digest = xxh3_64_with_seed(bytes, self.digest);
    }
}

/// Starts the key of each setting from [`StateLayout::with_field_type`].
const FIELD_TYPE_PREFIX: &str = "fields.";

/// Separates a redacted text from the hash of the original, which has eight hexadecimal digits.
const HASH_SEPARATOR: &str = " #";

fn hash_text(text: &str) -> u32 {
    CellId::from_name(text).0 as u32
}

/// Returns the hash of the original if `text` is redacted.
fn parse_original_hash(text: &str) -> Option<u32> {
    let (_, digits) = text
        .rsplit_once(HASH_SEPARATOR)
        .filter(|(_, digits)| digits.len() == 8)?;
    u32::from_str_radix(digits, 16).ok()
}

/// Compares the originals of two texts, either of which may be redacted.
fn is_same_text(first: &str, second: &str) -> bool {
    match (parse_original_hash(first), parse_original_hash(second)) {
        (None, None) => first == second,
        (first_hash, second_hash) => {
            first_hash.unwrap_or_else(|| hash_text(first))
                == second_hash.unwrap_or_else(|| hash_text(second))
        }
    }
}

fn find_call(calls: &[String], call: &str) -> Option<usize> {
    calls.iter().position(|other| is_same_text(other, call))
}

impl StateLayout {
    /// Adds a setting to the shape.
    pub fn with_setting(mut self, key: &str, value: impl ToString) -> Self {
        self.shape.push((key.to_owned(), value.to_string()));
        self
    }

    /// Adds the type of a stored field to the shape. The field may be added or removed, but its type must not change.
    pub fn with_field_type(self, name: &str, ty: Type) -> Self {
        self.with_setting(&format!("{FIELD_TYPE_PREFIX}{name}"), ty)
    }

    /// Applies `redact` to each setting and call. A text that it changes gets the hash of the original as a suffix, by
    /// which layouts are still compared.
    pub fn redact(mut self, redact: impl Fn(&str) -> String) -> Self {
        let values = self.shape.iter_mut().map(|(_, value)| value);
        let calls = self
            .calls
            .iter_mut()
            .chain(&mut self.deciding)
            .chain(self.together.iter_mut().flatten());
        for text in values.chain(calls) {
            let redacted = redact(text);
            if redacted != *text {
                *text = format!("{redacted}{HASH_SEPARATOR}{:08x}", hash_text(text));
            }
        }
        self
    }

    /// Returns the start offset of each of `calls`: how many records the cell had received before that call was added, or
    /// 0 for a call that has seen every record in the state.
    ///
    /// `saved_offsets` are those of the `saved` layout, and `record_count` is the cell's count when it was saved.
    pub fn get_call_offsets(
        &self,
        saved: &Self,
        saved_offsets: &[u64],
        record_count: u64,
    ) -> Vec<u64> {
        let get_offset = |call: &String| match find_call(&saved.calls, call) {
            Some(index) => saved_offsets.get(index).copied().unwrap_or(0),
            None => record_count.max(1),
        };
        self.calls.iter().map(get_offset).collect()
    }

    /// Returns the start offset of each result that has a call, by the result's name.
    pub fn get_result_offsets(&self, call_offsets: &[u64]) -> BTreeMap<String, u64> {
        let get_offset = |(result, calls): (&ResultDefinition, &Vec<String>)| {
            let index = find_call(&self.calls, calls.first()?)?;
            Some((result.name.clone(), call_offsets[index]))
        };
        self.results
            .iter()
            .zip(&self.together)
            .filter_map(get_offset)
            .collect()
    }

    /// Returns why state that was `saved` under another layout would be lost or misread under this one, if it would.
    /// `call_offsets` comes from [`Self::get_call_offsets`].
    pub fn find_incompatibility(&self, saved: &Self, call_offsets: &[u64]) -> Option<String> {
        self.find_changed_setting(saved)
            .or_else(|| self.find_removed_call(saved))
            .or_else(|| self.find_incomplete_deciding_call(saved, call_offsets))
            .or_else(|| self.find_mixed_calls(call_offsets))
    }

    /// Returns the calls that the `saved` layout does not have.
    pub fn get_added_calls(&self, saved: &Self) -> impl Iterator<Item = &String> {
        self.calls
            .iter()
            .filter(|call| find_call(&saved.calls, call).is_none())
    }

    /// Gives each call of this format 1 layout the identity under which a cell with the `current` layout loads it.
    pub fn rename_format_1_calls(&mut self, current: &Self) {
        for call in self.calls.iter_mut().chain(&mut self.deciding) {
            if find_call(&current.calls, call).is_none()
                && let Some((_, identity)) = current
                    .format_1_calls
                    .iter()
                    .find(|(old, _)| is_same_text(old, call))
            {
                call.clone_from(identity);
            }
        }
    }

    /// Returns the value of a setting in the shape, which is empty if it is not set.
    pub fn get_setting(&self, key: &str) -> &str {
        self.shape
            .iter()
            .find(|(other, _)| other == key)
            .map_or("", |(_, value)| value)
    }

    fn find_changed_setting(&self, saved: &Self) -> Option<String> {
        let mut keys = self.shape.iter().chain(&saved.shape).map(|(key, _)| key);
        let key = keys.find(|key| {
            let (value, saved_value) = (self.get_setting(key), saved.get_setting(key));
            let is_in_one_layout = value.is_empty() || saved_value.is_empty();
            !(is_same_text(value, saved_value)
                || (is_in_one_layout && key.starts_with(FIELD_TYPE_PREFIX)))
        })?;
        let describe = |layout: &Self| match layout.get_setting(key) {
            "" => "not set".to_owned(),
            value => format!("`{value}`"),
        };
        Some(format!(
            "`{key}` was {}, and is {}",
            describe(saved),
            describe(self)
        ))
    }

    fn find_removed_call(&self, saved: &Self) -> Option<String> {
        let call = saved
            .calls
            .iter()
            .find(|call| find_call(&self.calls, call).is_none())?;
        Some(format!("it no longer computes {call}"))
    }

    fn find_incomplete_deciding_call(&self, saved: &Self, call_offsets: &[u64]) -> Option<String> {
        let call = self
            .deciding
            .iter()
            .find(|call| match find_call(&self.calls, call) {
                Some(index) => call_offsets[index] > 0,
                None => find_call(&saved.deciding, call).is_none(),
            })?;
        Some(format!(
            "{call} is newer than the groups in the state, and would keep older groups from being sent"
        ))
    }

    fn find_mixed_calls(&self, call_offsets: &[u64]) -> Option<String> {
        let get_offset =
            |call: &&String| find_call(&self.calls, call).map_or(0, |index| call_offsets[index]);
        self.together.iter().find_map(|calls| {
            let oldest = calls.iter().min_by_key(get_offset)?;
            let newest = calls.iter().max_by_key(get_offset)?;
            (get_offset(&oldest) != get_offset(&newest)).then(|| {
                format!("one result has {newest} beside {oldest}, which has counted more records")
            })
        })
    }
}
