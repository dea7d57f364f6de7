//! Selects the keys that an erasure removes.

use weir_core::ErasedKey;

use crate::columns::all_ids;
use crate::keys::Keys;

/// Tells for each of some keys whether it is selected.
pub type KeyMatcher = dyn Fn(&Keys) -> Vec<bool> + Send + Sync;

/// Returns a function that tells which keys have the value of `key`, or `None` if its field is not
/// one of `key_names`.
///
/// `key_names` names the last key columns, so a leading bucket start needs no name.
pub fn create_key_matcher<'a>(
    key: &ErasedKey,
    key_names: impl IntoIterator<Item = &'a str>,
) -> Option<Box<KeyMatcher>> {
    let key_names: Vec<_> = key_names.into_iter().collect();
    let offset_from_end = key_names.len() - key_names.iter().position(|name| *name == key.field)?;
    let key = key.clone();
    Some(Box::new(move |keys: &Keys| {
        let column = keys.types().len() - offset_from_end;
        let arrays = keys.decode_columns(column.., &all_ids(keys.row_count()));
        key.match_rows(&arrays[0], keys.types()[column])
    }))
}
