//! Additional PostgreSQL sessions for the ingest path, so that it need not wait while the writer
//! commits another system's checkpoint.
//!
//! They do not hold the store's lock. Instead, a session is valid for one *generation* of the
//! writer, and whoever takes the store's lock ends the sessions of its previous holder.

use parking_lot::{Mutex, MutexGuard};
use weir_sql::Connection;

/// Further callers wait for one of these sessions.
const MAX_SESSION_COUNT: usize = 8;

pub struct LogSession {
    pub connection: Connection,
    pub generation: u64,
}

/// Slots that are filled on demand.
#[derive(Default)]
pub struct LogSessions([Mutex<Option<LogSession>>; MAX_SESSION_COUNT]);

impl LogSessions {
    /// Locks the first free slot, or else waits for the one that `system_id` selects. The slot is
    /// empty unless it has an open session of this `generation`.
    pub fn lock_slot(&self, system_id: i64, generation: u64) -> MutexGuard<'_, Option<LogSession>> {
        let free_slot = self.0.iter().find_map(Mutex::try_lock);
        let mut slot =
            free_slot.unwrap_or_else(|| self.0[system_id as usize % MAX_SESSION_COUNT].lock());
        slot.take_if(|session| session.generation != generation || session.connection.is_closed());
        slot
    }
}
