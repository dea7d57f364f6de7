//! The position at which each sink writes its next batch. Each sink defines the encoding.

use weir_sql::{Connection, params};

use super::{Commit, SystemStore};
use crate::checksum::{append_checksum, verify_checksum};
use crate::error::StoreError;

impl SystemStore {
    /// Returns the position of `sink`, which is initially empty.
    ///
    /// It fails if another process has taken over the store, so two processes never write to one sink.
    pub fn read_sink_position(&self, sink: &str) -> Result<Vec<u8>, StoreError> {
        self.select_sink_position(&*self.store.lock_writer()?, sink)
    }

    fn select_sink_position(
        &self,
        connection: &Connection,
        sink: &str,
    ) -> Result<Vec<u8>, StoreError> {
        let select = "SELECT position FROM sinks WHERE system = $1 AND cell = $2";
        match connection.query_optional(select, &params![self.id, sink], |row| {
            Ok(row.get_bytes(0)?.to_vec())
        })? {
            Some(stored) => Ok(verify_checksum(&stored, "the position of a sink")?.to_vec()),
            None => Ok(Vec::new()),
        }
    }
}

impl Commit<'_> {
    /// Sets the position of `sink`. In a shared store, it fails with
    /// [`StoreError::LeadershipLost`] unless the stored position is `expected_position`.
    pub fn set_sink_position(
        &self,
        sink: &str,
        expected_position: &[u8],
        position: &[u8],
    ) -> Result<(), StoreError> {
        if self.system.is_shared() {
            self.lock_group_state()?;
            if self
                .system
                .select_sink_position(self.transaction.reader(), sink)?
                != expected_position
            {
                return Err(StoreError::LeadershipLost);
            }
        }
        let upsert = "INSERT INTO sinks VALUES ($1, $2, $3)
                      ON CONFLICT (system, cell) DO UPDATE SET position = excluded.position";
        self.execute(
            upsert,
            &params![self.system.id, sink, &*append_checksum(position.to_vec())],
        )
    }
}
