//! The encoding of group keys in the bucket store. It is part of the stored format.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use weir_core::state::{self, StoredBucket};
use weir_core::{CellError, Column, ColumnBuilder, Scalar, Type};
use weir_state::{Keys, all_ids};

use crate::event_time::to_timestamp_column;

/// Encodes the `rows` of `keys` from `first_column` on, as the first fields of keys that have
/// `field_count` fields. The encoding of a prefix is a prefix of the encoding of its keys.
fn encode_rows(
    keys: &Keys,
    first_column: usize,
    rows: &[u32],
    field_count: usize,
) -> Result<Vec<Vec<u8>>, CellError> {
    let arrays = keys.decode_columns(first_column.., rows);
    let columns: Vec<_> = arrays.iter().map(Column::new).collect();
    let mut encoded_keys = Vec::with_capacity(rows.len());
    for row in 0..rows.len() {
        // These are the bytes of a `Vec<Scalar>`.
        let mut encoded_key = state::encode(&field_count)?;
        for column in &columns {
            encoded_key.extend(state::encode(&Scalar::from(column.get(row)))?);
        }
        encoded_keys.push(encoded_key);
    }
    Ok(encoded_keys)
}

/// Encodes the `rows` of `keys` without their bucket starts.
pub fn encode_keys(keys: &Keys, rows: &[u32]) -> Result<Vec<Vec<u8>>, CellError> {
    encode_rows(keys, 1, rows, keys.types().len() - 1)
}

/// Returns the bucket starts and keys of `groups`, which have `key_types`.
pub fn decode_keys(groups: &[StoredBucket], key_types: &Arc<[Type]>) -> Result<Keys, CellError> {
    let keys: Vec<Vec<Scalar>> = groups
        .iter()
        .map(|group| state::decode(&group.key))
        .collect::<Result<_, _>>()?;
    let bucket_starts = groups.iter().map(|group| group.start).collect();
    let mut columns = vec![to_timestamp_column(bucket_starts)];
    for (index, &key_type) in key_types[1..].iter().enumerate() {
        let values = keys.iter().map(|key| key[index].as_value());
        columns.push(ColumnBuilder::collect(key_type, values));
    }
    Ok(Keys::encode(key_types, &columns, groups.len()))
}

/// Selects the encoded keys that start with one of some prefixes, which all have the same number of
/// fields. The default selects no key.
#[derive(Clone, Default)]
pub struct EncodedPrefixes(BTreeSet<Vec<u8>>);

impl EncodedPrefixes {
    /// Encodes `prefixes` of keys with `field_count` fields. `None` selects all keys.
    pub fn new(prefixes: Option<&Keys>, field_count: usize) -> Result<Self, CellError> {
        let encoded = match prefixes {
            Some(prefixes) => {
                encode_rows(prefixes, 0, &all_ids(prefixes.row_count()), field_count)?
            }
            None => vec![Vec::new()],
        };
        Ok(Self(encoded.into_iter().collect()))
    }

    pub fn extend(&mut self, prefixes: Vec<Vec<u8>>) {
        self.0.extend(prefixes);
    }

    pub fn first(&self) -> Option<&[u8]> {
        self.0.first().map(Vec::as_slice)
    }

    pub fn matches(&self, encoded_key: &[u8]) -> bool {
        let mut preceding = self.0.range::<[u8], _>((Unbounded, Included(encoded_key)));
        preceding
            .next_back()
            .is_some_and(|prefix| encoded_key.starts_with(prefix))
    }

    /// Returns the smallest prefix that is greater than `encoded_key`.
    pub fn find_successor(&self, encoded_key: &[u8]) -> Option<&[u8]> {
        let mut following = self.0.range::<[u8], _>((Excluded(encoded_key), Unbounded));
        following.next().map(Vec::as_slice)
    }
}
