//! Saves and restores chains.
//!
//! Each accumulator is saved as plain data, which a modified script can also read. If the script
//! has variables, or an accumulator contains functions or metatables, a snapshot of the whole
//! interpreter is saved as well. Only identical code can resume a snapshot.

use std::collections::BTreeMap;

use mlua::{LuaString, Value};
use serde::{Deserialize, Serialize};
use weir_core::state::Bytes;

use super::Chains;
use crate::error::ScriptError;
use crate::interpreter::{Interpreter, Timeout};
use crate::owned_value::OwnedValue;

/// The stored state of a chain's fold.
#[derive(Serialize, Deserialize)]
pub struct SavedAccumulator {
    value: OwnedValue,
    /// False for a `reduce` that has not received its first value.
    is_initialized: bool,
}

/// The whole state of a group of a script without variables. Part of the stored format.
#[derive(Serialize, Deserialize)]
pub struct ExportedGroup {
    accumulator: Option<SavedAccumulator>,
    unmerged: Vec<OwnedValue>,
}

/// All objects that a script can reach, and the identity of the code that created them.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    main_file: String,
    /// The fingerprint of each file that was loaded, by file name.
    fingerprints: BTreeMap<String, u64>,
    arguments: Vec<OwnedValue>,
    /// The output of `lua/snapshot.lua`.
    objects: Bytes,
}

impl Snapshot {
    /// Whether the script of `interpreter` has the code and the arguments of the snapshot.
    fn matches_script(&self, interpreter: &Interpreter) -> bool {
        let is_unchanged = |(file_name, fingerprint): (&String, &u64)| {
            let compiled = interpreter.loader.compile_file(&interpreter.lua, file_name);
            compiled.is_ok_and(|compiled| compiled.fingerprint == *fingerprint)
        };
        self.main_file == interpreter.script.file_name
            && self.arguments == interpreter.script.arguments
            && self.fingerprints.iter().all(is_unchanged)
    }
}

impl Chains {
    /// Returns the accumulator of the chain `id`, or `None` if the chain has had no record.
    pub fn save_accumulator(&self, id: u32) -> Result<Option<SavedAccumulator>, ScriptError> {
        if self.has_records.get(id as usize) != Some(&true) {
            return Ok(None);
        }
        self.run_without_memory_limit(|| {
            let (value, is_initialized) = self.get_accumulator(id)?;
            let value = self.export_accumulator(&value)?;
            Ok(Some(SavedAccumulator {
                value,
                is_initialized,
            }))
        })
    }

    /// Exports `value`. If it is not plain data, this requests a snapshot, and returns the part of
    /// `value` that a modified script can use.
    fn export_accumulator(&self, value: &Value) -> mlua::Result<OwnedValue> {
        let interpreter = &self.interpreter;
        if let Ok(exported) = interpreter.converter.export_graph(value) {
            return Ok(exported);
        }
        interpreter.set_has_variables(true)?;
        match self.convert_result(interpreter.converter.export_graph_lossy(value)) {
            Ok(exported) => Ok(exported),
            Err(error) => Ok(OwnedValue::Failed(format!(
                "the accumulator was lost when the script changed, because of {error}"
            ))),
        }
    }

    pub fn restore_accumulator(
        &mut self,
        id: u32,
        saved: SavedAccumulator,
    ) -> Result<(), ScriptError> {
        self.unmerged.remove(&id);
        if matches!(saved.value, OwnedValue::Failed(_)) {
            self.unmerged.insert(id, vec![saved.value]);
            return Ok(());
        }
        let interpreter = &self.interpreter;
        self.run_without_memory_limit(|| {
            let value = interpreter.import_value(&saved.value)?;
            let arguments = (id + 1, value, saved.is_initialized);
            interpreter.call_with_timeout::<()>("set_accumulator", Timeout::PerRecord, arguments)
        })?;
        self.add_groups(&[id]);
        self.commit_transaction()
    }

    /// Returns `None` if the group `id` does not exist. The result is incomplete if the interpreter
    /// has variables afterwards.
    pub fn export_group(&self, id: u32) -> Result<Option<ExportedGroup>, ScriptError> {
        if !self.has_records(id) {
            return Ok(None);
        }
        Ok(Some(ExportedGroup {
            accumulator: self.save_accumulator(id)?,
            unmerged: self.unmerged.get(&id).cloned().unwrap_or_default(),
        }))
    }

    /// Creates the group `id` from `group`.
    pub fn import_group(&mut self, id: u32, group: ExportedGroup) -> Result<(), ScriptError> {
        if let Some(accumulator) = group.accumulator {
            self.restore_accumulator(id, accumulator)?;
        }
        if !group.unmerged.is_empty() {
            self.unmerged.entry(id).or_default().extend(group.unmerged);
        }
        Ok(())
    }

    pub fn save_snapshot(&self) -> Result<Snapshot, ScriptError> {
        let script = &self.interpreter.script;
        let objects: LuaString = self.call_builtin("save_snapshot")?;
        let mut fingerprints = BTreeMap::new();
        for (file_name, compiled) in script.compiled_files.lock().iter() {
            fingerprints.insert(file_name.clone(), compiled.fingerprint);
        }
        Ok(Snapshot {
            main_file: script.file_name.clone(),
            fingerprints,
            arguments: script.arguments.clone(),
            objects: objects.as_bytes().to_vec().into(),
        })
    }

    /// Replaces the interpreter with the one in `snapshot`. Returns false, and changes nothing, if
    /// the code or the arguments of the script have changed.
    pub fn restore_snapshot(&mut self, snapshot: &Snapshot) -> Result<bool, ScriptError> {
        let interpreter = Interpreter::without_script(&self.interpreter.script)?;
        if !snapshot.matches_script(&interpreter) {
            return Ok(false);
        }
        // The snapshot also has the accumulators that could not be saved as data.
        let failed_ids: Vec<_> = self.unmerged.keys().copied().collect();
        let mut restored = Self::new(interpreter, self.mode)?;
        restored.has_records = std::mem::take(&mut self.has_records);
        restored.add_groups(&failed_ids);
        *self = restored;
        let interpreter = &self.interpreter;
        self.run_without_memory_limit(|| {
            let objects = interpreter.lua.create_string(&snapshot.objects[..])?;
            interpreter.call_unlimited::<()>("restore_snapshot", objects)?;
            interpreter.set_has_variables(true)
        })?;
        self.commit_transaction()?;
        Ok(true)
    }
}
