//! The groups of the cell, in its interpreter and on disk.
//!
//! When memory is short, all groups are evicted and the interpreter is replaced. A key's group is
//! loaded again at its next record. A key in memory hides its state on disk, even if it has no group.

use std::sync::Arc;

use weir_aggregate::KeyFilter;
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{CellError, Workers};
use weir_state::{
    KeyMatcher, KeyOrder, KeySelection, KeySelector, KeyedPage, KeyedState, Keys,
    MAX_UNSHARDED_KEYS, SpilledState, all_ids,
};

use super::accumulators::LuaAccumulators;
use super::encoded_groups::{EncodedGroups, GroupReader};
use super::udf::Udf;
use crate::chains::{Chains, Snapshot};

/// The keys in memory and their accumulators.
const ACCUMULATORS_SEGMENT: SegmentId = 1;
/// The [`Snapshot`], if the script has variables.
const SNAPSHOT_SEGMENT: SegmentId = 2;
/// The partial results that could not be merged, if there are any.
const UNMERGED_SEGMENT: SegmentId = 3;
/// Has an entry if [`Groups::is_large`] is set.
const LARGE_STATE_SEGMENT: SegmentId = 4;
/// The list of runs.
const MANIFEST_SEGMENT: SegmentId = 5;

const KEY_ORDER: KeyOrder = KeyOrder::ByHash;
/// The memory that a key takes outside the interpreter, apart from its bytes.
const BYTES_PER_KEY: usize = 32;

/// Where the selected groups can be read.
pub enum GroupSource {
    /// These ids of [`Groups::keys`] and [`Groups::chains`], in the order of a release.
    Resident(Vec<u32>),
    Spilled(Box<GroupReader>),
}

pub struct Groups {
    udf: Arc<Udf>,
    resident: KeyedState<LuaAccumulators>,
    spilled: SpilledState<EncodedGroups>,
    /// Whether there have been more than [`MAX_UNSHARDED_KEYS`] groups since the last reset. Only
    /// then may they spill, and they are released in the order of a run whether or not they have.
    is_large: bool,
}

fn create_resident_state(udf: &Arc<Udf>) -> KeyedState<LuaAccumulators> {
    KeyedState::new(udf.key_types.clone(), LuaAccumulators::new(udf.clone()))
}

impl Groups {
    pub fn new(udf: Arc<Udf>) -> Self {
        let empty_state = KeyedState::new(udf.key_types.clone(), EncodedGroups::default());
        Self {
            resident: create_resident_state(&udf),
            spilled: SpilledState::new(empty_state, KEY_ORDER),
            is_large: false,
            udf,
        }
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.spilled.attach_storage(storage);
    }

    pub fn is_large(&self) -> bool {
        self.is_large
    }

    /// The keys in memory, by id.
    pub fn keys(&self) -> &Keys {
        self.resident.keys()
    }

    /// Returns `None` if the interpreter has not been started.
    pub fn chains(&self) -> Option<&Chains> {
        self.resident.states.chains()
    }

    /// Returns the chains for modification, and starts the interpreter if necessary.
    pub fn open_chains(&mut self) -> Result<&mut Chains, CellError> {
        self.resident.states.open_chains()
    }

    /// Drops all groups and the interpreter.
    pub fn clear(&mut self) {
        self.resident = create_resident_state(&self.udf);
        self.spilled.clear();
        self.is_large = false;
    }

    fn count_resident_groups(&self) -> usize {
        self.chains().map_or(0, Chains::count_groups)
    }

    /// Returns the number of groups, which is an estimate once they have spilled.
    pub fn count_groups(&self) -> Result<u64, CellError> {
        let spilled_count = self.spilled.create_snapshot().estimate_key_count(&[])?;
        Ok((self.count_resident_groups() + spilled_count) as u64)
    }

    /// Returns the id of each of `keys`, after loading those that are on disk, and marks them dirty.
    pub fn load_keys(&mut self, keys: &Keys, workers: &Workers) -> Result<Vec<u32>, CellError> {
        let first_new_id = self.resident.len() as u32;
        let ids = self.resident.intern_for_update(keys, 0..keys.row_count());
        self.spilled.record_changes(ids.len());
        if self.is_large && !self.spilled.is_empty() {
            let new_ids: Vec<u32> = (first_new_id..self.resident.len() as u32).collect();
            let snapshot = self.spilled.create_snapshot();
            let stored = snapshot.find_states(&self.keys().take(&new_ids), workers)?;
            let chains = self.open_chains()?;
            for (row, id) in (0..).zip(new_ids) {
                stored.import(row, chains, id)?;
            }
        }
        Ok(ids)
    }

    /// Evicts all groups if the memory pool or the `memory` setting needs that. It reassigns the ids.
    pub fn enforce_budget(&mut self) -> Result<(), CellError> {
        let key_count = self.resident.len();
        self.is_large |= !self.is_large
            && key_count > MAX_UNSHARDED_KEYS
            && self.count_resident_groups() > MAX_UNSHARDED_KEYS;
        let Some(chains) = self.resident.states.chains() else {
            return Ok(());
        };
        if !self.is_large || key_count == 0 || chains.interpreter.has_variables() {
            return Ok(());
        }
        let interpreter_bytes = chains.interpreter.lua.used_memory();
        let key_bytes = 2 * self.keys().memory_size() + key_count * BYTES_PER_KEY;
        if !self
            .spilled
            .should_spill(0, || interpreter_bytes + key_bytes)
            && interpreter_bytes < self.udf.script.memory_limit / 4 * 3
        {
            return Ok(());
        }
        let Some(groups) = EncodedGroups::export(self.open_chains()?, &all_ids(key_count))? else {
            return Ok(());
        };
        let keys = self.keys().clone();
        self.resident = create_resident_state(&self.udf);
        self.spilled.push_states(keys, groups)
    }

    /// Calls `visit` with the keys of `selection` that have a group on disk and match `filter`.
    fn visit_spilled_keys(
        &mut self,
        selection: &KeySelection,
        filter: Option<&KeyFilter>,
        workers: &Workers,
        mut visit: impl FnMut(&mut Self, &Keys) -> Result<(), CellError>,
    ) -> Result<(), CellError> {
        if self.spilled.is_empty() {
            return Ok(());
        }
        for page in self
            .spilled
            .create_snapshot()
            .into_pages(selection, workers)
        {
            let KeyedPage { state, mut ids } = page?;
            ids.retain(|&id| state.states.has_group(id));
            if let Some(filter) = filter {
                filter.retain_ids(state.keys(), &mut ids)?;
            }
            visit(self, &state.keys().take(&ids))?;
        }
        Ok(())
    }

    fn select_resident_ids(
        &self,
        selection: &KeySelection,
        filter: Option<&KeyFilter>,
    ) -> Result<Vec<u32>, CellError> {
        if let Some(filter) = filter {
            return filter.find_ids(&self.resident);
        }
        let selector = KeySelector::new(selection, KEY_ORDER, self.udf.key_types.len());
        Ok(selector.select_ids(&self.resident, None))
    }

    /// Prepares to read the groups of `selection`. With a `filter`, which `selection` must cover,
    /// any other group may be omitted.
    pub fn open_source(
        &mut self,
        selection: &KeySelection,
        filter: Option<&KeyFilter>,
        workers: &Workers,
    ) -> Result<GroupSource, CellError> {
        let mut ids = self.select_resident_ids(selection, filter)?;
        if !self.spilled.is_empty() {
            if let Some(newest) = EncodedGroups::export(self.open_chains()?, &ids)? {
                let snapshot = self.spilled.create_snapshot();
                return Ok(GroupSource::Spilled(Box::new(GroupReader {
                    pages: snapshot.into_pages_with(
                        self.keys().take(&ids),
                        newest,
                        selection,
                        workers,
                    ),
                    chains: self.udf.create_group_chains()?,
                })));
            }
            // The results may depend on variables, which only this interpreter has.
            self.visit_spilled_keys(selection, filter, workers, |groups, keys| {
                groups.load_keys(keys, workers).map(drop)
            })?;
            ids = self.select_resident_ids(selection, filter)?;
        }
        if self.is_large {
            ids = KEY_ORDER.sort_by_shard(self.keys(), &ids);
        }
        Ok(GroupSource::Resident(ids))
    }

    /// Drops the chains of the `ids`, and returns the number of their groups. No id changes.
    fn remove_chains(&mut self, ids: &[u32]) -> Result<usize, CellError> {
        let mut group_count = 0;
        for &id in ids {
            let chains = self.open_chains()?;
            group_count += usize::from(chains.has_records(id));
            chains.remove_chain(id)?;
        }
        self.resident.mark_dirty(ids.iter().copied());
        Ok(group_count)
    }

    /// Deletes all keys in memory except `ids`. The next checkpoint rewrites those.
    fn retain_keys(&mut self, ids: &[u32]) -> Result<(), CellError> {
        self.open_chains()?.retain_chains(ids)?;
        self.resident.retain_ids(ids);
        Ok(())
    }

    /// Deletes the groups that `filter` selects. The script's variables are unchanged.
    pub fn remove_groups(
        &mut self,
        filter: &KeyFilter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let group_count = self.remove_chains(&filter.find_ids(&self.resident)?)?;
        if self.spilled.is_empty()
            && group_count > 0
            && self.count_resident_groups() < self.resident.len() / 2
        {
            let mut ids = all_ids(self.resident.len());
            let chains = self.open_chains()?;
            ids.retain(|&id| chains.has_records(id));
            return self.retain_keys(&ids);
        }
        self.visit_spilled_keys(
            &filter.to_selection(),
            Some(filter),
            workers,
            |groups, keys| {
                groups.resident.intern_for_update(keys, 0..keys.row_count());
                groups.spilled.record_changes(keys.row_count());
                groups.open_chains()?;
                groups.enforce_budget()
            },
        )
    }

    /// Deletes the keys that both `filter` and `matcher` select, so that no later checkpoint has a
    /// trace of them. Returns the number of their groups.
    pub fn erase_keys(
        &mut self,
        filter: &KeyFilter,
        matcher: &KeyMatcher,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        let erased_ids = filter.find_ids(&self.resident)?;
        let mut group_count = self.remove_chains(&erased_ids)?;
        self.visit_spilled_keys(&KeySelection::All, Some(filter), workers, |groups, keys| {
            group_count += groups
                .resident
                .find_all(keys)
                .filter(Option::is_none)
                .count();
            Ok(())
        })?;
        self.spilled.erase_keys(matcher)?;
        let mut retained_ids = all_ids(self.resident.len());
        retained_ids.retain(|id| erased_ids.binary_search(id).is_err());
        self.retain_keys(&retained_ids)?;
        Ok(group_count as u64)
    }

    pub fn save_state(&mut self, writer: &mut StateWriter) -> Result<(), CellError> {
        self.spilled.request_measurement();
        self.enforce_budget()?;
        writer.key_count = Some(self.count_groups()?);
        writer.clear(LARGE_STATE_SEGMENT..=LARGE_STATE_SEGMENT);
        if self.is_large {
            writer.append(LARGE_STATE_SEGMENT, &true)?;
        }
        self.spilled.save_manifest(MANIFEST_SEGMENT, writer)?;
        // This precedes the snapshot, because it detects accumulators that require one.
        self.resident.save_state(ACCUMULATORS_SEGMENT, writer)?;
        let accumulators = &mut self.resident.states;
        if !std::mem::take(&mut accumulators.is_interpreter_dirty) {
            return Ok(());
        }
        writer.clear(SNAPSHOT_SEGMENT..=UNMERGED_SEGMENT);
        let Some(chains) = accumulators.chains() else {
            return Ok(());
        };
        if chains.interpreter.has_variables() {
            writer.append(SNAPSHOT_SEGMENT, &chains.save_snapshot()?)?;
        }
        if !chains.unmerged.is_empty() {
            writer.append(UNMERGED_SEGMENT, &chains.unmerged)?;
        }
        Ok(())
    }

    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            SNAPSHOT_SEGMENT => self.restore_snapshot(&state::decode(entry)?)?,
            UNMERGED_SEGMENT => self
                .open_chains()?
                .unmerged
                .append(&mut state::decode(entry)?),
            LARGE_STATE_SEGMENT => self.is_large = state::decode(entry)?,
            MANIFEST_SEGMENT => self.spilled.restore_manifest(entry)?,
            _ => self.resident.restore_state(entry)?,
        }
        Ok(())
    }

    fn restore_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), CellError> {
        if !self.open_chains()?.restore_snapshot(snapshot)? {
            tracing::warn!(
                cell = self.udf.script.cell_name,
                "the script or its `args` have changed, so its globals and upvalues start from \
                 their initial values, and its accumulators keep only their data, without \
                 functions and metatables"
            );
        }
        Ok(())
    }
}
