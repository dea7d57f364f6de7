//! Saves and restores a [`SessionTable`].

use serde::{Deserialize, Serialize};
use weir_aggregate::SavedAccumulators;
use weir_core::CellError;
use weir_core::state::{self, SegmentId, StateWriter};

use super::SessionTable;
use super::index::Session;
use crate::window::segments;

/// One entry of [`segments::SESSIONS`]. Part of the stored format.
#[derive(Serialize, Deserialize)]
struct SavedSessions {
    /// In ascending order. The other fields have one value for each slot.
    slots: Vec<u32>,
    sessions: Vec<Session>,
    accumulators: SavedAccumulators,
}

impl SessionTable {
    /// Writes to the segments of an unsharded table plus `offset`.
    pub fn save_state(
        &mut self,
        offset: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        let slot_count = self.index.slot_count();
        self.accumulators.resize(slot_count);
        self.keys
            .save_state(offset + segments::SESSION_KEYS, writer)?;
        self.slot_changelog.save(
            offset + segments::SESSIONS,
            slot_count,
            writer,
            |slots, is_snapshot| {
                let sessions = slots.iter().map(|&slot| *self.index.get_session(slot));
                Ok(SavedSessions {
                    slots: slots.to_vec(),
                    sessions: sessions.collect(),
                    accumulators: self.accumulators.save_checkpoint(slots, is_snapshot)?,
                })
            },
        )?;
        writer.replace(
            offset + segments::SESSION_COMPACTION,
            &self.compaction_key_count,
        )
    }

    pub fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        match segment {
            segments::SESSION_KEYS => {
                self.keys.restore_state(bytes)?;
                self.index.set_key_count(self.keys.len());
            }
            segments::SESSIONS => self.restore_sessions(bytes)?,
            // This is the last segment of the table, so all sessions have been loaded.
            _ => {
                self.compaction_key_count = state::decode(bytes)?;
                self.index.rebuild_links();
                let open_slots: Vec<u32> = self.index.iter_open_slots().collect();
                for slot in open_slots {
                    self.register_timer(slot);
                }
            }
        }
        Ok(())
    }

    fn restore_sessions(&mut self, bytes: &[u8]) -> Result<(), CellError> {
        let saved: SavedSessions = state::decode(bytes)?;
        let previous_count = self.index.slot_count();
        let slot_count = match saved.slots.last() {
            Some(&last_slot) => previous_count.max(last_slot as usize + 1),
            None => previous_count,
        };
        // An entry contains every slot that was added since the previous entry.
        if slot_count > previous_count + saved.slots.len() {
            return Err(CellError::State("some session slots are missing".into()));
        }
        self.index
            .load_sessions(slot_count, &saved.slots, saved.sessions);
        self.accumulators.resize(slot_count);
        self.accumulators.load(&saved.slots, &saved.accumulators)?;
        self.slot_changelog.mark_restored(bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use weir_aggregate::{AggregationSettings, Query, QueryShape};
    use weir_core::BuildContext;

    use super::*;

    /// Restores an entry that has only `slot` into an empty table.
    fn restore_slot(slot: u32) -> Result<(), CellError> {
        let settings = AggregationSettings::default();
        let mut context = BuildContext::default();
        let query = Query::build(&settings, QueryShape::default(), &mut context).unwrap();
        let entry = (vec![slot], vec![Session::default()], Vec::<u8>::new());
        SessionTable::new(1, true, &query)
            .restore_state(segments::SESSIONS, &state::encode(&entry)?)
    }

    #[test]
    fn restore_rejects_a_slot_far_beyond_the_existing_slots() {
        assert!(restore_slot(1).is_ok());
        assert!(restore_slot(u32::MAX).is_err());
    }
}
