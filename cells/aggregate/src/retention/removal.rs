//! Deletes the records of the groups that are reset, and the records that an erasure selects.

use weir_core::{CellError, EraseOutcome, ErasedKey, Field, Workers};
use weir_state::{KeyBatch, Keys, MergeableColumns, StateColumns, create_key_matcher};

use super::Retention;
use super::group_store::GroupStore;
use super::record_columns::RecordColumns;
use super::stale_keys::ReadScope;
use crate::key_filter::KeyFilter;

impl Retention {
    /// Deletes the records of the groups that `filter` selects. The cell deletes those groups.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    pub fn remove_records(
        &mut self,
        filter: &KeyFilter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let snapshot = self
            .records
            .select_records(filter.prefixes(), &self.reader, workers)?;
        for page in snapshot.into_pages(workers) {
            let page = page?;
            let records = &page.state.states;
            let reader = &self.reader;
            let ids = reader.list_live_ids(&page);
            let key_columns = reader.decode_fields(records, &ids, &reader.key_fields)?;
            let mask = filter.match_columns(&key_columns, ids.len())?;
            let ids: Vec<u32> = mask.set_indices().map(|index| ids[index]).collect();
            self.delete_records(records, &ids, workers)?;
        }
        self.records
            .sweep_if_due(self.reader.horizon.min_time, false);
        Ok(())
    }

    /// Deletes the current versions of the records `ids` of `records`, and returns them.
    fn delete_records(
        &mut self,
        records: &RecordColumns,
        ids: &[u32],
        workers: &Workers,
    ) -> Result<RecordColumns, CellError> {
        let mut markers = RecordColumns::new(false);
        if ids.is_empty() {
            return Ok(markers);
        }
        markers.resize(ids.len());
        let reader = &self.reader;
        let id_columns = reader.decode_fields(records, ids, &reader.encoder.id_fields())?;
        let keys = Keys::encode(&reader.encoder.id_types, &id_columns, ids.len());
        self.records.count_markers(ids.len());
        let deleted = self
            .records
            .replace_records(KeyBatch::new(keys), &markers, workers)?;
        self.records.unindex_records(&deleted, reader, workers)?;
        Ok(deleted)
    }

    /// Returns the field `name` in each type with which it has been stored.
    fn list_stored_fields(&self, name: &str) -> Vec<Field> {
        let mut fields = Vec::new();
        for field in self.reader.schemas.iter().flat_map(|schema| schema.iter()) {
            if field.name == name && !fields.contains(field) {
                fields.push(field.clone());
            }
        }
        fields
    }

    /// Deletes each record that has the value of `key`, and leaves no trace of it. If that field is
    /// in `group_by`, the cell must erase its groups afterwards. Otherwise this corrects `groups`.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    pub fn erase_key(
        &mut self,
        key: &ErasedKey,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<EraseOutcome, CellError> {
        let fields = self.list_stored_fields(&key.field);
        if fields.is_empty() {
            return Ok(EraseOutcome::FieldNotInKey);
        }
        let key_matcher = create_key_matcher(key, self.reader.key_fields.names());
        if let Some(matcher) = create_key_matcher(key, self.reader.encoder.id_fields().names()) {
            self.removals.0.erase_keys(&*matcher);
        }
        let mut erased_count = 0;
        for field in fields {
            for page in self.records.select_all_records().into_pages(workers) {
                let page = page?;
                let records = &page.state.states;
                let mut ids = page.ids.clone();
                ids.retain(|&id| !records.is_deleted(id));
                let reader = &self.reader;
                let columns = reader.decode_fields(records, &ids, std::slice::from_ref(&field))?;
                let mut matches = key.match_rows(&columns[0], field.ty).into_iter();
                ids.retain(|_| matches.next() == Some(true));
                let is_live = |&&id: &&u32| reader.horizon.is_live(records, id);
                erased_count += ids.iter().filter(is_live).count() as u64;
                let deleted = self.delete_records(records, &ids, workers)?;
                if key_matcher.is_none() {
                    self.retract_records(&deleted, i64::MIN, groups, workers)?;
                }
            }
        }
        if let Some(matcher) = key_matcher {
            self.stale_keys.erase_keys(&*matcher);
            self.deletions.erase_keys(&*matcher);
        } else {
            self.refresh_groups(ReadScope::ALL, groups, workers)?;
            let no_keys = Keys::new(self.reader.query.group_by_types());
            groups.purge_groups(self.create_filter(&no_keys)?, workers)?;
        }
        self.records.purge_tables(self.reader.horizon.min_time)?;
        Ok(EraseOutcome::Removed(erased_count))
    }
}
