//! Merges the groups in a table of the bucket store with the groups in memory, one page at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_aggregate::{GroupPage, Groups, Query};
use weir_core::state::{self, BucketPage, StoredBucket};
use weir_core::{CellError, ColumnBuilder, Type, Value};

use super::keys::{EncodedPrefixes, decode_keys, encode_keys};
use super::scan::{PAGE_GROUP_COUNT, SharedSnapshot, TableScan};

/// Some groups of a table in memory.
pub struct MemoryGroups {
    pub groups: Arc<Groups>,
    pub ids: Vec<u32>,
}

/// The stored groups that are merged.
pub enum StoredSource {
    Scan(TableScan),
    /// The groups that are also in memory.
    UpdatedGroups(SharedSnapshot),
}

/// The primary key of a group in the store, with the group's id in memory. The derived order is the
/// order of the store's table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupEntry {
    bucket_start: i64,
    encoded_key: Vec<u8>,
    id: u32,
}

impl GroupEntry {
    fn primary_key(&self) -> (i64, &[u8]) {
        (self.bucket_start, &self.encoded_key)
    }
}

/// Decodes `stored_groups` into `groups`, and returns their entries.
fn load_stored_groups(
    stored_groups: Vec<StoredBucket>,
    groups: &mut Groups,
) -> Result<Vec<GroupEntry>, CellError> {
    let row_count = stored_groups.len();
    let keys = decode_keys(&stored_groups, groups.key_types())?;
    let ids = groups.intern(&keys, 0..row_count);

    let mut entries = Vec::with_capacity(row_count);
    for (group, id) in stored_groups.into_iter().zip(ids) {
        groups.states.load(&[id], &state::decode(&group.state)?)?;
        entries.push(GroupEntry {
            bucket_start: group.start,
            encoded_key: group.key,
            id,
        });
    }
    Ok(entries)
}

/// Groups whose accumulators include both the stored and the in-memory records.
pub struct MergedPage {
    table_name: &'static str,
    groups: Groups,
    /// In the order of the table.
    entries: Vec<GroupEntry>,
}

impl MergedPage {
    fn list_ids(&self) -> Vec<u32> {
        self.entries.iter().map(|entry| entry.id).collect()
    }

    /// Converts the page for a release, a query or a join.
    pub fn into_group_page(self) -> GroupPage {
        GroupPage {
            label: Some(self.table_name),
            ids: self.list_ids(),
            groups: Arc::new(self.groups),
        }
    }

    /// Converts the page for the store: encodes each group's accumulators, and evaluates its
    /// results for users who read the table.
    pub fn into_bucket_page(self, query: &Query) -> Result<BucketPage, CellError> {
        let ids = self.list_ids();
        let selection = &query.selection;
        let per = ColumnBuilder::repeat(Type::String, Value::Text(self.table_name), ids.len());
        let mut columns = vec![per];
        columns.extend(self.groups.keys().decode(&ids));
        let evaluation = selection.evaluate(columns, &self.groups.states, &ids)?;
        if let Some(group) = selection.get_failed_groups(&evaluation, None)?.first() {
            tracing::warn!(
                "a result is stored as null in the rollup table; its accumulators are intact: {}",
                group.message
            );
        }
        let mut stored_groups = Vec::with_capacity(ids.len());
        for entry in self.entries {
            stored_groups.push(StoredBucket {
                start: entry.bucket_start,
                key: entry.encoded_key,
                state: state::encode(&self.groups.states.save(&[entry.id])?)?,
            });
        }
        Ok(BucketPage {
            groups: stored_groups,
            // The table has no `per` column.
            columns: selection.get_all_rows(&evaluation).columns.split_off(1),
        })
    }
}

/// An iterator that merge-joins one stored table with in-memory groups. It ends after an error.
pub struct BucketMerger {
    table_name: &'static str,
    /// `None` once it has been read completely, or if the table is obsolete.
    source: Option<StoredSource>,
    /// The stored groups of these keys are ignored.
    removed_keys: Arc<EncodedPrefixes>,
    memory: MemoryGroups,
    /// The in-memory groups that have not been merged yet, in the order of the table.
    pending_entries: VecDeque<GroupEntry>,
    /// The stored groups that have been read but not merged yet.
    pending_groups: Vec<StoredBucket>,
}

impl BucketMerger {
    /// Takes constant time, so that the cell does not wait. The iteration does all the work.
    pub fn new(
        table_name: &'static str,
        source: Option<StoredSource>,
        removed_keys: Arc<EncodedPrefixes>,
        memory: MemoryGroups,
    ) -> Self {
        Self {
            table_name,
            source,
            removed_keys,
            memory,
            pending_entries: VecDeque::new(),
            pending_groups: Vec::new(),
        }
    }

    /// Moves `memory.ids` to `pending_entries`.
    fn sort_memory_groups(&mut self) -> Result<(), CellError> {
        let keys = self.memory.groups.keys();
        let mut entries = Vec::with_capacity(self.memory.ids.len());
        for ids in std::mem::take(&mut self.memory.ids).chunks(PAGE_GROUP_COUNT) {
            for (&id, encoded_key) in ids.iter().zip(encode_keys(keys, ids)?) {
                entries.push(GroupEntry {
                    bucket_start: keys.get_timestamp(id as usize),
                    encoded_key,
                    id,
                });
            }
        }
        entries.sort_unstable();
        self.pending_entries = entries.into();
        Ok(())
    }

    /// Returns the next stored groups, and the number of pending entries that belong in their page.
    fn read_stored_groups(&mut self) -> Result<(Vec<StoredBucket>, usize), CellError> {
        let max_entry_count = self.pending_entries.len().min(PAGE_GROUP_COUNT);
        match &mut self.source {
            Some(StoredSource::UpdatedGroups(snapshot)) if max_entry_count > 0 => {
                let entries = self.pending_entries.range(..max_entry_count);
                let mut primary_keys = entries.map(GroupEntry::primary_key);
                let groups = snapshot
                    .lock()
                    .read_groups(self.table_name, &mut primary_keys)?;
                return Ok((groups, max_entry_count));
            }
            Some(StoredSource::Scan(scan)) if self.pending_groups.is_empty() => {
                self.pending_groups = scan.next().transpose()?.unwrap_or_default();
            }
            _ => {}
        }
        let Some(last_group) = self.pending_groups.last() else {
            self.source = None;
            return Ok((Vec::new(), max_entry_count));
        };
        let entry_count = self
            .pending_entries
            .partition_point(|entry| entry.primary_key() <= (last_group.start, &last_group.key));
        if entry_count <= max_entry_count {
            return Ok((std::mem::take(&mut self.pending_groups), entry_count));
        }
        let last_key = self.pending_entries[max_entry_count - 1].primary_key();
        let group_count = self
            .pending_groups
            .partition_point(|group| (group.start, &group.key[..]) <= last_key);
        Ok((
            self.pending_groups.drain(..group_count).collect(),
            max_entry_count,
        ))
    }

    /// The page is empty only at the end, or if all its stored groups have been removed.
    fn merge_next_page(&mut self) -> Result<MergedPage, CellError> {
        if !self.memory.ids.is_empty() {
            self.sort_memory_groups()?;
        }
        let (mut stored_groups, entry_count) = self.read_stored_groups()?;
        stored_groups.retain(|group| !self.removed_keys.matches(&group.key));
        let mut groups = self.memory.groups.take(&[]);
        let mut entries = load_stored_groups(stored_groups, &mut groups)?;
        let stored_count = entries.len() as u32;

        let memory_entries: Vec<GroupEntry> = self.pending_entries.drain(..entry_count).collect();
        let memory_ids: Vec<u32> = memory_entries.iter().map(|entry| entry.id).collect();
        let memory_keys = self.memory.groups.keys().take(&memory_ids);
        let ids = groups.merge(&memory_keys, &self.memory.groups.states, &memory_ids, 0);
        for (entry, id) in memory_entries.into_iter().zip(ids) {
            if id >= stored_count {
                entries.push(GroupEntry { id, ..entry });
            }
        }
        entries.sort();
        Ok(MergedPage {
            table_name: self.table_name,
            groups,
            entries,
        })
    }
}

impl Iterator for BucketMerger {
    type Item = Result<MergedPage, CellError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.source.is_some()
            || !self.pending_entries.is_empty()
            || !self.memory.ids.is_empty()
        {
            match self.merge_next_page() {
                Ok(page) if page.entries.is_empty() => {}
                Ok(page) => return Some(Ok(page)),
                Err(error) => {
                    self.source = None;
                    self.pending_entries.clear();
                    return Some(Err(error));
                }
            }
        }
        None
    }
}
