//! The setting `top`: the first records of each group in a given order, each as a result row.
//!
//! The records are the state of one accumulator, so they are checkpointed, spilled and merged like
//! any other. When the groups are evaluated, each is repeated for each of its records.

mod accumulator;
mod sort_key;

use arrow_array::{ArrayRef, UInt32Array};
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::Sql;
use weir_core::{BuildContext, CellError, ColumnBuilder, ConfigError, Field, Type};
use weir_state::decode_row;

use self::accumulator::{SortColumn, TopAccumulator};
use crate::accumulator::column::create_column;
use crate::accumulators::Accumulators;
use crate::binder::{Argument, Binder, NullTreatment};

/// An insertion moves up to half of a group's records, so their number is limited.
const MAX_LIMIT: usize = 10_000;

/// Selects records of each group.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopSettings {
    /// The order of a group's records, as in `["price desc"]`. Nulls come last, and the order of
    /// arrival breaks ties.
    pub(crate) order_by: Vec<Sql>,
    /// The number of records for each group, from 1 to 10,000.
    #[serde(default = "default_limit")]
    limit: usize,
    /// Also sends the records that tie with the last one.
    #[serde(default)]
    with_ties: bool,
    /// Adds a column with this name, which has each record's position from 1. With `with_ties`,
    /// records that tie have the same rank.
    rank: Option<String>,
    /// The fields to send. The default is all fields.
    pub(crate) fields: Option<Vec<String>>,
}

fn default_limit() -> usize {
    1
}

/// The compiled form of [`TopSettings`].
pub(crate) struct TopRecords {
    /// The rank column if there is one, then the fields of a record.
    pub output_fields: Vec<Field>,
    /// The index of the accumulator among the query's calls.
    pub call_index: usize,
    has_rank: bool,
    with_ties: bool,
}

impl TopSettings {
    /// Returns the input columns to retain. Those among `key_fields` are in the results already.
    pub(crate) fn resolve_columns(
        &self,
        key_fields: &[Field],
        context: &mut BuildContext<'_>,
    ) -> Vec<usize> {
        let input = context.input.clone();
        let mut columns: Vec<usize> = match &self.fields {
            None => (0..input.len()).collect(),
            Some(names) => names
                .iter()
                .filter_map(|name| context.ok_or_report(&["top", "fields"], input.find(name)))
                .collect(),
        };
        columns.retain(|&column| key_fields.iter().all(|key| key.name != input[column].name));
        columns
    }

    /// Returns the fields that `top` adds to the results, if it retains the input `columns`.
    pub(crate) fn list_output_fields(&self, input: &[Field], columns: &[usize]) -> Vec<Field> {
        let rank_field = self.rank.iter().map(|name| Field::new(name, Type::Int));
        let record_fields = columns.iter().map(|&column| input[column].clone());
        rank_field.chain(record_fields).collect()
    }

    /// Adds the accumulator that retains the input `columns`, and reports every error to `context`.
    pub(crate) fn bind(
        &self,
        columns: &[usize],
        binder: &mut Binder,
        context: &mut BuildContext<'_>,
    ) -> TopRecords {
        if !(1..=MAX_LIMIT).contains(&self.limit) {
            let message = format!("`top.limit` is {}, not from 1 to {MAX_LIMIT}", self.limit);
            context.report_error(&["top", "limit"], ConfigError::new(message));
        }
        if self.order_by.is_empty() {
            let error = ConfigError::new("`top.order_by` is empty")
                .with_hint("name a field, as in `[\"time desc\"]`");
            context.report_error(&["top", "order_by"], error);
        }
        let input = binder.input_fields().clone();
        let call_index = binder.calls().len();
        let mut call = binder.begin_call();
        let mut arguments = Vec::new();
        let mut sort_columns = Vec::new();
        for (index, sql) in self.order_by.iter().enumerate() {
            let compiled = sql.compile_sort_key(&mut input.clone());
            let key_path = ["top", "order_by", &index.to_string()];
            if let Some(key) = context.ok_or_report(&key_path, compiled) {
                let argument = Argument::new(sql.0.clone(), key.expr);
                sort_columns.push(SortColumn {
                    column: call.get_argument_column(&argument),
                    descending: key.descending,
                    nulls_first: key.nulls_first,
                });
                arguments.push(argument);
            }
        }
        let mut value_columns = Vec::new();
        for &column in columns {
            let argument = Argument::from_field(&input, column);
            value_columns.push(call.get_argument_column(&argument));
            arguments.push(argument);
        }
        let ties = if self.with_ties { " with ties" } else { "" };
        let name = format!("top {}{ties} by {}", self.limit, sort_columns.len());
        let column = create_column(TopAccumulator {
            limit: self.limit,
            with_ties: self.with_ties,
            sort_columns,
            value_columns,
        });
        let null_treatment = NullTreatment::RespectNulls;
        call.add_column(&name, &arguments, null_treatment, Type::Null, column);
        TopRecords {
            output_fields: self.list_output_fields(&input, columns),
            call_index,
            has_rank: self.rank.is_some(),
            with_ties: self.with_ties,
        }
    }
}

impl TopRecords {
    /// Repeats each row of `group_columns` for each record of its group in `ids`, and appends the
    /// records' columns. Returns the group id of each new row.
    pub fn expand_groups(
        &self,
        group_columns: &mut Vec<ArrayRef>,
        accumulators: &Accumulators,
        ids: &[u32],
    ) -> Result<Vec<u32>, CellError> {
        let states = accumulators.get_states::<TopAccumulator>(self.call_index)?;
        let get_records = |id: u32| states[id as usize].records();
        let row_count = ids.iter().map(|&id| get_records(id).len()).sum();
        let record_fields = &self.output_fields[usize::from(self.has_rank)..];
        let types: Vec<Type> = record_fields.iter().map(|field| field.ty).collect();
        let create_builder = |&ty: &Type| ColumnBuilder::new(ty, row_count);
        let mut builders: Vec<_> = types.iter().map(create_builder).collect();
        let mut group_rows: Vec<u32> = Vec::with_capacity(row_count);
        let mut ranks = Vec::new();
        for (group_row, &id) in (0..).zip(ids) {
            let records = get_records(id);
            let mut rank = 1;
            for (index, record) in records.iter().enumerate() {
                decode_row(record.values(), &types, &mut builders)?;
                group_rows.push(group_row);
                if self.has_rank {
                    if !self.with_ties || record.sort_key() != records[rank - 1].sort_key() {
                        rank = index + 1;
                    }
                    ranks.push(rank as i64);
                }
            }
        }
        let row_ids = group_rows.iter().map(|&row| ids[row as usize]).collect();
        let group_rows = UInt32Array::from(group_rows);
        *group_columns = arrow_select::take::take_arrays(group_columns, &group_rows, None)?;
        if self.has_rank {
            group_columns.push(ColumnBuilder::from_ints(Type::Int, ranks));
        }
        group_columns.extend(builders.into_iter().map(ColumnBuilder::finish));
        Ok(row_ids)
    }
}
