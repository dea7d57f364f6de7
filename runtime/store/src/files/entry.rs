//! Identifies a state file.

/// The identity and the size of a complete state file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FileEntry {
    pub system_id: i64,
    pub name: String,
    pub byte_count: u64,
}
