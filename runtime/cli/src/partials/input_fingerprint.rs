//! Identifies the inputs of the first phase, so that a merge can refuse to count one twice.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::error::PartialError;

/// Identifies the records that a run has read from one file or pipe.
#[derive(Clone, Serialize, Deserialize)]
pub struct InputFingerprint {
    pub name: String,
    pub record_count: u64,
    /// The length of the records after decompression and decoding.
    pub text_bytes: u64,
    /// A hash of the sampled records.
    pub sample_hash: u64,
    pub leading_record_hashes: Vec<u64>,
    /// `None` for a pipe or a service.
    pub file: Option<FileFingerprint>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileFingerprint {
    /// A hash of the device, the inode and the creation time.
    pub id: u64,
    pub length: u64,
    pub content_hash: u64,
    pub is_compressed: bool,
}

impl InputFingerprint {
    fn has_same_content(&self, other: &Self) -> bool {
        if let (Some(file), Some(other_file)) = (&self.file, &other.file) {
            if file.length == other_file.length && file.content_hash == other_file.content_hash {
                return true;
            }
            // Records have only the declared columns, so for two uncompressed files the bytes are
            // the better evidence.
            if !file.is_compressed && !other_file.is_compressed {
                return false;
            }
        }
        self.record_count == other.record_count
            && self.text_bytes == other.text_bytes
            && self.sample_hash == other.sample_hash
    }

    fn has_same_leading_records(&self, other: &Self) -> bool {
        let mut pairs = self
            .leading_record_hashes
            .iter()
            .zip(&other.leading_record_hashes)
            .peekable();
        pairs.peek().is_some() && pairs.all(|(hash, other_hash)| hash == other_hash)
    }
}

/// The inputs of the partials that have been merged so far.
#[derive(Default)]
pub struct MergedInputs {
    inputs: Vec<InputFingerprint>,
    indexes_by_record_count: HashMap<u64, Vec<usize>>,
    indexes_by_file_id: HashMap<u64, Vec<usize>>,
}

impl MergedInputs {
    fn get_inputs<'a>(
        &'a self,
        indexes: Option<&'a Vec<usize>>,
    ) -> impl Iterator<Item = &'a InputFingerprint> {
        indexes
            .into_iter()
            .flatten()
            .map(|&index| &self.inputs[index])
    }

    /// Fails if `input` is a copy of a merged input, or the same file read at another length.
    pub fn check_distinct(&self, input: &InputFingerprint) -> Result<(), PartialError> {
        let mut same_record_count =
            self.get_inputs(self.indexes_by_record_count.get(&input.record_count));
        let mut same_file = self.get_inputs(
            input
                .file
                .as_ref()
                .and_then(|file| self.indexes_by_file_id.get(&file.id)),
        );
        let duplicate = same_record_count
            .find(|earlier| earlier.has_same_content(input))
            .or_else(|| same_file.find(|earlier| earlier.has_same_leading_records(input)));
        match duplicate {
            Some(earlier) => Err(PartialError::DuplicateInput {
                name: input.name.clone(),
                earlier_name: earlier.name.clone(),
            }),
            None => Ok(()),
        }
    }

    pub fn insert(&mut self, input: InputFingerprint) {
        let index = self.inputs.len();
        self.indexes_by_record_count
            .entry(input.record_count)
            .or_default()
            .push(index);
        if let Some(file) = &input.file {
            self.indexes_by_file_id
                .entry(file.id)
                .or_default()
                .push(index);
        }
        self.inputs.push(input);
    }

    pub fn into_vec(self) -> Vec<InputFingerprint> {
        self.inputs
    }
}
