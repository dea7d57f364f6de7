//! Selects the rows whose key satisfies the condition of a token.

use std::collections::BTreeMap;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use serde_json::value::RawValue;
use weir_core::expr::{Expr, Sql};
use weir_core::state::StoredBatch;
use weir_core::{
    CellError, Column, ColumnBuilder, ErasedKey, Field, Fields, KeyValues, RowErrors, Type, Value,
    compile_key_condition, to_row_mask,
};

use crate::error::RequestError;
use crate::results::ResultBatch;
use crate::schema::{Capability, SystemSchema};

/// A condition over the `group_by` fields of a cell.
///
/// A row is in scope only if the condition is true for it. A row whose key is missing or has
/// another type, or for which the condition fails, is excluded without an error, because the error
/// would describe that row.
#[derive(Clone)]
pub(super) struct KeyScope {
    key_fields: Fields,
    /// Reads the columns of `key_fields`.
    condition: Expr,
}

impl KeyScope {
    pub fn bind(schema: &SystemSchema, cell: &str, condition: &str) -> Result<Self, RequestError> {
        let cell = schema.find_cell(cell, Capability::Query)?;
        let key_fields: Fields = cell
            .shape
            .group_by
            .iter()
            .filter_map(|name| cell.fields.index_of(name))
            .map(|index| &cell.fields[index])
            .map(|field| Field::new(&field.name, field.ty.storage_type()))
            .collect();
        let condition = compile_key_condition(&Sql::from(condition), &key_fields)
            .map_err(|error| RequestError::Invalid(format!("`where`: {error}")))?;
        Ok(Self {
            key_fields,
            condition,
        })
    }

    pub fn key_fields(&self) -> &Fields {
        &self.key_fields
    }

    /// Returns the rows of `batch` that are in scope.
    pub fn restrict_batch(&self, batch: ResultBatch) -> Result<ResultBatch, CellError> {
        Ok(match batch {
            ResultBatch::Rows(rows) => {
                let mask = match self.project_keys(&rows) {
                    Some(keys) => self.match_keys(&keys)?,
                    None => BooleanBuffer::new_unset(rows.row_count),
                };
                ResultBatch::Rows(filter_batch(rows, &mask)?)
            }
            ResultBatch::Rejected(rows) => {
                let mask = self.match_rejected_groups(&rows)?;
                ResultBatch::Rejected(filter_batch(rows, &mask)?)
            }
        })
    }

    fn match_keys(&self, keys: &KeyValues) -> Result<BooleanBuffer, CellError> {
        let mut errors = RowErrors::default();
        let matches = self
            .condition
            .evaluate(&keys.columns, keys.row_count, None, &mut errors)?;
        Ok(&to_row_mask(&matches) & &errors.valid_row_mask(keys.row_count))
    }

    fn match_rejected_groups(&self, rows: &StoredBatch) -> Result<BooleanBuffer, CellError> {
        let Some(index) = rows.fields.index_of("record") else {
            return Ok(BooleanBuffer::new_unset(rows.row_count));
        };
        let records = Column::new(&rows.columns[index]);
        let match_row = |row| match self.parse_key(records.get(row).as_text()) {
            Some(key) => Ok(self.match_keys(&key)?.value(0)),
            None => Ok(false),
        };
        (0..rows.row_count).map(match_row).collect()
    }

    fn project_keys(&self, rows: &StoredBatch) -> Option<KeyValues> {
        let find_column = |key: &Field| {
            let index = rows.fields.index_of(&key.name)?;
            (rows.fields[index].ty.storage_type() == key.ty).then(|| rows.columns[index].clone())
        };
        Some(KeyValues {
            fields: self.key_fields.clone(),
            columns: self
                .key_fields
                .iter()
                .map(find_column)
                .collect::<Option<_>>()?,
            row_count: rows.row_count,
        })
    }

    /// Reads the key of a rejected group from its `record`, which is a JSON object.
    fn parse_key(&self, record: &str) -> Option<KeyValues> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(record).ok()?;
        let parse_column = |key: &Field| {
            let json = members.get(&key.name)?.get();
            let string = serde_json::from_str(json)
                .ok()
                .filter(|_| key.ty != Type::Json);
            let text = ErasedKey {
                field: key.name.clone(),
                value: string.unwrap_or_else(|| json.to_owned()),
            };
            let value = match json {
                "null" => Value::Null,
                _ => text.parse_value(key.ty)?,
            };
            Some(ColumnBuilder::collect(key.ty, [value]))
        };
        Some(KeyValues {
            fields: self.key_fields.clone(),
            columns: self
                .key_fields
                .iter()
                .map(parse_column)
                .collect::<Option<_>>()?,
            row_count: 1,
        })
    }
}

/// Returns the `rows` whose bit is set in `mask`.
pub(super) fn filter_batch(
    rows: StoredBatch,
    mask: &BooleanBuffer,
) -> Result<StoredBatch, CellError> {
    let predicate = BooleanArray::new(mask.clone(), None);
    let filter_column = |column: &ArrayRef| arrow_select::filter::filter(column, &predicate);
    Ok(StoredBatch {
        columns: rows
            .columns
            .iter()
            .map(filter_column)
            .collect::<Result<_, _>>()?,
        row_count: mask.count_set_bits(),
        fields: rows.fields,
    })
}
