//! The encoding of keys in runs: a byte string that is equal exactly if the keys are equal. It is
//! part of the store format.
//!
//! Each column starts with a tag, which is 0 for null. The tag of a string is its length plus one,
//! or [`LONG_TEXT_TAG`] followed by a 32-bit length. Any other value has the tag 1, and is 16 bytes
//! long if it is a decimal, and otherwise 8. Numbers are little-endian.

use weir_core::Type;

use super::{Keys, MAX_INLINE_LENGTH, NULL_WORD, encode_long_text, get_text_length};

const NULL_TAG: u8 = 0;
const VALUE_TAG: u8 = 1;
const LONG_TEXT_TAG: u8 = u8::MAX;

/// Returns the size of a value of type `ty`, or `None` for a string.
#[inline]
fn get_value_size(ty: Type) -> Option<usize> {
    match ty {
        Type::String | Type::Json => None,
        Type::Int | Type::Timestamp | Type::Float | Type::Null | Type::Bool => Some(8),
        _ => Some(16),
    }
}

#[inline]
fn encode_text(text: &[u8], output: &mut Vec<u8>) {
    match u8::try_from(text.len() + 1) {
        Ok(tag) if tag != LONG_TEXT_TAG => output.push(tag),
        _ => {
            output.push(LONG_TEXT_TAG);
            output.extend_from_slice(&(text.len() as u32).to_le_bytes());
        }
    }
    output.extend_from_slice(text);
}

/// Returns the first column of an encoded key. That column must be a timestamp.
#[inline]
pub(crate) fn read_leading_timestamp(key: &[u8]) -> i64 {
    let bytes = key.get(1..).and_then(|bytes| bytes.first_chunk());
    bytes.map_or(0, |&bytes| i64::from_le_bytes(bytes))
}

impl Keys {
    /// Appends the encoding of the key at `row` to `output`.
    #[inline]
    pub(crate) fn write_bytes(&self, row: usize, output: &mut Vec<u8>) {
        for (&word, &ty) in self.get_words(row..row + 1).iter().zip(self.types.iter()) {
            if word == NULL_WORD {
                output.push(NULL_TAG);
            } else if let Some(text) = self.get_long_text(word, ty) {
                encode_text(text, output);
            } else {
                // A copy of constant length is much faster, so all of the word is copied first.
                let (tag, content, size) = match get_value_size(ty) {
                    Some(size) => (VALUE_TAG, word, size),
                    None => (word as u8 + 1, word >> 32, get_text_length(word)),
                };
                output.push(tag);
                let end = output.len() + size;
                output.extend_from_slice(&content.to_le_bytes());
                output.truncate(end);
            }
        }
    }

    /// Appends a key that [`Self::write_bytes`] encoded. Returns `None` if `key` does not match the
    /// key types, after which `self` must be discarded.
    #[inline]
    pub(crate) fn push_bytes(&mut self, mut key: &[u8]) -> Option<()> {
        for column in 0..self.types.len() {
            let tag = *key.split_off_first()?;
            let word = match get_value_size(self.types[column]) {
                _ if tag == NULL_TAG => NULL_WORD,
                Some(size) => to_word(key.split_off(..size)?),
                None => {
                    let length = match tag {
                        LONG_TEXT_TAG => to_word(key.split_off(..4)?) as usize,
                        _ => usize::from(tag) - 1,
                    };
                    self.push_text(key.split_off(..length)?)
                }
            };
            self.words.push(word);
        }
        self.row_count += 1;
        key.is_empty().then_some(())
    }

    /// Returns the word of `text`, which is copied to the arena if it is long.
    #[inline]
    fn push_text(&mut self, text: &[u8]) -> u128 {
        if text.len() <= MAX_INLINE_LENGTH {
            return to_word(text) << 32 | text.len() as u128;
        }
        let word = encode_long_text(text, self.arena.len());
        self.arena.extend_from_slice(text);
        word
    }
}

/// Extends up to 16 little-endian `bytes` with zeros.
#[inline]
fn to_word(bytes: &[u8]) -> u128 {
    // Two overlapping loads avoid a call to `memcpy`, and a stall when its output is read.
    if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let shift = 8 * (bytes.len() - 8);
        return u128::from(u64::from_le_bytes(low)) | u128::from(u64::from_le_bytes(high)) << shift;
    }
    let append_byte = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
    bytes.iter().rev().fold(0, append_byte).into()
}
