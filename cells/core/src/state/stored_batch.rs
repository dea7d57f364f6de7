//! The storage encoding of a batch of rows.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use serde::{Deserialize, Serialize};

use crate::{
    CellError, CellId, Column, ColumnBuilder, Field, Fields, Origin, PartitionId, Records,
    SequenceNumbers, Type, Value,
};

/// A self-describing batch of rows, which remains readable after its spec has changed.
#[derive(Clone, Debug)]
pub struct StoredBatch {
    /// The name and type of each column.
    pub fields: Fields,
    /// One array for each field.
    pub columns: Vec<ArrayRef>,
    /// The length of every column.
    pub row_count: usize,
}

#[derive(Serialize, Deserialize)]
struct SavedColumn {
    name: String,
    ty: Type,
    /// The indices of the null rows, which `values` omits.
    nulls: Vec<u32>,
    values: Values,
}

#[derive(Serialize, Deserialize)]
enum Values {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    /// The byte length of each string, and their concatenation.
    Text(Vec<u32>, String),
}

impl SavedColumn {
    fn from_array(Field { name, ty }: &Field, array: &ArrayRef) -> Self {
        let column = Column::new(array);
        let non_null = (0..array.len())
            .map(|row| column.get(row))
            .filter(|value| !value.is_null());
        let values = match ty {
            Type::Null | Type::Bool => {
                Values::Bool(non_null.map(|value| value == Value::Bool(true)).collect())
            }
            Type::Int | Type::Timestamp if array.null_count() == 0 => {
                Values::Int(column.as_integers().to_vec())
            }
            Type::Int | Type::Timestamp => Values::Int(non_null.map(Value::as_int).collect()),
            Type::Float => Values::Float(non_null.map(Value::to_float).collect()),
            Type::Wide | Type::Decimal { .. } => {
                let get_digits = |value| match value {
                    Value::Decimal(digits, _) => digits,
                    _ => 0,
                };
                Values::Decimal(non_null.map(get_digits).collect())
            }
            Type::String | Type::Json => {
                let strings = array.as_string_view_opt();
                let texts = strings.into_iter().flatten().flatten();
                let mut lengths = Vec::with_capacity(array.len());
                let mut concatenated =
                    String::with_capacity(strings.map_or(0, |strings| strings.total_bytes_len()));
                for text in texts {
                    lengths.push(text.len() as u32);
                    concatenated.push_str(text);
                }
                Values::Text(lengths, concatenated)
            }
        };
        let nulls = array
            .nulls()
            .map(|validity| (!validity.inner()).set_indices_u32().collect());
        Self {
            name: name.clone(),
            ty: *ty,
            nulls: nulls.unwrap_or_default(),
            values,
        }
    }

    /// Returns the approximate size of the encoded column, which is too large for small numbers.
    fn estimate_size(&self) -> usize {
        const MAX_NUMBER_BYTES: usize = 9;
        const HEADER_BYTES: usize = 64;
        let value_bytes = match &self.values {
            Values::Text(lengths, concatenated) => lengths.len() + concatenated.len(),
            _ => self.count_rows().unwrap_or(0) * MAX_NUMBER_BYTES,
        };
        HEADER_BYTES + value_bytes
    }

    /// Returns the row count, or `None` if the values do not match the type.
    fn count_rows(&self) -> Option<usize> {
        let value_count = match (self.ty, &self.values) {
            (Type::Null | Type::Bool, Values::Bool(values)) => values.len(),
            (Type::Int | Type::Timestamp, Values::Int(values)) => values.len(),
            (Type::Float, Values::Float(values)) => values.len(),
            (Type::Wide | Type::Decimal { .. }, Values::Decimal(values)) => values.len(),
            (Type::String | Type::Json, Values::Text(lengths, _)) => lengths.len(),
            _ => return None,
        };
        Some(value_count + self.nulls.len())
    }

    /// Returns the column as an array, or `None` if it is corrupt.
    fn to_array(&self, row_count: usize) -> Option<ArrayRef> {
        // The builder allocates all rows at once, so a corrupt count could abort the process.
        if self.count_rows()? != row_count {
            return None;
        }
        let mut nulls = self.nulls.iter().peekable();
        let mut builder = ColumnBuilder::new(self.ty, row_count);
        let mut index = 0;
        let mut text_offset = 0;
        for row in 0..row_count as u32 {
            if nulls.next_if_eq(&&row).is_some() {
                builder.push(Value::Null);
                continue;
            }
            builder.push(match &self.values {
                Values::Bool(values) => Value::Bool(*values.get(index)?),
                Values::Int(values) => Value::Int(*values.get(index)?),
                Values::Float(values) => Value::Float(*values.get(index)?),
                Values::Decimal(values) => Value::Decimal(*values.get(index)?, self.ty.scale()),
                Values::Text(lengths, concatenated) => {
                    let start = text_offset;
                    text_offset += *lengths.get(index)? as usize;
                    Value::Text(concatenated.get(start..text_offset)?)
                }
            });
            index += 1;
        }
        Some(builder.finish())
    }
}

impl StoredBatch {
    /// Creates a batch from `records`, whose schema is `fields`.
    pub fn from_records(fields: &Fields, records: &Records) -> Self {
        Self {
            fields: fields.clone(),
            columns: records.columns.clone(),
            row_count: records.row_count,
        }
    }

    /// Concatenates `batches`, whose schema is `fields`.
    ///
    /// # Errors
    /// Fails if a column of a batch does not have the type of its field.
    pub fn concat<'a>(
        fields: &Fields,
        batches: impl Iterator<Item = &'a Records> + Clone,
    ) -> Result<Self, CellError> {
        let mut columns = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let arrays: Vec<_> = batches
                .clone()
                .map(|batch| &*batch.columns[index])
                .collect();
            columns.push(if arrays.is_empty() {
                ColumnBuilder::new(field.ty, 0).finish()
            } else {
                arrow_select::concat::concat(&arrays)?
            });
        }
        Ok(Self {
            fields: fields.clone(),
            columns,
            row_count: batches.map(|batch| batch.row_count).sum(),
        })
    }

    /// Returns a zero-copy slice of `row_count` rows from `start`.
    pub fn slice(&self, start: usize, row_count: usize) -> Self {
        let columns = self
            .columns
            .iter()
            .map(|column| column.slice(start, row_count))
            .collect();
        Self {
            fields: self.fields.clone(),
            columns,
            row_count,
        }
    }

    /// Returns a typed view of each column.
    pub fn column_views(&self) -> Vec<Column<'_>> {
        self.columns.iter().map(Column::new).collect()
    }

    /// Encodes the batch with bincode.
    ///
    /// # Errors
    /// Fails if the batch cannot be serialized.
    pub fn encode(&self) -> Result<Vec<u8>, CellError> {
        let columns = self
            .fields
            .iter()
            .zip(&self.columns)
            .map(|(field, array)| SavedColumn::from_array(field, array));
        let columns: Vec<_> = columns.collect();
        let capacity = columns.iter().map(SavedColumn::estimate_size).sum();
        super::encode_with_capacity(&(self.row_count, columns), capacity)
    }

    /// Decodes the output of [`Self::encode`].
    ///
    /// # Errors
    /// Fails if the bytes are not an encoded batch.
    pub fn decode(bytes: &[u8]) -> Result<Self, CellError> {
        let (row_count, saved): (usize, Vec<SavedColumn>) = super::decode(bytes)?;
        let columns = saved
            .iter()
            .map(|column| column.to_array(row_count))
            .collect::<Option<_>>();
        let columns = columns.ok_or_else(|| {
            CellError::State("a stored column does not match its row count or its type".into())
        })?;
        Ok(Self {
            fields: saved
                .into_iter()
                .map(|column| Field::new(column.name, column.ty))
                .collect(),
            columns,
            row_count,
        })
    }

    /// Converts each column of numbers that `fields` has as a decimal of another type.
    ///
    /// # Errors
    /// Fails if a value cannot be converted.
    pub fn convert_numbers(mut self, fields: &Fields) -> Result<Self, CellError> {
        let mut converted = self.fields.to_vec();
        for (field, array) in converted.iter_mut().zip(&mut self.columns) {
            let Some(ty) = fields.index_of(&field.name).map(|index| fields[index].ty) else {
                continue;
            };
            if ty != field.ty
                && matches!(
                    (field.ty, ty),
                    (Type::Float | Type::Decimal { .. }, Type::Decimal { .. })
                )
            {
                let column = Column::new(array);
                let values =
                    (0..self.row_count).map(|row| super::convert_number(column.get(row), ty));
                *array = ColumnBuilder::collect(ty, values.collect::<Result<Vec<_>, _>>()?);
                field.ty = ty;
            }
        }
        Ok(Self {
            fields: converted.into_iter().collect(),
            ..self
        })
    }

    /// Converts the rows to records with `fields`, numbered from `first` in the partition of `cell`. A field that the batch
    /// lacks is null.
    pub fn to_records(&self, fields: &Fields, cell: &Arc<str>, first: u64) -> Records {
        let column = |field: &Field| match self.fields.iter().position(|stored| stored == field) {
            Some(index) => self.columns[index].clone(),
            None => ColumnBuilder::repeat(field.ty, Value::Null, self.row_count),
        };
        let partition = PartitionId {
            cell: CellId::from_name(cell),
            index: 0,
        };
        Records {
            columns: fields.iter().map(column).collect(),
            row_count: self.row_count,
            origin: Origin {
                name: cell.clone(),
                unit: Some("record"),
                partition,
            },
            sequence_numbers: SequenceNumbers::from_first_line(first),
            cumulative: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_rejects_mismatched_row_count_or_type() {
        let decode = |rows: usize, ty| {
            let column = SavedColumn {
                name: "v".into(),
                ty,
                nulls: vec![0],
                values: Values::Int(vec![7]),
            };
            StoredBatch::decode(&crate::state::encode(&(rows, vec![column])).unwrap())
        };
        assert_eq!(
            decode(2, Type::Int).unwrap().column_views()[0].get(1),
            Value::Int(7)
        );
        assert!(decode(1 << 50, Type::Int).is_err() && decode(2, Type::String).is_err());
    }
}
