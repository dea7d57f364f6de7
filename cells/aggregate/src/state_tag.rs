//! Identifies the stored states of an aggregate call. This text and its hash are part of the store
//! format.

use weir_core::Type;
use xxhash_rust::xxh3::xxh3_64;

/// The low 48 bits of the hash of a call's identity.
pub type StateTag = [u8; 6];

/// Returns the identity of the call `call_text` with these `argument_types`, such as
/// `` `sum(v)`, of int ``.
pub(crate) fn format_identity(call_text: &str, argument_types: &[Type]) -> String {
    let mut identity = format!("`{call_text}`");
    for ty in argument_types {
        identity += &format!(", of {}", ty.storage_type());
    }
    identity
}

/// Returns the tag of the list that says which stored states of the call `identity` are increments.
pub(crate) fn hash_increment_identity(identity: &str) -> StateTag {
    hash_identity(&format!("increments of {identity}"))
}

pub(crate) fn hash_identity(identity: &str) -> StateTag {
    let [tag @ .., _, _] = xxh3_64(identity.as_bytes()).to_le_bytes();
    tag
}
