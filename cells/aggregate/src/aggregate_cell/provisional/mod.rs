//! The rows of upstream cumulative releases, which a retraction can remove again.
//!
//! When memory is short, the batches move to files, and one *summary* for each release takes their
//! part in results. They are read again only to remove some of their rows.

mod checkpoint;
mod spill;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use arrow_buffer::BooleanBuffer;
pub(super) use checkpoint::{PROVISIONAL_SEGMENT, UPSTREAM_KEYS_SEGMENT};
use stored::{LazyWriter, Stored};
use weir_core::state::{StateStorage, TableReservation};
use weir_core::{
    CellError, CellId, CumulativeRelease, ErasedKey, KeyCondition, KeyValues, ReleaseId,
};

use crate::aggregate_state::AggregateState;
use crate::key_filter::KeyFilter;

struct ProvisionalBatch<B> {
    batch: Stored<B>,
    /// For each row, the key of the upstream group that it derives from, if that is known.
    upstream_keys: Option<Stored<KeyValues>>,
}

/// The upstream keys of some rows that have been removed.
pub(super) struct RemovedRows {
    id: ReleaseId,
    keys: Option<Stored<KeyValues>>,
    /// See [`CumulativeRelease::may_expire`].
    pub may_expire: bool,
}

/// The cumulative input of a cell whose state is `S`.
pub(super) struct ProvisionalInput<S: AggregateState> {
    /// In each release, the spilled batches precede the others.
    batches: BTreeMap<ReleaseId, Vec<ProvisionalBatch<S::Batch>>>,
    /// The [summary](AggregateState::summarize_batch) of the spilled batches of each release.
    summaries: BTreeMap<ReleaseId, S::Batch>,
    storage: StateStorage,
    reservation: TableReservation,
    /// The size of what [`Self::enforce_budget`] can move to a file.
    resident_bytes: usize,
    /// The upstream keys of the rows that this cell has sent in a release with reset. A finalized
    /// release without an entry counts as finalized for all keys.
    finalized_keys: BTreeMap<ReleaseId, Vec<Stored<KeyValues>>>,
    /// The upstream cells whose last release [may expire](CumulativeRelease::may_expire).
    expiring_cells: BTreeSet<CellId>,
    /// Whether a checkpoint must save the other fields.
    pub is_dirty: bool,
}

/// An upstream aggregate's retraction of its releases up to `last_release`.
pub(super) struct Retraction<'a> {
    pub last_release: ReleaseId,
    /// Restricts it to some upstream groups.
    pub condition: Option<&'a KeyCondition>,
    /// `condition`, once it has been bound.
    pub filter: Option<KeyFilter>,
}

impl Retraction<'_> {
    fn covers(&self, release: &ReleaseId) -> bool {
        release.cell == self.last_release.cell && release.number <= self.last_release.number
    }

    /// Returns the retracted rows of `keys`.
    fn select_rows(&mut self, keys: &Stored<KeyValues>) -> Result<RowSelection, CellError> {
        let Some(condition) = self.condition else {
            return Ok(RowSelection::All);
        };
        let keys = keys.load_keys()?;
        let filter = match &mut self.filter {
            Some(filter) => filter,
            unbound => unbound.insert(KeyFilter::bind(condition, &keys.fields)?),
        };
        Ok(filter.match_columns(&keys.columns, keys.row_count)?.into())
    }
}

impl<S: AggregateState> ProvisionalInput<S> {
    pub fn new() -> Self {
        let storage = StateStorage::default();
        Self {
            batches: BTreeMap::new(),
            summaries: BTreeMap::new(),
            reservation: storage.memory.register_table(),
            storage,
            resident_bytes: 0,
            finalized_keys: BTreeMap::new(),
            expiring_cells: BTreeSet::new(),
            is_dirty: true,
        }
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.reservation = storage.memory.register_table();
        self.storage = storage;
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Returns batches that have the effect of all rows, in their order.
    pub fn list_batches(&self) -> Vec<&S::Batch> {
        let mut listed = Vec::new();
        for (id, batches) in &self.batches {
            listed.extend(self.summaries.get(id));
            listed.extend(batches.iter().filter_map(|rows| rows.batch.as_resident()));
        }
        listed
    }

    /// Adds `batch` in memory. [`Self::enforce_budget`] should follow.
    pub fn add_batch(&mut self, state: &S, batch: S::Batch, release: CumulativeRelease) {
        self.is_dirty = true;
        if release.may_expire {
            self.expiring_cells.insert(release.id.cell);
        } else {
            self.expiring_cells.remove(&release.id.cell);
        }
        let provisional = ProvisionalBatch {
            batch: Stored::Resident(batch),
            upstream_keys: release.keys.map(Stored::Resident),
        };
        self.resident_bytes += provisional.measure_resident_bytes(state);
        self.batches
            .entry(release.id)
            .or_default()
            .push(provisional);
    }

    /// Returns whether any row belongs to a group of this cell that `filter` selects.
    pub fn has_rows(&self, state: &S, filter: Option<&KeyFilter>) -> Result<bool, CellError> {
        let Some(filter) = filter else {
            return Ok(!self.is_empty());
        };
        for batch in self.list_batches() {
            if state.match_batch(batch, filter)?.count_set_bits() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes the rows that `select_rows` returns for each batch.
    /// Returns the upstream keys of the removed rows of each batch.
    fn remove_rows(
        &mut self,
        state: &S,
        mut select_rows: impl FnMut(
            &ReleaseId,
            &ProvisionalBatch<S::Batch>,
        ) -> Result<RowSelection, CellError>,
    ) -> Result<Vec<RemovedRows>, CellError> {
        let mut removed = Vec::new();
        let mut writer = LazyWriter::new(&self.storage);
        let mut changed_releases = BTreeSet::new();
        for (&id, batches) in &mut self.batches {
            let may_expire = self.expiring_cells.contains(&id.cell);
            for provisional in std::mem::take(batches) {
                let keys = match select_rows(&id, &provisional)? {
                    RowSelection::None => {
                        batches.push(provisional);
                        continue;
                    }
                    RowSelection::All => provisional.upstream_keys,
                    RowSelection::Some(mask) => {
                        let retained = !&mask;
                        let batch =
                            provisional
                                .batch
                                .filter_batch(state, &retained, &mut writer)?;
                        let keys = provisional.upstream_keys.as_ref();
                        let mut filter_keys = |mask| {
                            keys.map(|keys| keys.filter_keys(mask, &mut writer))
                                .transpose()
                        };
                        batches.push(ProvisionalBatch {
                            batch,
                            upstream_keys: filter_keys(&retained)?,
                        });
                        filter_keys(&mask)?
                    }
                };
                if provisional.batch.as_resident().is_none() {
                    changed_releases.insert(id);
                }
                removed.push(RemovedRows {
                    id,
                    keys,
                    may_expire,
                });
            }
        }
        self.batches.retain(|_, batches| !batches.is_empty());
        self.is_dirty |= !removed.is_empty();
        for id in changed_releases {
            self.rebuild_summary(state, id)?;
        }
        if writer.finish() {
            self.compact_files()?;
        }
        self.resident_bytes = self.measure_resident_bytes(state);
        Ok(removed)
    }

    /// Removes the rows of this cell's groups that `filter` selects, or all rows. Returns their
    /// upstream releases and keys.
    pub fn remove_groups(
        &mut self,
        state: &S,
        filter: Option<&KeyFilter>,
    ) -> Result<Vec<RemovedRows>, CellError> {
        self.remove_rows(state, |_, provisional| {
            Ok(match filter {
                Some(filter) => provisional
                    .batch
                    .read_batch(state, |batch| state.match_batch(batch, filter))?
                    .into(),
                None => RowSelection::All,
            })
        })
    }

    /// Records that a release with reset has sent the `removed` rows.
    pub fn finalize_rows(
        &mut self,
        removed: Vec<RemovedRows>,
        finalized_releases: &mut BTreeSet<ReleaseId>,
    ) {
        for RemovedRows { id, keys, .. } in removed {
            self.resident_bytes += keys.as_ref().map_or(0, Stored::measure_keys);
            let has_known_keys =
                finalized_releases.insert(id) || self.finalized_keys.contains_key(&id);
            match keys {
                Some(keys) if has_known_keys => {
                    self.finalized_keys.entry(id).or_default().push(keys);
                }
                _ => drop(self.finalized_keys.remove(&id)),
            }
        }
    }

    /// Removes the rows that `retraction` covers. A batch whose upstream keys are unknown is
    /// removed completely: the upstream aggregate still has its records, and sends them again.
    pub fn retract_rows(
        &mut self,
        state: &S,
        retraction: &mut Retraction<'_>,
    ) -> Result<(), CellError> {
        self.remove_rows(state, |release, provisional| {
            Ok(match &provisional.upstream_keys {
                _ if !retraction.covers(release) => RowSelection::None,
                Some(keys) => retraction.select_rows(keys)?,
                None => RowSelection::All,
            })
        })?;
        Ok(())
    }

    /// Forgets the finalized rows that `retraction` covers, and returns whether there were any.
    pub fn retract_finalized_rows(
        &mut self,
        retraction: &mut Retraction<'_>,
        finalized_releases: &mut BTreeSet<ReleaseId>,
    ) -> Result<bool, CellError> {
        let mut has_matches = false;
        let mut writer = LazyWriter::new(&self.storage);
        for release in finalized_releases.clone() {
            if !retraction.covers(&release) {
                continue;
            }
            let Some(batches) = self.finalized_keys.get_mut(&release) else {
                has_matches = true;
                if retraction.condition.is_none() {
                    finalized_releases.remove(&release);
                }
                continue;
            };
            has_matches |= remove_keys(batches, &mut writer, |keys| retraction.select_rows(keys))?;
            if batches.is_empty() {
                self.finalized_keys.remove(&release);
                finalized_releases.remove(&release);
            }
        }
        if writer.finish() {
            self.compact_files()?;
        }
        self.is_dirty |= has_matches;
        Ok(has_matches)
    }

    /// Removes the rows and the finalized keys of the upstream groups that have the value of `key`.
    pub fn erase_upstream_key(&mut self, state: &S, key: &ErasedKey) -> Result<(), CellError> {
        let select_rows = |keys: &Stored<KeyValues>| {
            let keys = keys.load_keys()?;
            Ok(match KeyFilter::for_erased_key(key, &keys.fields) {
                Some(filter) => filter.match_columns(&keys.columns, keys.row_count)?.into(),
                None => RowSelection::None,
            })
        };
        self.remove_rows(state, |_, provisional| {
            provisional
                .upstream_keys
                .as_ref()
                .map_or(Ok(RowSelection::None), select_rows)
        })?;
        let mut writer = LazyWriter::new(&self.storage);
        for batches in self.finalized_keys.values_mut() {
            remove_keys(batches, &mut writer, select_rows)?;
        }
        writer.finish();
        self.is_dirty = true;
        // The files may also have the value in blocks that were removed earlier.
        self.compact_files()
    }
}

/// Removes the rows that `select_rows` returns for each of `batches`. Returns whether there were any.
fn remove_keys(
    batches: &mut Vec<Stored<KeyValues>>,
    writer: &mut LazyWriter,
    mut select_rows: impl FnMut(&Stored<KeyValues>) -> Result<RowSelection, CellError>,
) -> Result<bool, CellError> {
    let mut has_matches = false;
    for keys in std::mem::take(batches) {
        let selection = select_rows(&keys)?;
        has_matches |= !matches!(selection, RowSelection::None);
        match selection {
            RowSelection::None => batches.push(keys),
            RowSelection::Some(mask) => batches.push(keys.filter_keys(&!&mask, writer)?),
            RowSelection::All => {}
        }
    }
    Ok(has_matches)
}

/// Some rows of a batch.
enum RowSelection {
    None,
    Some(BooleanBuffer),
    All,
}

impl From<BooleanBuffer> for RowSelection {
    fn from(mask: BooleanBuffer) -> Self {
        match mask.count_set_bits() {
            row_count if row_count == mask.len() => Self::All,
            0 => Self::None,
            _ => Self::Some(mask),
        }
    }
}
