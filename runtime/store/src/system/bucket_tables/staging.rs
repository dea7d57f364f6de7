//! Writes large changes to staging tables in short transactions, so that the checkpoint's transaction
//! only renames or merges them, and other systems do not wait for the store's writer.

use weir_core::state::{BucketTableChange, BucketWrite, StagedWrites};

use super::list_tables;
use super::table::BucketTable;
use crate::error::StoreError;
use crate::redo::generate_unique_id;
use crate::system::{Commit, SystemStore};

/// The number of groups that one transaction writes one by one.
const GROUPS_PER_TRANSACTION: usize = 16_384;

/// Consecutive writes to one table.
struct WriteBatch {
    writes: Vec<BucketWrite>,
    group_count: usize,
}

/// Computes the next writes of `change`, until they have more than `min_group_count` groups.
fn read_batch(
    change: &mut BucketTableChange,
    min_group_count: usize,
) -> Result<WriteBatch, StoreError> {
    let mut writes = Vec::new();
    let mut group_count = 0;
    while group_count <= min_group_count
        && let Some(write) = change.writes.next().transpose()?
    {
        group_count += match &write {
            BucketWrite::Upsert(page) => page.groups.len(),
            BucketWrite::Delete(groups) => groups.len(),
        };
        writes.push(write);
    }
    Ok(WriteBatch {
        writes,
        group_count,
    })
}

impl SystemStore {
    /// The name of a system cannot start with a tilde.
    fn format_staging_prefix(&self) -> String {
        format!("~staging.{}.", self.id)
    }

    /// Computes the writes of all `changes` of one checkpoint, and stages them if they are many. It
    /// changes nothing that a reader sees. Call it before [`Self::commit`].
    ///
    /// # Errors
    ///
    /// Fails if a write cannot be computed or stored.
    pub fn stage_bucket_changes<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a mut BucketTableChange>,
    ) -> Result<(), StoreError> {
        let mut changes = changes.into_iter().peekable();
        // A checkpoint that has failed leaves its staging tables behind.
        if changes.peek().is_some()
            && !list_tables(&*self.store.open_reader()?, &self.format_staging_prefix())?.is_empty()
        {
            self.commit(|commit| commit.drop_staging_tables())?;
        }
        let mut capacity = GROUPS_PER_TRANSACTION;
        for change in changes {
            let mut batch = read_batch(change, capacity)?;
            if batch.group_count <= capacity {
                capacity -= batch.group_count;
            } else {
                change.staged = Some(self.stage_writes(change, std::mem::take(&mut batch.writes))?);
            }
            // This also drops the reader from which the writes were computed.
            change.writes = Box::new(batch.writes.into_iter().map(Ok));
        }
        Ok(())
    }

    /// Writes `first_writes` and the remaining writes of `change` to a new staging table.
    fn stage_writes(
        &self,
        change: &mut BucketTableChange,
        first_writes: Vec<BucketWrite>,
    ) -> Result<StagedWrites, StoreError> {
        // The name is unique, because a deposed leader may still be writing its own table.
        let name = format!(
            "{}{:016x}",
            self.format_staging_prefix(),
            generate_unique_id()
        );
        let table = BucketTable::new(&name, &change.fields, self.dialect);
        self.store
            .run_transaction(|transaction| table.create(transaction))?;
        let mut has_deletions = false;
        let mut writes = first_writes;
        while !writes.is_empty() {
            has_deletions |= writes
                .iter()
                .any(|write| matches!(write, BucketWrite::Delete(_)));
            self.store.run_transaction(|transaction| {
                writes
                    .into_iter()
                    .try_for_each(|write| table.stage_write(transaction, write))
            })?;
            writes = read_batch(change, GROUPS_PER_TRANSACTION)?.writes;
        }
        Ok(StagedWrites {
            table: name,
            has_deletions,
        })
    }
}

impl Commit<'_> {
    pub(in crate::system) fn drop_staging_tables(&self) -> Result<(), StoreError> {
        self.drop_tables(&self.system.format_staging_prefix())
    }
}
