//! The stored form of keys.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::Bytes;
use weir_core::{CellError, Type};

use super::{Keys, encode_long_text, get_text_length, is_long_text};

/// The stored form of [`Keys`]. The field order is part of the store format.
#[derive(Serialize, Deserialize)]
pub struct SavedKeys {
    row_count: usize,
    /// The word of a long string has only its length, because its hash differs between processes.
    words: Vec<u128>,
    /// The long strings, in the order of their words.
    arena: Bytes,
}

impl Keys {
    /// Returns the stored form of the keys at `rows`.
    pub fn save(&self, rows: &[u32]) -> SavedKeys {
        let mut keys = self.take(rows);
        for (word, &ty) in keys.words.iter_mut().zip(self.types.iter().cycle()) {
            if is_long_text(*word, ty) {
                *word = get_text_length(*word) as u128;
            }
        }
        SavedKeys {
            row_count: keys.row_count,
            words: keys.words,
            arena: keys.arena.into(),
        }
    }

    /// Restores keys that [`Self::save`] returned, whose columns have these `types`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `saved` does not match `types`.
    pub fn load(types: &Arc<[Type]>, saved: SavedKeys) -> Result<Self, CellError> {
        let create_error = || CellError::State("the stored keys do not match the key types".into());
        let SavedKeys {
            row_count,
            mut words,
            arena,
        } = saved;
        if Some(words.len()) != row_count.checked_mul(types.len()) {
            return Err(create_error());
        }
        let mut offset = 0;
        for (word, &ty) in words.iter_mut().zip(types.iter().cycle()) {
            if is_long_text(*word, ty) {
                let end = offset + get_text_length(*word);
                let text = arena.get(offset..end).ok_or_else(create_error)?;
                *word = encode_long_text(text, offset);
                offset = end;
            }
        }
        Ok(Self {
            types: types.clone(),
            words,
            arena: arena.into_vec(),
            row_count,
        })
    }
}
