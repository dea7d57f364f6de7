//! Opens format 1 state for a spec whose expressions have other types now.
//!
//! In format 1, a result of ints and literals such as `v * 0.5` was a float, and a decimal could
//! have another scale. Cells convert stored values as they load them. Stored keys do not record
//! their types, so they are rewritten here, once, before the cells are restored. The segment
//! numbers and encodings below are those of format 1, and never change.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_core::decimal::QUOTIENT_SCALE;
use weir_core::state::{
    self, BucketPage, BucketSnapshot, BucketTableChange, BucketWrite, Bytes, HISTORY_SEGMENT,
    SegmentId, StateChange, StateLayout, StateWriter, convert_number,
};
use weir_core::{CellError, Fields, ReleaseId, Role, Scalar, Type, Value};
use weir_spec::{Plan, Secrets};
use weir_store::{StoreError, SystemStore};

use super::checkpoint_metadata::{CheckpointMetadata, SavedCell};
use super::log_end::LogEnd;
use crate::error::{Incompatibility, SystemError};

pub(crate) type LayoutsByCell = BTreeMap<String, StateLayout>;

/// The layout settings that list key fields.
const KEY_SETTINGS: [&str; 2] = ["group_by", "by"];
/// The layout settings that list fields whose values the cell converts.
const VALUE_SETTINGS: [&str; 3] = ["set", "fill", "the fields that it keeps"];
const NULL_KEY: u128 = 1 << 127;
const PAGE_ROWS: usize = 4096;

/// A field that was a float or a computed decimal, and is a computed decimal of another type.
#[derive(Clone)]
struct TypeChange {
    name: String,
    stored: Type,
    current: Type,
    /// The stored key that each converted key came from.
    sources: HashMap<Scalar, Scalar>,
}

/// Compares two lists such as `a: int, b: float`, field by field. `None` if they differ other than
/// by type changes.
fn list_type_changes(stored: &str, current: &str) -> Option<Vec<Option<TypeChange>>> {
    let stored: Vec<&str> = stored.split(", ").collect();
    let current: Vec<&str> = current.split(", ").collect();
    if stored.len() != current.len() {
        return None;
    }
    let mut changes = Vec::new();
    for (stored, current) in stored.into_iter().zip(current) {
        if stored == current {
            changes.push(None);
            continue;
        }
        let (name, stored_type) = stored.rsplit_once(": ")?;
        let current: Type = current
            .strip_prefix(name)?
            .strip_prefix(": ")?
            .parse()
            .ok()?;
        let stored: Type = stored_type.parse().ok()?;
        if !current.is_computed_decimal()
            || !(stored == Type::Float || stored.is_computed_decimal())
        {
            return None;
        }
        changes.push(Some(TypeChange {
            name: name.to_owned(),
            stored,
            current,
            sources: HashMap::new(),
        }));
    }
    Some(changes)
}

/// The layout of the cell `name`, with no secret redacted, if `plan` has such a cell with state.
fn find_layout(plan: &Plan, name: &str) -> Option<StateLayout> {
    let node = plan
        .nodes
        .iter()
        .find(|node| node.name == name && matches!(node.built.role, Role::Cell(_)))?;
    Some(
        node.built
            .properties
            .layout
            .clone()
            .with_setting("type", &node.kind),
    )
}

/// The layout of each cell of `plan` that has state, by name.
pub(crate) fn collect_layouts(plan: &Plan) -> LayoutsByCell {
    plan.nodes
        .iter()
        .filter_map(|node| Some((node.name.clone(), find_layout(plan, &node.name)?)))
        .collect()
}

/// The `stored` layout as it is once its state has been converted for the `current` one.
fn upgrade_layout(stored: &StateLayout, current: &StateLayout) -> StateLayout {
    let mut upgraded = stored.clone();
    upgraded.rename_format_1_calls(current);
    for (key, value) in &mut upgraded.shape {
        let is_convertible =
            KEY_SETTINGS.contains(&key.as_str()) || VALUE_SETTINGS.contains(&key.as_str());
        if is_convertible && list_type_changes(value, current.get_setting(key)).is_some() {
            current.get_setting(key).clone_into(value);
        }
    }
    upgraded
}

/// Why a cell with the `current` layout cannot use state with the `stored` one, whose calls have
/// all seen every record.
fn find_incompatibility(stored: &StateLayout, current: &StateLayout) -> Option<String> {
    current.find_incompatibility(stored, &current.get_call_offsets(stored, &[], 1))
}

/// Whether the cell has format 1 state that is not read from files again.
fn has_format_1_state(saved: &SavedCell) -> bool {
    saved.is_format_1 && !saved.is_table
}

/// Gives each format 1 cell in `metadata` the layout that its state has after conversion for
/// `plan`.
pub(crate) fn upgrade_layouts(metadata: &mut CheckpointMetadata, plan: &Plan) {
    for (name, saved) in metadata
        .cells
        .iter_mut()
        .filter(|(_, saved)| has_format_1_state(saved))
    {
        if let Some(current) = find_layout(plan, name) {
            saved.layout = upgrade_layout(&saved.layout, &current);
        }
    }
}

/// Whether the log can be replayed with `saved_plan`, which converts the state, before a plan with
/// `new_layouts` starts. It cannot if that conversion fails, or if the new plan keeps a format 1
/// type by a cast.
pub(crate) fn allows_replay(
    metadata: &CheckpointMetadata,
    saved_plan: &Plan,
    new_layouts: &LayoutsByCell,
) -> bool {
    metadata
        .cells
        .iter()
        .filter(|(_, saved)| has_format_1_state(saved))
        .all(|(name, saved)| {
            if saved.is_empty() {
                return true;
            }
            let Some(replaying) = find_layout(saved_plan, name) else {
                return true;
            };
            let converted = upgrade_layout(&saved.layout, &replaying);
            let needs_old_types = new_layouts.get(name).is_some_and(|new| {
                find_incompatibility(&upgrade_layout(&saved.layout, new), new).is_none()
                    && find_incompatibility(&converted, new).is_some()
            });
            !needs_old_types && find_incompatibility(&converted, &replaying).is_none()
        })
}

impl TypeChange {
    /// Fails unless new records with the key's value will get the converted key, and no other key
    /// converts to it.
    fn convert_key(&mut self, stored: Value<'_>) -> Result<Scalar, CellError> {
        let converted = Scalar::from(convert_number(stored, self.current)?);
        let is_rounded_quotient = self.current.scale() >= QUOTIENT_SCALE
            && match stored {
                Value::Float(float) => format!("{float:.14e}").parse() != Ok(float),
                Value::Decimal(digits, scale) => scale < self.current.scale() && digits % 100 != 0,
                _ => false,
            };
        let source = self
            .sources
            .entry(converted.clone())
            .or_insert_with(|| stored.into());
        if is_rounded_quotient || source.as_value() != stored {
            let Self {
                name,
                stored: stored_type,
                current,
                ..
            } = self;
            return Err(CellError::State(format!(
                "the key `{name}` was {stored_type} and is now {current}, and its stored value {stored} is inexact; \
                 wrap the expression for `{name}` in `cast(… as {stored_type})` to keep its type"
            )));
        }
        Ok(converted)
    }
}

/// Rows of keys, with 128 bits for each field.
#[derive(Serialize, Deserialize)]
struct Format1Keys {
    row_count: usize,
    cells: Vec<u128>,
    arena: Bytes,
}

/// The change, if any, of each key field of one cell.
#[derive(Clone)]
struct KeyConverter(Vec<Option<TypeChange>>);

impl KeyConverter {
    /// Converts an entry that has a `Prefix`, then keys, then anything.
    fn convert_entry<Prefix: Serialize + DeserializeOwned>(
        &mut self,
        entry: &[u8],
    ) -> Result<Vec<u8>, CellError> {
        let ((prefix, mut keys), rest): ((Prefix, Format1Keys), _) = state::decode_prefix(entry)?;
        // The key of a window or a rollup has a timestamp before its fields.
        let width = keys
            .cells
            .len()
            .checked_div(keys.row_count)
            .unwrap_or(self.0.len());
        let first_field = width
            .checked_sub(self.0.len())
            .ok_or_else(|| CellError::State("a key lacks fields".into()))?;
        for key in keys.cells.chunks_mut(width) {
            for (cell, change) in key.iter_mut().skip(first_field).zip(&mut self.0) {
                let Some(change) = change.as_mut().filter(|_| *cell != NULL_KEY) else {
                    continue;
                };
                let stored = match change.stored {
                    Type::Float => Value::Float(f64::from_bits(*cell as u64)),
                    ty => Value::Decimal(*cell as i128, ty.scale()),
                };
                if let Scalar::Decimal(digits, _) = change.convert_key(stored)? {
                    *cell = digits as u128;
                }
            }
        }
        Ok([&state::encode(&(prefix, keys))?, rest].concat())
    }

    /// The converted entry, and the segment that it belongs in.
    fn convert_segment(
        &mut self,
        layout: &StateLayout,
        segment: SegmentId,
        entry: &[u8],
    ) -> Result<StateChange, CellError> {
        let is_session_window = !layout.get_setting("gap").is_empty();
        let converted = match (layout.get_setting("type"), segment) {
            (_, HISTORY_SEGMENT) => entry.to_vec(),
            ("aggregate", 0) => {
                let mut buffered_batches: Vec<(ReleaseId, Bytes)> = state::decode(entry)?;
                for (_, batch) in &mut buffered_batches {
                    *batch = self.convert_entry::<()>(batch)?.into();
                }
                state::encode(&buffered_batches)?
            }
            // A key's shard depends on its bits, so all groups move to one shard, which the cell
            // splits again.
            ("aggregate", 1) => {
                let (row_counts, _shard_count): ([u64; 3], usize) = state::decode(entry)?;
                state::encode(&(row_counts, 1_usize))?
            }
            ("aggregate", _) => {
                return Ok(StateChange::Append(2, self.convert_entry::<()>(entry)?));
            }
            ("window", 1) if is_session_window => self.convert_entry::<()>(entry)?,
            ("window", _) if is_session_window => entry.to_vec(),
            ("window", 2) | ("rollup", 2..) => self.convert_entry::<i64>(entry)?,
            ("window", 3) | ("lua", 1) | ("dedupe" | "delta", 0) => {
                self.convert_entry::<()>(entry)?
            }
            ("window" | "rollup" | "lua", _) => entry.to_vec(),
            (kind, _) => {
                return Err(CellError::State(format!(
                    "the keys of a `{kind}` cell cannot be converted"
                )));
            }
        };
        Ok(StateChange::Append(segment, converted))
    }

    /// Reads the page of a rollup table that starts at `cursor`, converts its keys, and advances
    /// `cursor`.
    fn convert_page(
        &mut self,
        snapshot: &mut dyn BucketSnapshot,
        table: &str,
        cursor: &mut (i64, Vec<u8>),
    ) -> Result<Option<BucketPage>, CellError> {
        let mut groups = snapshot.scan(table, (cursor.0, &cursor.1), i64::MAX, PAGE_ROWS)?;
        let Some(last) = groups.last() else {
            return Ok(None);
        };
        *cursor = (last.start, [&last.key[..], &[0]].concat());
        for group in &mut groups {
            let mut key: Vec<Scalar> = state::decode(&group.key)?;
            for (value, change) in key.iter_mut().zip(&mut self.0) {
                if let Some(change) = change {
                    *value = change.convert_key(value.as_value())?;
                }
            }
            group.key = state::encode(&key)?;
        }
        Ok(Some(BucketPage {
            groups,
            columns: Vec::new(),
        }))
    }

    /// Rewrites a rollup table without its result columns, which the cell's next checkpoint
    /// computes again.
    fn convert_table(
        mut self,
        mut snapshot: Box<dyn BucketSnapshot>,
        table: &'static str,
    ) -> BucketTableChange {
        let mut cursor = (i64::MIN, Vec::new());
        let pages = std::iter::from_fn(move || {
            self.convert_page(&mut *snapshot, table, &mut cursor)
                .transpose()
        });
        BucketTableChange {
            table,
            fields: Fields::default(),
            is_new: true,
            min_start: i64::MIN,
            writes: Box::new(pages.map(|page| page.map(BucketWrite::Upsert))),
            staged: None,
        }
    }
}

/// The changes that replace the state of the cell `name` with one that has converted keys.
fn convert_cell(
    store: &SystemStore,
    name: &str,
    layout: &StateLayout,
    tables: &[&'static str],
    mut converter: KeyConverter,
    secrets: &Secrets,
) -> Result<StateWriter, SystemError> {
    let mut entries = Vec::new();
    weir_core::state::StateBackend::restore_cell(store, name, &mut |segment, entry| {
        entries.push((segment, entry.to_vec()));
        Ok(())
    })?;
    let mut writer = StateWriter::default();
    writer.clear(0..=HISTORY_SEGMENT);
    let mut convert = || {
        for (segment, entry) in entries.drain(..) {
            writer
                .changes
                .push(converter.convert_segment(layout, segment, &entry)?);
            // After a reset, a rollup has no `select` text, and its tables are obsolete.
            if segment == 1
                && !tables.is_empty()
                && state::decode::<([u64; 3], i64, Option<String>)>(&entry)?
                    .2
                    .is_some()
            {
                for table in tables {
                    writer.bucket_changes.push(
                        converter
                            .clone()
                            .convert_table(store.create_bucket_store(name).open_snapshot()?, table),
                    );
                }
            }
        }
        Ok::<_, CellError>(())
    };
    convert().map_err(|error| Incompatibility::Format1Conversion {
        cell: name.to_owned(),
        reason: secrets.redact_for_display(&error.to_string()),
    })?;
    Ok(writer)
}

/// Rewrites the stored keys and layouts whose types differ in `plan`, in one transaction. It skips
/// the cells that are `dropped_cells`, and fails for any other whose state would be lost.
pub(crate) fn convert_keys(
    store: &SystemStore,
    plan: &Plan,
    dropped_cells: &BTreeSet<String>,
) -> Result<(), SystemError> {
    let Some(mut metadata) = CheckpointMetadata::read(store)? else {
        return Ok(());
    };
    let is_job = metadata.spec.is_none();
    let mut converted = Vec::new();
    let mut is_changed = false;
    for (name, saved) in metadata
        .cells
        .iter_mut()
        .filter(|(_, saved)| saved.is_format_1)
    {
        let Some(current) = find_layout(plan, name) else {
            continue;
        };
        if saved.is_table && find_incompatibility(&saved.layout, &current).is_some() {
            // The tables are then read from their files again.
            is_changed |= metadata.table_files_fingerprint.take().is_some();
        }
        if !has_format_1_state(saved) || dropped_cells.contains(name) {
            continue;
        }
        let upgraded = upgrade_layout(&saved.layout, &current);
        if let Some(reason) = find_incompatibility(&upgraded, &current) {
            if saved.is_empty() {
                continue;
            }
            return Err(Incompatibility::Format1Layout {
                cell: name.clone(),
                reason: plan.secrets.redact_for_display(&reason),
            }
            .into());
        }
        let list_changes =
            |key| list_type_changes(saved.layout.get_setting(key), current.get_setting(key));
        let mut changes = KEY_SETTINGS.into_iter().filter_map(list_changes);
        if let Some(changes) = changes.find(|changes| changes.iter().any(Option::is_some)) {
            if LogEnd::read(store)?.is_some()
                && store.read_log_entry(metadata.log_sequence + 1)?.is_some()
            {
                return Err(Incompatibility::Format1GroupLog { cell: name.clone() }.into());
            }
            let node = plan
                .nodes
                .iter()
                .find(|node| node.name == *name)
                .filter(|_| !is_job);
            let tables = node.map_or(&[][..], |node| &node.built.properties.granularities);
            converted.push((
                name.clone(),
                convert_cell(
                    store,
                    name,
                    &current,
                    tables,
                    KeyConverter(changes),
                    &plan.secrets,
                )?,
            ));
        }
        if upgraded != saved.layout {
            saved.layout = upgraded.redact(|text| plan.secrets.redact_for_storage(text));
            is_changed = true;
        }
    }
    if !is_changed {
        return Ok(());
    }
    store.commit(|commit| {
        for (name, state) in converted {
            commit.save_cell(&name, state)?;
        }
        commit.set_metadata(state::encode(&metadata)?)?;
        Ok::<_, StoreError>(())
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_change(stored: &str, current: &str) -> TypeChange {
        list_type_changes(&format!("k: {stored}"), &format!("k: {current}"))
            .unwrap()
            .remove(0)
            .unwrap()
    }

    #[test]
    fn key_that_is_a_rounded_quotient_is_refused() {
        let mut float_key = build_change("float", "decimal(38,18)");
        assert_eq!(
            float_key.convert_key(Value::Float(0.1)).unwrap(),
            Scalar::Decimal(10_i128.pow(17), 18)
        );
        assert!(float_key.convert_key(Value::Float(1.0 / 3.0)).is_err());

        let mut decimal_key = build_change("decimal(38,8)", "decimal(38,18)");
        assert!(
            decimal_key
                .convert_key(Value::Decimal(12_500_000, 8))
                .is_ok()
        );
        assert!(
            decimal_key
                .convert_key(Value::Decimal(33_333_333, 8))
                .is_err()
        );
    }

    #[test]
    fn two_keys_that_would_become_one_are_refused() {
        let mut change = build_change("float", "decimal(38,1)");
        assert!(change.convert_key(Value::Float(0.3)).is_ok());
        assert!(change.convert_key(Value::Float(0.1 + 0.2)).is_err());
    }

    #[test]
    fn change_of_a_declared_type_is_not_converted() {
        assert!(list_type_changes("k: float", "k: decimal(12,2)").is_none());
        assert!(list_type_changes("k: int", "k: decimal(38,1)").is_none());
    }
}
