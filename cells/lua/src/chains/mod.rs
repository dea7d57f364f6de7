//! The operator chains of all groups, in one interpreter. `lua/stream.lua` is the Lua side.
//!
//! The *fold* of a chain is its first stateful operator. A script may modify its accumulator or a
//! variable and then fail, so each record, merge and release is a transaction that the undo log of
//! `lua/undo.lua` can roll back. Group ids start at 0 in Rust and at 1 in Lua.

mod checkpoint;
mod merge;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

pub use checkpoint::{SavedAccumulator, Snapshot};
use mlua::{FromLuaMulti, Value};
use weir_core::{Records, RowErrors};

use crate::cursor;
use crate::error::ScriptError;
use crate::input::{InputBatch, convert_records};
use crate::interpreter::{Interpreter, Timeout};
use crate::owned_value::OwnedValue;

/// The number of records that are converted to Lua at a time, so that they stay in the CPU cache.
const CHUNK_ROWS: usize = 1024;

/// The input and the error handling of the chains in an interpreter.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Folds records. The first error ends the run, so the undo log is disabled.
    FoldUntilFailure,
    /// Folds records, and rolls back each record that fails.
    Fold,
    /// Merges partial results.
    Merge,
}

/// The outcome of pushing rows to their chains, which stops at the first error.
struct Progress {
    /// The number of rows that have reached their fold.
    folded_count: u64,
    /// The row that failed, or else the end of the rows.
    end_row: usize,
    error: Option<ScriptError>,
}

pub struct Chains {
    pub interpreter: Interpreter,
    mode: Mode,
    /// By group id: whether the group has had a record that was not rejected.
    has_records: Vec<bool>,
    /// By group id: the partial results that could not be merged. Each release retries them.
    pub unmerged: BTreeMap<u32, Vec<OwnedValue>>,
}

impl Chains {
    pub fn new(interpreter: Interpreter, mode: Mode) -> Result<Self, ScriptError> {
        interpreter.convert_result(interpreter.set_merging(mode == Mode::Merge))?;
        interpreter.convert_result(interpreter.set_logging(mode != Mode::FoldUntilFailure))?;
        Ok(Self {
            interpreter,
            mode,
            has_records: Vec::new(),
            unmerged: BTreeMap::new(),
        })
    }

    fn convert_result<T>(&self, result: mlua::Result<T>) -> Result<T, ScriptError> {
        self.interpreter.convert_result(result)
    }

    fn run_without_memory_limit<T>(
        &self,
        operation: impl FnOnce() -> mlua::Result<T>,
    ) -> Result<T, ScriptError> {
        self.convert_result(self.interpreter.without_memory_limit(operation))
    }

    /// Calls the built-in function `name`, which has no parameters and runs no code of the script.
    fn call_builtin<R: FromLuaMulti>(&self, name: &str) -> Result<R, ScriptError> {
        self.convert_result(self.interpreter.call_unlimited(name, ()))
    }

    /// Commits the current transaction and starts the next.
    fn commit_transaction(&self) -> Result<(), ScriptError> {
        self.call_builtin("commit")
    }

    /// Rolls back the current transaction. `error` is the error that ended it, if any.
    fn roll_back(&self, error: Option<&ScriptError>) -> Result<(), ScriptError> {
        self.call_builtin::<()>("roll_back")?;
        // Lua's string buffers fail without first collecting garbage, so the garbage of this
        // transaction would make the next one fail.
        if error.is_some_and(|error| error.is_out_of_memory) {
            self.run_without_memory_limit(|| self.interpreter.lua.gc_collect())?;
        }
        Ok(())
    }

    /// Drops all chains.
    pub fn clear(&mut self) -> Result<(), ScriptError> {
        self.has_records.clear();
        self.unmerged.clear();
        self.call_builtin("clear_chains")
    }

    /// Drops the chain `id`, so that the next record of its group starts a new one.
    pub fn remove_chain(&mut self, id: u32) -> Result<(), ScriptError> {
        if let Some(has_records) = self.has_records.get_mut(id as usize) {
            *has_records = false;
        }
        self.unmerged.remove(&id);
        self.commit_transaction()?;
        self.convert_result(self.interpreter.call_unlimited("remove_chain", id + 1))
    }

    /// Gives the chain `ids[n]` the id `n`, and drops the other chains.
    pub fn retain_chains(&mut self, ids: &[u32]) -> Result<(), ScriptError> {
        let lua_ids: Vec<_> = ids.iter().map(|id| id + 1).collect();
        self.commit_transaction()?;
        self.convert_result(
            self.interpreter
                .call_unlimited::<()>("retain_chains", lua_ids),
        )?;
        let has_records = |&id: &u32| self.has_records.get(id as usize) == Some(&true);
        self.has_records = ids.iter().map(has_records).collect();
        let mut unmerged = std::mem::take(&mut self.unmerged);
        for (new_id, old_id) in (0..).zip(ids) {
            self.unmerged
                .extend(unmerged.remove(old_id).map(|partials| (new_id, partials)));
        }
        Ok(())
    }

    /// Whether the group `id` exists, which requires a record that was not rejected.
    pub fn has_records(&self, id: u32) -> bool {
        self.has_records.get(id as usize) == Some(&true) || self.unmerged.contains_key(&id)
    }

    /// Counts the ids for which [`Self::has_records`] is true.
    pub fn count_groups(&self) -> usize {
        let is_only_unmerged = |&&id: &&u32| self.has_records.get(id as usize) != Some(&true);
        let folded_count = self
            .has_records
            .iter()
            .filter(|&&has_records| has_records)
            .count();
        folded_count + self.unmerged.keys().filter(is_only_unmerged).count()
    }

    fn add_groups(&mut self, ids: &[u32]) {
        for &id in ids {
            if self.has_records.len() <= id as usize {
                self.has_records.resize(id as usize + 1, false);
            }
            self.has_records[id as usize] = true;
        }
    }

    /// Pushes `rows` of `input` to their chains. An error of the script is part of the result.
    fn push_rows(&self, input: &InputBatch, rows: Range<usize>) -> Result<Progress, ScriptError> {
        let interpreter = &self.interpreter;
        self.convert_result(interpreter.cursor.raw_set(cursor::ROW, rows.start + 1))?;
        self.convert_result(interpreter.cursor.raw_set(cursor::FOLDED_COUNT, 0))?;
        let arguments = (&input.columns, &input.group_ids, rows.end);
        let result =
            interpreter.call_with_timeout::<()>("push_rows", Timeout::PerRecord, arguments);
        let error = self.convert_result(result).err();
        let end_row = match error {
            Some(_) => self.convert_result(interpreter.cursor.raw_get::<usize>(cursor::ROW))? - 1,
            None => rows.end,
        };
        Ok(Progress {
            folded_count: self.convert_result(interpreter.cursor.raw_get(cursor::FOLDED_COUNT))?,
            end_row,
            error,
        })
    }

    /// Folds row `n` of `records` into the chain `ids[n]`, and adds the failed rows to `errors`.
    /// Returns the number of records that were neither filtered nor rejected.
    pub fn fold_records(
        &mut self,
        records: &Records,
        ids: &[u32],
        errors: &mut RowErrors,
    ) -> Result<u64, ScriptError> {
        let mut folded_count = 0;
        for (chunk_index, chunk_ids) in ids.chunks(CHUNK_ROWS).enumerate() {
            let start = chunk_index * CHUNK_ROWS;
            let chunk = records.slice(start, chunk_ids.len());
            let input =
                self.convert_result(convert_records(&self.interpreter, &chunk, chunk_ids))?;
            let mut chunk_errors = RowErrors::default();
            folded_count += match self.mode {
                Mode::Merge => self.reduce_and_merge_rows(&input, chunk_ids, &mut chunk_errors)?,
                _ => self.fold_rows(&input, chunk_ids, &mut chunk_errors)?,
            };
            errors.extend_mapped(chunk_errors, |row| start + row);
            if self.mode == Mode::FoldUntilFailure && !errors.is_empty() {
                break;
            }
        }
        Ok(folded_count)
    }

    fn fold_rows(
        &mut self,
        input: &InputBatch,
        ids: &[u32],
        errors: &mut RowErrors,
    ) -> Result<u64, ScriptError> {
        let mut folded_count = 0;
        let mut next_row = 0;
        let mut retried_row = None;
        self.commit_transaction()?;
        while next_row < ids.len() {
            let progress = self.push_rows(input, next_row..ids.len())?;
            folded_count += progress.folded_count;
            self.add_groups(&ids[next_row..progress.end_row]);
            let Some(error) = progress.error else {
                break;
            };
            let failed_row = progress.end_row;
            if self.mode == Mode::FoldUntilFailure {
                errors.push(failed_row, error.reason, error.message);
                break;
            }
            self.roll_back(Some(&error))?;
            if error.is_out_of_memory && retried_row != Some(failed_row) {
                // The cause may be garbage of earlier records, which the rollback has collected.
                retried_row = Some(failed_row);
                next_row = failed_row;
            } else {
                errors.push(failed_row, error.reason, error.message);
                next_row = failed_row + 1;
            }
        }
        Ok(folded_count)
    }

    /// Returns the accumulator of the chain `id`, and whether it is initialized.
    fn get_accumulator(&self, id: u32) -> mlua::Result<(Value, bool)> {
        self.interpreter.call_unlimited("get_accumulator", id + 1)
    }

    /// Returns the accumulator of the chain `id` as a tree, if it exists and can be exported.
    pub fn read_accumulator(&self, id: u32) -> Option<OwnedValue> {
        let interpreter = &self.interpreter;
        let (value, _) = self.get_accumulator(id).ok()?;
        interpreter
            .without_memory_limit(|| interpreter.converter.export_tree(&value))
            .ok()
    }

    /// Runs the operators after the fold of the chain `id`, and returns the results. All side
    /// effects are rolled back.
    pub fn compute_results(&self, id: u32) -> Result<Vec<OwnedValue>, ScriptError> {
        let interpreter = &self.interpreter;
        let had_variables = interpreter.has_variables();
        self.commit_transaction()?;
        self.convert_result(interpreter.set_logging(true))?;
        // Accumulators that fill the `memory` setting must still be releasable.
        let memory_limit = interpreter.script.memory_limit.saturating_mul(2);
        let results = interpreter.with_memory_limit(memory_limit, || {
            self.merge_deferred(id)?;
            let list =
                interpreter.call_with_timeout("compute_results", Timeout::PerGroup, id + 1)?;
            interpreter.converter.export_tree(&list)
        });
        let results = self.convert_result(results);
        self.roll_back(results.as_ref().err())?;
        self.convert_result(interpreter.set_logging(self.mode != Mode::FoldUntilFailure))?;
        self.convert_result(interpreter.set_has_variables(had_variables))?;
        match results? {
            OwnedValue::List(results) => Ok(results),
            _ => Ok(Vec::new()),
        }
    }
}
