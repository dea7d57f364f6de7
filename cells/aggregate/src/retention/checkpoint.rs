//! Saves and restores the retained records.

use serde::{Deserialize, Serialize};
use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::{CellError, Field, Fields, Type, Workers};

use super::Retention;
use super::group_store::GroupStore;
use super::reader::Horizon;
use super::segments::{
    ALL_SEGMENTS, DELETION_CANDIDATES_SEGMENT, FIRST_ID_SEGMENT, HEADER_SEGMENT,
    KEYED_RELEASES_SEGMENT, REMOVALS_SEGMENT, STALE_KEYS_SEGMENT,
};
use crate::state_tag::StateTag;

#[derive(Serialize, Deserialize)]
struct SavedField {
    name: String,
    ty: Type,
}

/// The field order is part of the store format.
#[derive(Serialize, Deserialize)]
struct Header {
    schemas: Vec<Vec<SavedField>>,
    /// The calls that have counted all records.
    call_tags: Vec<StateTag>,
    has_index: bool,
    horizon: Horizon,
    next_arrival_number: u64,
    released_row_count: u64,
}

fn save_schema(fields: &Fields) -> Vec<SavedField> {
    let save_field = |field: &Field| SavedField {
        name: field.name.clone(),
        ty: field.ty,
    };
    fields.iter().map(save_field).collect()
}

fn load_schema(saved: Vec<SavedField>) -> Fields {
    let load_field = |field: SavedField| Field::new(field.name, field.ty);
    saved.into_iter().map(load_field).collect()
}

impl Retention {
    /// Whether `segment` is one that [`Self::save_state`] writes.
    pub fn owns_segment(segment: SegmentId) -> bool {
        ALL_SEGMENTS.contains(&segment)
    }

    /// Writes the changes since the last checkpoint. The cell must save `groups` afterwards.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be encoded, or if a run cannot be written.
    pub fn save_state(
        &mut self,
        groups: &mut dyn GroupStore,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.backfill_groups(groups, workers)?;
        let header = Header {
            schemas: self.reader.schemas.iter().map(save_schema).collect(),
            call_tags: self.reader.query.list_call_tags(),
            has_index: self.records.has_index(),
            horizon: self.reader.horizon.clone(),
            next_arrival_number: self.next_arrival_number,
            released_row_count: self.deletions.released_row_count,
        };
        writer.replace(HEADER_SEGMENT, &header)?;
        self.stale_keys.save_state(STALE_KEYS_SEGMENT, writer)?;
        self.deletions.save_state(writer)?;
        self.removals.0.save_state(REMOVALS_SEGMENT, writer)?;
        self.records.sweep_if_due(header.horizon.min_time, true);
        self.records.save_state(writer, workers)
    }

    /// Applies one `entry` that [`Self::save_state`] wrote to `segment`.
    ///
    /// # Errors
    ///
    /// Fails if `entry` is corrupt, or if a run is missing.
    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            HEADER_SEGMENT => self.restore_header(state::decode(entry)?),
            STALE_KEYS_SEGMENT => self.stale_keys.restore_state(entry)?,
            DELETION_CANDIDATES_SEGMENT => self.deletions.candidates.restore_state(entry)?,
            KEYED_RELEASES_SEGMENT => self.deletions.keyed_releases.restore_state(entry)?,
            REMOVALS_SEGMENT => self.removals.0.restore_state(entry)?,
            FIRST_ID_SEGMENT.. => self.records.restore_state(segment, entry)?,
            _ => return Err(CellError::State(format!("segment {segment} is unknown"))),
        }
        Ok(())
    }

    fn restore_header(&mut self, header: Header) {
        let reader = &mut self.reader;
        let input_fields = &reader.encoder.input_fields;
        reader.schemas = header.schemas.into_iter().map(load_schema).collect();
        let version = reader.schemas.iter().position(|old| old == input_fields);
        self.schema_version = version.unwrap_or(reader.schemas.len()) as u32;
        if version.is_none() {
            reader.schemas.push(input_fields.clone());
        }
        reader.horizon = header.horizon;
        let call_tags = reader.query.list_call_tags();
        self.needs_backfill = call_tags.iter().any(|tag| !header.call_tags.contains(tag));
        self.records.initialize_index(header.has_index);
        self.next_arrival_number = header.next_arrival_number;
        self.deletions.released_row_count = header.released_row_count;
    }
}
