//! Joins each record with the buckets that match it.

use arrow_array::{Array, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::take::take_arrays;
use weir_aggregate::{Evaluation, FailedGroup, Selection, reject_groups};
use weir_core::expr::Expr;
use weir_core::state::{SegmentId, StateWriter};
use weir_core::{
    Cell, CellError, CellState, Context, Input, Output, Records, RejectReason, Rejecter, RowErrors,
    Unmatched, Workers,
};
use weir_state::all_ids;

use super::lookup::{BucketLookup, CandidateBuckets};

/// The maximum number of records that one call of `poll_output` joins.
const MAX_RECORDS_PER_POLL: usize = 4096;

/// The evaluated candidate buckets of some records.
struct MatchedBuckets {
    record_count: usize,
    /// The rollup's results, with one row for each candidate.
    evaluation: Evaluation,
    /// For each candidate, the index of the record that selected it.
    record_indexes: Vec<u32>,
    /// The candidates that neither `having` nor `on` excludes, in ascending order.
    matches: Vec<usize>,
}

/// The output rows before `select`.
struct Pairs {
    /// The record of each pair, in ascending order.
    record_indexes: Vec<u32>,
    /// The candidate of each pair, or null for a record that `unmatched = "keep"` retains.
    bucket_indexes: UInt32Array,
    /// The records that `unmatched = "drop"` filters out.
    dropped_records: Vec<usize>,
}

pub struct RollupJoinCell {
    pub name: String,
    pub lookup: BucketLookup,
    /// A condition over the record's columns followed by the rollup's columns.
    pub on: Option<Expr>,
    /// Expressions over the same columns as `on`.
    pub select: Vec<Expr>,
    pub unmatched: Unmatched,
    pub rejecter: Rejecter,
    /// The records of the current batch that have not been joined yet.
    pub pending_records: Option<Records>,
}

impl RollupJoinCell {
    fn rollup_selection(&self) -> &Selection {
        &self.lookup.rollup.query.selection
    }

    /// Evaluates the results of `candidates`, then the rollup's `having`, and then `on`.
    fn match_buckets(
        &self,
        records: &Records,
        candidates: CandidateBuckets,
    ) -> Result<MatchedBuckets, CellError> {
        let selection = self.rollup_selection();
        let ids = all_ids(candidates.record_indexes.len());
        let mut columns = vec![candidates.unit_names];
        columns.extend(candidates.keys.decode(&ids));
        let mut evaluation = selection.evaluate(columns, &candidates.accumulators, &ids)?;
        selection.evaluate_having(&mut evaluation)?;
        let mut matches: Vec<usize> = (0..ids.len())
            .filter(|&bucket| evaluation.is_included(bucket))
            .collect();
        if let Some(on) = &self.on {
            let record_indexes = candidates.record_indexes.clone().into();
            let mut inputs = records.take(&record_indexes)?.columns;
            evaluation.failures.shift_columns(inputs.len());
            inputs.extend(selection.get_all_rows(&evaluation).columns);
            let is_match = evaluation.failures.evaluate_condition(on, &inputs)?;
            matches.retain(|&bucket| is_match.value(bucket));
        }
        Ok(MatchedBuckets {
            record_count: candidates.record_count,
            evaluation,
            record_indexes: candidates.record_indexes,
            matches,
        })
    }

    /// Pairs each record with its matching buckets, and applies `unmatched` to the other records.
    fn pair_records(&self, buckets: &MatchedBuckets, record_errors: &mut RowErrors) -> Pairs {
        let mut record_indexes = Vec::new();
        let mut bucket_indexes = Vec::new();
        let mut dropped_records = Vec::new();
        let mut matches = buckets.matches.iter().copied().peekable();
        for record in 0..buckets.record_count {
            let is_of_record = |&bucket: &usize| buckets.record_indexes[bucket] == record as u32;
            while let Some(bucket) = matches.next_if(is_of_record) {
                bucket_indexes.push(Some(bucket as u32));
            }
            let has_match = bucket_indexes.len() > record_indexes.len();
            if !has_match {
                match self.unmatched {
                    Unmatched::Keep => bucket_indexes.push(None),
                    Unmatched::Drop => dropped_records.push(record),
                    Unmatched::Reject => {
                        let message = "no bucket matches the record".to_owned();
                        record_errors.push(record, RejectReason::Unmatched, message);
                    }
                }
            }
            record_indexes.resize(bucket_indexes.len(), record as u32);
        }
        Pairs {
            record_indexes,
            bucket_indexes: bucket_indexes.into(),
            dropped_records,
        }
    }

    /// Evaluates `select` for each of `pairs`. Adds the pairs whose bucket or expressions fail to
    /// `pair_errors`.
    fn evaluate_select(
        &self,
        records: &Records,
        evaluation: &Evaluation,
        pairs: &Pairs,
        pair_errors: &mut RowErrors,
    ) -> Result<Records, CellError> {
        let mut inputs = records.take(&pairs.record_indexes.clone().into())?;
        let bucket_columns = self.rollup_selection().get_all_rows(evaluation).columns;
        let bucket_columns = take_arrays(&bucket_columns, &pairs.bucket_indexes, None)?;
        inputs.columns.extend(bucket_columns);
        if !evaluation.failures.is_empty() {
            for (pair, bucket) in pairs.bucket_indexes.iter().enumerate() {
                if let Some(bucket) = bucket
                    && let Some(cause) = evaluation.failures.get_cause(bucket as usize)
                {
                    pair_errors.push(pair, RejectReason::Expression, cause.to_owned());
                }
            }
        }
        let mut columns = Vec::with_capacity(self.select.len());
        for expression in &self.select {
            columns.push(expression.evaluate_records(&inputs, pair_errors)?);
        }
        Ok(inputs.with_columns(columns))
    }

    /// Adds each record without a valid pair to `record_errors`. Returns the failed pairs of the
    /// other records, each with its record as `row`.
    fn attribute_pair_errors(
        &self,
        buckets: &MatchedBuckets,
        pairs: &Pairs,
        valid_pairs: &BooleanBuffer,
        pair_errors: RowErrors,
        record_errors: &mut RowErrors,
    ) -> Vec<FailedGroup> {
        let mut has_valid_pair = vec![false; buckets.record_count];
        for pair in valid_pairs.set_indices() {
            has_valid_pair[pairs.record_indexes[pair] as usize] = true;
        }
        let mut failed_groups = Vec::new();
        for error in pair_errors.into_rows() {
            let pair = error.row;
            let record = pairs.record_indexes[pair] as usize;
            if pairs.bucket_indexes.is_null(pair) {
                record_errors.push(record, error.reason, error.message);
                continue;
            }
            let bucket = pairs.bucket_indexes.value(pair) as usize;
            let mut group = self.rollup_selection().describe_failure(
                &buckets.evaluation,
                bucket,
                &error.message,
            );
            if has_valid_pair[record] {
                group.row = record;
                failed_groups.push(group);
            } else {
                record_errors.push(record, error.reason, group.message);
            }
        }
        failed_groups
    }

    /// Joins the leading `records`, and returns their number.
    ///
    /// A row that fails is rejected, and the record's other rows are emitted. If all rows of a
    /// record fail, the record itself is rejected.
    fn join_records(&self, records: &Records, output: &mut Output) -> Result<usize, CellError> {
        let mut record_errors = RowErrors::default();
        let candidates = self.lookup.find_candidates(records, &mut record_errors)?;
        let buckets = self.match_buckets(records, candidates)?;
        let pairs = self.pair_records(&buckets, &mut record_errors);
        let pair_count = pairs.record_indexes.len();

        let mut pair_errors = RowErrors::default();
        let rows = self.evaluate_select(records, &buckets.evaluation, &pairs, &mut pair_errors)?;
        let valid_pairs = pair_errors.valid_row_mask(pair_count);
        let mut failed_groups = self.attribute_pair_errors(
            &buckets,
            &pairs,
            &valid_pairs,
            pair_errors,
            &mut record_errors,
        );

        let valid_records = record_errors.valid_row_mask(buckets.record_count);
        let filtered_count = pairs
            .dropped_records
            .iter()
            .filter(|&&record| valid_records.value(record))
            .count();
        output.counts.filtered += filtered_count as u64;
        output.counts.passed += (valid_records.count_set_bits() - filtered_count) as u64;
        self.rejecter.reject_rows(records, record_errors, output);
        failed_groups.retain(|group| valid_records.value(group.row));
        reject_groups(
            &self.name,
            &records.origin,
            &failed_groups,
            |record| records.sequence_numbers.get(record),
            output,
        );
        let is_emitted = BooleanBuffer::collect_bool(pair_count, |pair| {
            valid_pairs.value(pair) && valid_records.value(pairs.record_indexes[pair] as usize)
        });
        output.emit_records(rows.filter(&is_emitted)?);
        Ok(buckets.record_count)
    }
}

impl Cell for RollupJoinCell {
    type Batch = Records;

    fn handle_input(
        &mut self,
        input: Input<Records>,
        _: &mut Context<'_>,
    ) -> Result<(), CellError> {
        if let Input::Data(records) = input {
            self.pending_records = Some(records);
        }
        Ok(())
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        let records = match self.pending_records.take() {
            Some(records) if records.row_count > 0 => records,
            _ => return Ok(false),
        };
        let chunk = records.slice(0, records.row_count.min(MAX_RECORDS_PER_POLL));
        let joined_count = self.join_records(&chunk, context.output)?;
        self.pending_records = Some(records.slice(joined_count, records.row_count - joined_count));
        Ok(true)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

/// A join has no state between epochs. The rollup's own cell saves the buckets.
impl CellState for RollupJoinCell {
    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        writer.key_count = Some(0);
        Ok(())
    }

    fn restore_state(&mut self, _: SegmentId, _: &[u8]) -> Result<(), CellError> {
        Ok(())
    }
}
