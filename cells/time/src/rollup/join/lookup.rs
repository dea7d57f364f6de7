//! Reads the buckets that each record selects with `within` and `per`.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_aggregate::{Accumulators, Groups, MAX_GROUPS_PER_BATCH, Query};
use weir_core::expr::Expr;
use weir_core::{
    CellError, Column, ColumnBuilder, ConfigError, Records, RejectReason, RowErrors, Type, Value,
};
use weir_state::Keys;

use crate::rollup::cell::Rollup;
use crate::rollup::state::RollupState;
use crate::rollup::within::{self, WithinError};

/// The expressions of `within`. With one value, `second` is the constant null.
pub struct WithinExpressions {
    pub first: Expr,
    pub second: Expr,
}

/// The buckets that some records have selected, with one row for each record and group.
pub struct CandidateBuckets {
    /// The number of leading records whose buckets are included.
    pub record_count: usize,
    /// For each row, the index of the record that selected it, in ascending order.
    pub record_indexes: Vec<u32>,
    /// The `per` column.
    pub unit_names: ArrayRef,
    pub keys: Keys,
    pub accumulators: Accumulators,
}

/// Groups of one table whose accumulators are yet to be copied.
struct PendingCopy {
    groups: Arc<Groups>,
    ids: Vec<u32>,
}

struct CandidateBuilder {
    record_indexes: Vec<u32>,
    unit_names: ColumnBuilder,
    keys: Keys,
    accumulators: Accumulators,
    /// The last rows. Consecutive rows from one table are copied in one operation.
    pending_copy: Option<PendingCopy>,
}

impl CandidateBuilder {
    fn new(query: &Query) -> Self {
        Self {
            record_indexes: Vec::new(),
            unit_names: ColumnBuilder::new(Type::String, 0),
            keys: query.create_keys(),
            accumulators: query.create_states(),
            pending_copy: None,
        }
    }

    fn append_groups(
        &mut self,
        record_index: usize,
        unit_name: &str,
        groups: &Arc<Groups>,
        ids: &[u32],
    ) {
        match &mut self.pending_copy {
            Some(pending) if Arc::ptr_eq(&pending.groups, groups) => {
                pending.ids.extend_from_slice(ids);
            }
            _ => {
                self.copy_pending_accumulators();
                self.pending_copy = Some(PendingCopy {
                    groups: groups.clone(),
                    ids: ids.to_vec(),
                });
            }
        }
        for &id in ids {
            self.record_indexes.push(record_index as u32);
            self.unit_names.push(Value::Text(unit_name));
            self.keys.push(groups.keys(), id as usize);
        }
    }

    fn copy_pending_accumulators(&mut self) {
        if let Some(pending) = self.pending_copy.take() {
            self.accumulators
                .append(&pending.groups.states, &pending.ids);
        }
    }

    fn finish(mut self, record_count: usize) -> CandidateBuckets {
        self.copy_pending_accumulators();
        CandidateBuckets {
            record_count,
            record_indexes: self.record_indexes,
            unit_names: self.unit_names.finish(),
            keys: self.keys,
            accumulators: self.accumulators,
        }
    }
}

/// The values of `per` and `within` for one record.
#[derive(Clone, Copy, PartialEq)]
struct LookupArguments<'a> {
    per: Value<'a>,
    within_first: Value<'a>,
    within_second: Value<'a>,
}

/// The parsed form of [`LookupArguments`].
#[derive(Clone)]
struct BucketRange {
    level: usize,
    /// Excludes the buckets that have expired.
    bucket_starts: Range<i64>,
}

#[derive(Debug, thiserror::Error)]
enum ArgumentError {
    #[error("`per` is null")]
    NullPer,
    #[error("`per`: {0}")]
    InvalidPer(ConfigError),
    #[error(transparent)]
    InvalidWithin(#[from] WithinError),
}

pub struct BucketLookup {
    pub rollup: Arc<Rollup>,
    pub within: WithinExpressions,
    pub per: Expr,
    /// If `on` equates every key field with an expression over the record: those expressions. The
    /// lookup then reads one key of each bucket instead of all keys.
    pub key_expressions: Option<Vec<Expr>>,
}

impl BucketLookup {
    /// Reads the buckets for the leading `records`, until there are [`MAX_GROUPS_PER_BATCH`] candidates.
    /// Adds those of the leading records whose arguments are invalid to `errors`.
    pub fn find_candidates(
        &self,
        records: &Records,
        errors: &mut RowErrors,
    ) -> Result<CandidateBuckets, CellError> {
        let state = self.rollup.state.lock();
        let mut batch_errors = RowErrors::default();
        let first_values = self
            .within
            .first
            .evaluate_records(records, &mut batch_errors)?;
        let second_values = self
            .within
            .second
            .evaluate_records(records, &mut batch_errors)?;
        let per_values = self.per.evaluate_records(records, &mut batch_errors)?;
        let mut keys = self.evaluate_keys(records, &mut batch_errors)?;
        let first_values = Column::new(&first_values);
        let second_values = Column::new(&second_values);
        let per_values = Column::new(&per_values);

        let mut builder = CandidateBuilder::new(&self.rollup.query);
        let mut record_count = 0;
        // Most records have the same arguments as the preceding record, so the parse is cached.
        let mut cache = None;
        let mut ids = Vec::new();
        while record_count < records.row_count
            && builder.record_indexes.len() < MAX_GROUPS_PER_BATCH
        {
            let row = record_count;
            record_count += 1;
            let arguments = LookupArguments {
                per: per_values.get(row),
                within_first: first_values.get(row),
                within_second: second_values.get(row),
            };
            cache.take_if(|(cached_arguments, _)| *cached_arguments != arguments);
            let (_, parsed) =
                cache.get_or_insert_with(|| (arguments, self.parse_arguments(arguments, &state)));
            let BucketRange {
                level,
                bucket_starts,
            } = match parsed {
                Ok(range) => range.clone(),
                Err(error) => {
                    batch_errors.push(row, RejectReason::Malformed, error.to_string());
                    continue;
                }
            };
            let unit_name = self.rollup.granularities[level].unit.name();
            if let Some(buckets) = state.get_resident_buckets(level) {
                ids.clear();
                match &mut keys {
                    Some(keys) => buckets.find_groups_of_key(bucket_starts, keys, row, &mut ids),
                    None => buckets.find_groups(bucket_starts, &mut ids),
                }
                builder.append_groups(row, unit_name, buckets.groups(), &ids);
            } else {
                let key = keys.as_ref().map(|keys| {
                    let columns = keys.decode_columns(1.., &[row as u32]);
                    Keys::encode(&keys.types()[1..].into(), &columns, 1)
                });
                for page in state.read_levels(level..level + 1, bucket_starts, key.as_ref()) {
                    let page = page?;
                    builder.append_groups(row, unit_name, &page.groups, &page.ids);
                }
            }
        }
        for error in batch_errors.into_rows() {
            if error.row < record_count {
                errors.push(error.row, error.reason, error.message);
            }
        }
        Ok(builder.finish(record_count))
    }

    /// Returns the key that each of `records` can match, with a bucket start of zero.
    fn evaluate_keys(
        &self,
        records: &Records,
        errors: &mut RowErrors,
    ) -> Result<Option<Keys>, CellError> {
        let Some(expressions) = &self.key_expressions else {
            return Ok(None);
        };
        let row_count = records.row_count;
        let bucket_starts = ColumnBuilder::repeat(Type::Timestamp, Value::Time(0), row_count);
        let mut columns = vec![bucket_starts];
        for expression in expressions {
            columns.push(expression.evaluate_records(records, errors)?);
        }
        let empty_keys = self.rollup.query.create_keys();
        Ok(Some(Keys::encode(empty_keys.types(), &columns, row_count)))
    }

    fn parse_arguments(
        &self,
        arguments: LookupArguments<'_>,
        state: &RollupState,
    ) -> Result<BucketRange, ArgumentError> {
        let granularities = &self.rollup.granularities;
        let level = match arguments.per {
            Value::Null => return Err(ArgumentError::NullPer),
            unit_name => granularities
                .find_level(unit_name.as_text())
                .map_err(ArgumentError::InvalidPer)?,
        };
        let bucket_starts = within::parse_range(
            arguments.within_first,
            arguments.within_second,
            granularities.zone(),
        )?;
        Ok(BucketRange {
            level,
            bucket_starts: state.clamp_to_retention(level, bucket_starts),
        })
    }
}
