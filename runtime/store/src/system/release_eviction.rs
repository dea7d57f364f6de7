//! The size of past releases, and the eviction of the oldest.

use weir_sql::params;

use super::{Commit, SystemStore};
use crate::error::StoreError;

/// Selects the visible batches of past releases.
pub(super) const IS_RELEASE_BATCH: &str = "pile IN ('released', 'discarded', 'rejected_results')
    AND NOT EXISTS (SELECT 1 FROM hidden_batches WHERE batch = batches.id)";
/// The maximum number of releases that one transaction evicts.
const MAX_EVICTION_COUNT: i64 = 256;

/// The totals of a system's past releases.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReleaseStats {
    /// The stored size of their rows.
    pub byte_count: u64,
    /// The number of releases that were evicted, and would not have expired yet.
    pub evicted_count: u64,
}

/// A release whose rows were deleted before it expired.
#[derive(Clone, Debug)]
pub struct EvictedRelease {
    /// The cell's name.
    pub cell: String,
    /// The release number.
    pub number: u64,
}

impl SystemStore {
    /// Returns the totals of the past releases of all cells.
    pub fn measure_releases(&self) -> Result<ReleaseStats, StoreError> {
        let select = format!(
            "SELECT cast(coalesce(sum(size), 0) AS bigint),
             (SELECT count(*) FROM releases WHERE system = $1 AND is_evicted = 1)
             FROM batches WHERE system = $1 AND {IS_RELEASE_BATCH}"
        );
        let reader = self.store.open_reader()?;
        let stats = reader.query_optional(&select, &params![self.id], |row| {
            Ok(ReleaseStats {
                byte_count: row.get_int(0)? as u64,
                evicted_count: row.get_int(1)? as u64,
            })
        })?;
        Ok(stats.unwrap_or_default())
    }
}

impl Commit<'_> {
    /// Deletes the rows of the oldest releases until `byte_count` bytes are freed, and returns those
    /// releases. The last release of each cell stays, because its request may still be repeated.
    pub fn evict_releases(&self, byte_count: u64) -> Result<Vec<EvictedRelease>, StoreError> {
        let select = "SELECT cell, number FROM releases r WHERE system = $1 AND is_evicted = 0
                      AND number < (SELECT max(number) FROM releases WHERE system = $1 AND cell = r.cell)
                      ORDER BY at, number LIMIT $2";
        let values = params![self.system.id, MAX_EVICTION_COUNT];
        let candidates = self
            .transaction
            .reader()
            .query_all(select, &values, |row| {
                Ok(EvictedRelease {
                    cell: row.get_text(0)?.to_owned(),
                    number: row.get_int(1)? as u64,
                })
            })?;
        const IS_RELEASE: &str = "system = $1 AND cell = $2 AND number = $3";
        let select_batches =
            format!("SELECT id, size FROM batches WHERE {IS_RELEASE} AND {IS_RELEASE_BATCH}");
        let mut evicted = Vec::new();
        let mut freed_bytes = 0;
        for release in candidates {
            if freed_bytes >= byte_count {
                break;
            }
            let values = params![self.system.id, &*release.cell, release.number as i64];
            let reader = self.transaction.reader();
            let sizes = reader.query_all(&select_batches, &values, |row| row.get_int(1))?;
            self.delete_batches(&select_batches, &values)?;
            freed_bytes += sizes.iter().sum::<i64>() as u64;
            self.execute(
                &format!("UPDATE releases SET is_evicted = 1 WHERE {IS_RELEASE}"),
                &values,
            )?;
            evicted.push(release);
        }
        Ok(evicted)
    }
}
