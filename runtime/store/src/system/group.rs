//! Coordination between daemons that share a store: leadership, the end of the log, and locks.

use std::sync::mpsc::{self, RecvTimeoutError};

use weir_sql::{Connection, params};

use super::{Commit, SystemStore};
use crate::checksum::{append_checksum, verify_checksum};
use crate::error::StoreError;
use crate::redo::generate_unique_id;

/// Identifies one term of the daemon that writes a system's checkpoints. No value is issued twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaderEpoch(i64);

/// The coordination state of one system in a shared store.
#[derive(Default)]
pub struct GroupState {
    /// The epoch of the current leader.
    pub leader_epoch: LeaderEpoch,
    /// The value of the last [`Commit::set_log_end`].
    pub log_end: Option<Vec<u8>>,
}

/// Blocks other daemons until it is dropped, or until its process has been unresponsive for the
/// store's lock timeout. It only avoids redundant work: correctness does not depend on it.
pub struct AdvisoryLock {
    /// Dropping it stops the thread that holds the lock.
    _stop_sender: mpsc::Sender<()>,
}

impl SystemStore {
    /// Returns whether other daemons may use the store too.
    pub fn is_shared(&self) -> bool {
        self.store.lock_timeout().is_some()
    }

    fn select_group_state(
        &self,
        connection: &Connection,
        locking_clause: &str,
    ) -> Result<GroupState, StoreError> {
        let select = format!("SELECT turn, tip FROM groups WHERE system = $1 {locking_clause}");
        let row = connection.query_optional(&select, &params![self.id], |row| {
            Ok((row.get_int(0)?, row.get_bytes(1)?.to_vec()))
        })?;
        let (epoch, stored) = row.unwrap_or_default();
        let log_end = if stored.is_empty() {
            None
        } else {
            Some(verify_checksum(&stored, "the end of the group's log")?.to_vec())
        };
        Ok(GroupState {
            leader_epoch: LeaderEpoch(epoch),
            log_end,
        })
    }

    /// Returns the current coordination state.
    pub fn read_group_state(&self) -> Result<GroupState, StoreError> {
        self.select_group_state(&*self.store.open_reader()?, "")
    }

    /// Makes this daemon the leader, after any running commit of the current leader has ended.
    pub fn acquire_leadership(&self) -> Result<LeaderEpoch, StoreError> {
        let upsert = "INSERT INTO groups VALUES ($1, $2, '') ON CONFLICT (system) DO UPDATE SET turn = excluded.turn";
        let epoch = generate_unique_id();
        self.store
            .lock_writer()?
            .execute(upsert, &params![self.id, epoch])?;
        Ok(LeaderEpoch(epoch))
    }

    /// Waits for this system's lock `name`. Returns `None` if the store is not shared.
    pub fn acquire_advisory_lock(&self, name: &str) -> Result<Option<AdvisoryLock>, StoreError> {
        let Some(timeout) = self.store.lock_timeout() else {
            return Ok(None);
        };
        let lock_key =
            xxhash_rust::xxh3::xxh3_64(format!("{}/{name}", self.name).as_bytes()) as i64;
        let begin = format!(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL lock_timeout = 0;
             SELECT pg_advisory_xact_lock({lock_key} # 'groups'::regclass::oid::bigint)",
            timeout.as_millis()
        );
        let session = self.store.open_reader()?.begin_transaction(&begin)?;
        let (stop_sender, stop_receiver) = mpsc::channel();
        let send_heartbeats = move || {
            while stop_receiver.recv_timeout(timeout / 4) == Err(RecvTimeoutError::Timeout) {
                if session.execute_script("SELECT 1").is_err() {
                    break;
                }
            }
        };
        std::thread::Builder::new()
            .name("weir-lock".into())
            .spawn(send_heartbeats)?;
        Ok(Some(AdvisoryLock {
            _stop_sender: stop_sender,
        }))
    }
}

impl Commit<'_> {
    /// Returns the coordination state, and locks it until this transaction ends.
    pub fn lock_group_state(&self) -> Result<GroupState, StoreError> {
        self.system
            .select_group_state(self.transaction.reader(), "FOR UPDATE")
    }

    /// Replaces the description of the end of the log, which the caller encodes.
    pub fn set_log_end(&self, log_end: Vec<u8>) -> Result<(), StoreError> {
        self.execute(
            "UPDATE groups SET tip = $1 WHERE system = $2",
            &params![&*append_checksum(log_end), self.system.id],
        )
    }

    /// Removes the coordination state, which ends the current leader's term.
    pub fn remove_group(&self) -> Result<(), StoreError> {
        self.execute(
            "DELETE FROM groups WHERE system = $1",
            &params![self.system.id],
        )
    }
}
