//! The trailer of every stored value: a format number and a checksum.

use xxhash_rust::xxh3::xxh3_64;

use crate::error::StoreError;

/// The store format that this version writes. It is also the number of migrations.
pub const CURRENT_FORMAT: u8 = 2;

/// Appends the trailer to `bytes`.
pub fn append_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.push(CURRENT_FORMAT);
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// Returns the checksum in the trailer of `stored`.
pub fn read_checksum(stored: &[u8]) -> i64 {
    stored
        .last_chunk()
        .map_or(0, |checksum| i64::from_le_bytes(*checksum))
}

/// Verifies a stored value and returns its payload. `description` names the value in errors.
///
/// A value may carry an earlier format number, since a migration rewrites only the values whose encoding changes.
pub fn verify_checksum<'a>(stored: &'a [u8], description: &str) -> Result<&'a [u8], StoreError> {
    match stored
        .split_last_chunk()
        .filter(|(bytes, checksum)| xxh3_64(bytes).to_le_bytes() == **checksum)
    {
        Some(([bytes @ .., 1..=CURRENT_FORMAT], _)) => Ok(bytes),
        Some(([.., other], _)) => Err(StoreError::NewerFormat((*other).into())),
        _ => Err(StoreError::Corrupt(format!(
            "{description} fails its checksum"
        ))),
    }
}
