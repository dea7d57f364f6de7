//! Stored rows: the sink outbox, rejected records and the rows of past releases.

use std::ops::{AddAssign, RangeInclusive};

use weir_core::state::StoredBatch;
use weir_sql::{Param, Row, SqlError, params};

use super::{Commit, SystemStore};
use crate::checksum::{append_checksum, verify_checksum};
use crate::error::StoreError;

/// Selects the visible batches of one queue. [`RowQueue::to_params`] has the values.
const QUEUE_CONDITION: &str = "system = $1 AND pile = $2 AND cell = $3 AND number = $4
    AND NOT EXISTS (SELECT 1 FROM hidden_batches WHERE batch = batches.id)";

/// An ordered list of stored batches. The variants name a cell, and some also a release number.
#[derive(Clone, Debug)]
pub enum RowQueue {
    /// The rows that a sink has not written yet.
    Unsent(String),
    /// The rejected rows that have no route.
    Rejected,
    /// The rows of a release.
    Released(String, u64),
    /// All groups that a reset discarded, if they differ from the released rows.
    Discarded(String, u64),
    /// The `Rejected` rows for the groups of a release or reset whose results failed.
    RejectedResults(String, u64),
}

impl RowQueue {
    /// The value of the column `pile`.
    fn stored_name(&self) -> &'static str {
        match self {
            Self::Unsent(_) => "unsent",
            Self::Rejected => "rejected",
            Self::Released(..) => "released",
            Self::Discarded(..) => "discarded",
            Self::RejectedResults(..) => "rejected_results",
        }
    }

    /// Returns the values for [`QUEUE_CONDITION`], followed by `other_values`.
    fn to_params<'a>(&'a self, system_id: i64, other_values: &[Param<'a>]) -> Vec<Param<'a>> {
        let (cell, number) = match self {
            Self::Unsent(sink) => (sink.as_str(), 0),
            Self::Rejected => ("", 0),
            Self::Released(cell, number)
            | Self::Discarded(cell, number)
            | Self::RejectedResults(cell, number) => (cell.as_str(), *number as i64),
        };
        [
            &params![system_id, self.stored_name(), cell, number],
            other_values,
        ]
        .concat()
    }
}

/// A number of rows, and their size in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSize {
    /// The number of rows.
    pub row_count: u64,
    /// Their encoded size.
    pub byte_count: u64,
}

impl AddAssign for QueueSize {
    fn add_assign(&mut self, other: Self) {
        self.row_count += other.row_count;
        self.byte_count += other.byte_count;
    }
}

/// The contents of a queue at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueStats {
    /// The total of all its batches.
    pub size: QueueSize,
    /// The id of its newest batch, or 0 if it is empty.
    pub last_batch_id: i64,
}

/// A batch in the encoding of the store.
pub struct EncodedBatch {
    /// The number of its rows.
    pub row_count: usize,
    /// The result of [`StoredBatch::encode`].
    pub bytes: Vec<u8>,
}

impl EncodedBatch {
    /// Encodes `batch`.
    pub fn encode(batch: &StoredBatch) -> Result<Self, StoreError> {
        Ok(Self {
            row_count: batch.row_count,
            bytes: batch.encode()?,
        })
    }
}

/// A new row of the table of batches.
pub(super) struct InsertedBatch {
    pub id: i64,
    pub size: QueueSize,
}

fn read_queue_size(row: &dyn Row) -> Result<QueueSize, SqlError> {
    Ok(QueueSize {
        row_count: row.get_int(0)? as u64,
        byte_count: row.get_int(1)? as u64,
    })
}

impl SystemStore {
    /// Returns the first batch of `queue` whose id is greater than `previous_id`, and its id.
    pub fn read_next_batch(
        &self,
        queue: &RowQueue,
        previous_id: i64,
    ) -> Result<Option<(i64, StoredBatch)>, StoreError> {
        let select = format!(
            "SELECT id, bytes FROM batches WHERE {QUEUE_CONDITION} AND id > $5 ORDER BY id LIMIT 1"
        );
        let values = queue.to_params(self.id, &params![previous_id]);
        let read_row = |row: &dyn Row| Ok((row.get_int(0)?, row.get_bytes(1)?.to_vec()));
        let Some((id, stored)) = self
            .store
            .open_reader()?
            .query_optional(&select, &values, read_row)?
        else {
            return Ok(None);
        };
        let description = format!("a batch of {} rows of `{}`", queue.stored_name(), self.name);
        Ok(Some((
            id,
            StoredBatch::decode(verify_checksum(&stored, &description)?)?,
        )))
    }

    /// Iterates over the batches of `queue` up to and including `last_id`. It ends after an error.
    pub fn read_batches(
        &self,
        queue: RowQueue,
        last_id: i64,
    ) -> impl Iterator<Item = Result<StoredBatch, StoreError>> + Send + use<> {
        let store = self.clone();
        let mut previous_id = Some(0);
        std::iter::from_fn(
            move || match store.read_next_batch(&queue, previous_id.take()?) {
                Ok(Some((id, batch))) if id <= last_id => {
                    previous_id = Some(id);
                    Some(Ok(batch))
                }
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            },
        )
    }

    /// Returns the ids of the oldest batches of `queue` that together have at least `byte_count`
    /// bytes, or of all its batches if it has fewer.
    pub fn find_oldest_batches(
        &self,
        queue: &RowQueue,
        byte_count: u64,
    ) -> Result<Option<RangeInclusive<i64>>, StoreError> {
        let select = format!(
            "SELECT id FROM (
                SELECT id, sum(size) OVER (ORDER BY id) - size AS bytes_before
                FROM batches WHERE {QUEUE_CONDITION}
             ) b WHERE bytes_before < $5 ORDER BY id"
        );
        let values = queue.to_params(self.id, &params![byte_count as i64]);
        let ids = self
            .store
            .open_reader()?
            .query_all(&select, &values, |row| row.get_int(0))?;
        Ok(ids
            .first()
            .zip(ids.last())
            .map(|(&first, &last)| first..=last))
    }

    /// Returns the size of `queue` and the id of its last batch.
    pub fn measure_queue(&self, queue: &RowQueue) -> Result<QueueStats, StoreError> {
        let select = format!(
            "SELECT cast(coalesce(sum(rows), 0) AS bigint), cast(coalesce(sum(size), 0) AS bigint),
             coalesce(max(id), 0) FROM batches WHERE {QUEUE_CONDITION}"
        );
        let read_stats = |row: &dyn Row| {
            Ok(QueueStats {
                size: read_queue_size(row)?,
                last_batch_id: row.get_int(2)?,
            })
        };
        let values = queue.to_params(self.id, &[]);
        Ok(self
            .store
            .open_reader()?
            .query_optional(&select, &values, read_stats)?
            .unwrap_or_default())
    }
}

impl Commit<'_> {
    /// Appends `batch` to `queue`, and returns its stored size.
    pub fn append_batch(
        &self,
        queue: &RowQueue,
        batch: EncodedBatch,
    ) -> Result<QueueSize, StoreError> {
        Ok(self.insert_batch(queue, batch)?.size)
    }

    pub(super) fn insert_batch(
        &self,
        queue: &RowQueue,
        batch: EncodedBatch,
    ) -> Result<InsertedBatch, StoreError> {
        let insert = "INSERT INTO batches (system, pile, cell, number, id, rows, size, bytes)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING id";
        let stored = append_checksum(batch.bytes);
        let id = self.transaction.allocate_id("batches")?;
        let values = params![id, batch.row_count as i64, stored.len() as i64, &*stored];
        let values = queue.to_params(self.system.id, &values);
        let mut ids = self
            .transaction
            .query_all(insert, &values, |row| row.get_int(0))?;
        Ok(InsertedBatch {
            id: ids.pop().unwrap_or_default(),
            size: QueueSize {
                row_count: batch.row_count as u64,
                byte_count: stored.len() as u64,
            },
        })
    }

    /// Replaces the values of the batch `id`, if it still exists. The row count must not change.
    pub fn replace_batch(&self, id: i64, batch: &StoredBatch) -> Result<(), StoreError> {
        let stored = append_checksum(batch.encode()?);
        self.execute(
            "UPDATE batches SET size = $1, bytes = $2 WHERE id = $3",
            &params![stored.len() as i64, &*stored, id],
        )
    }

    /// Removes the batches of `queue` up to and including `last_id`, and returns their total size.
    pub fn remove_batches(&self, queue: &RowQueue, last_id: i64) -> Result<QueueSize, StoreError> {
        let delete = format!(
            "DELETE FROM batches WHERE {QUEUE_CONDITION} AND id <= $5 RETURNING rows, size"
        );
        let values = queue.to_params(self.system.id, &params![last_id]);
        let mut total = QueueSize::default();
        for size in self
            .transaction
            .query_all(&delete, &values, read_queue_size)?
        {
            total += size;
        }
        Ok(total)
    }
}
