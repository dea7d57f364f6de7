//! Computes and merges partial results, for `parallel` and for distributed runs.

use std::ops::Range;

use indexmap::IndexSet;
use mlua::Value;
use weir_core::RowErrors;

use super::{Chains, Progress};
use crate::error::ScriptError;
use crate::input::InputBatch;
use crate::interpreter::Timeout;
use crate::owned_value::OwnedValue;

impl Chains {
    /// Returns the output of the first `reduce` of the chain `id`, if any. This consumes the chain.
    pub fn reduce_chain(&self, id: u32) -> Result<Option<OwnedValue>, ScriptError> {
        let interpreter = &self.interpreter;
        self.convert_result(self.merge_deferred(id))?;
        let reduced = interpreter.call_with_timeout("reduce_chain", Timeout::PerGroup, id + 1);
        match self.convert_result(reduced)? {
            Value::Nil => Ok(None),
            partial => self
                .convert_result(interpreter.converter.export_graph(&partial))
                .map(Some),
        }
    }

    fn merge_partial(&self, id: u32, partial: Option<&OwnedValue>) -> mlua::Result<()> {
        let interpreter = &self.interpreter;
        let value = interpreter.import_value(partial.unwrap_or(&OwnedValue::Nil))?;
        interpreter.call_with_timeout("merge_value", Timeout::PerGroup, (id + 1, value))
    }

    /// Retries the merge of the partial results of the group `id` in `self.unmerged`.
    pub(super) fn merge_deferred(&self, id: u32) -> mlua::Result<()> {
        if let Some(partials) = self.unmerged.get(&id) {
            for partial in partials {
                self.merge_partial(id, Some(partial))?;
            }
        }
        Ok(())
    }

    /// Merges `partials[n]` into the chain `ids[n]`, in one transaction. If any merge fails, the
    /// transaction is rolled back and the result is false.
    pub fn try_merge(
        &mut self,
        ids: &[u32],
        partials: &[Option<OwnedValue>],
    ) -> Result<bool, ScriptError> {
        self.commit_transaction()?;
        for (&id, partial) in ids.iter().zip(partials) {
            if let Err(error) = self.convert_result(self.merge_partial(id, partial.as_ref())) {
                self.roll_back(Some(&error))?;
                return Ok(false);
            }
        }
        self.add_groups(ids);
        Ok(true)
    }

    /// Merges a `partial` whose records are not available for a retry. If the merge fails,
    /// `partial` is added to `self.unmerged`.
    pub fn merge_or_defer(
        &mut self,
        id: u32,
        partial: Option<OwnedValue>,
    ) -> Result<(), ScriptError> {
        if !self.try_merge(&[id], std::slice::from_ref(&partial))? {
            self.unmerged.entry(id).or_default().extend(partial);
        }
        Ok(())
    }

    /// Merges the partial chain of each distinct id in `ids` into the group's chain.
    fn merge_partial_chains(&self, ids: &[u32]) -> mlua::Result<()> {
        let distinct_ids: IndexSet<u32> = ids.iter().copied().collect();
        for id in distinct_ids {
            self.interpreter.call_with_timeout::<()>(
                "merge_partial_chain",
                Timeout::PerGroup,
                id + 1,
            )?;
        }
        Ok(())
    }

    /// Reduces `rows` in one partial chain per group and merges those chains, in one transaction.
    fn run_transaction(
        &self,
        input: &InputBatch,
        ids: &[u32],
        rows: Range<usize>,
    ) -> Result<Progress, ScriptError> {
        self.commit_transaction()?;
        let mut progress = self.push_rows(input, rows.clone())?;
        if progress.error.is_none() {
            progress.error = self
                .convert_result(self.merge_partial_chains(&ids[rows]))
                .err();
        }
        self.call_builtin::<()>("clear_partial_chains")?;
        if let Some(error) = &progress.error {
            self.roll_back(Some(error))?;
        }
        Ok(progress)
    }

    /// Reduces and merges `input` sequentially, in place of the parallel stage. Adds an error for
    /// each record that fails or whose merge fails, and returns the number of folded records.
    pub(super) fn reduce_and_merge_rows(
        &mut self,
        input: &InputBatch,
        ids: &[u32],
        errors: &mut RowErrors,
    ) -> Result<u64, ScriptError> {
        let mut folded_count = 0;
        // A stack: the last range has the earliest rows.
        let mut pending_ranges = Vec::new();
        pending_ranges.push(0..ids.len());
        while let Some(rows) = pending_ranges.pop() {
            if rows.is_empty() {
                continue;
            }
            let progress = self.run_transaction(input, ids, rows.clone())?;
            let failed_row = progress.end_row;
            match progress.error {
                None => {
                    folded_count += progress.folded_count;
                    self.add_groups(&ids[rows]);
                }
                Some(error) if rows.len() == 1 => {
                    errors.push(rows.start, error.reason, error.message)
                }
                Some(_) if failed_row < rows.end => {
                    pending_ranges.extend([
                        failed_row + 1..rows.end,
                        failed_row..failed_row + 1,
                        rows.start..failed_row,
                    ]);
                }
                // A merge has failed, so bisection finds the record.
                Some(_) => {
                    let middle = rows.start.midpoint(rows.end);
                    pending_ranges.extend([middle..rows.end, rows.start..middle]);
                }
            }
        }
        Ok(folded_count)
    }
}
