//! The encoding of one retained record. It is part of the store format.
//!
//! A row is the concatenation of its values. Each value starts with a tag: 0 for null, its length
//! plus 1, or 255 followed by a 32-bit length. Numbers are little-endian without high zero bytes,
//! and integers are zigzag-encoded. A value can therefore be skipped without knowing its type. A trailer
//! with the [`SourcePosition`] follows the values.

use arrow_array::ArrayRef;
use weir_core::{CellError, Column, ColumnBuilder, Field, Fields, Type, Value};
use weir_state::MergeableColumns;

use super::record_columns::{RecordColumns, Slot};
use super::source_position::SourcePosition;

const NULL_TAG: u8 = 0;
const LONG_VALUE_TAG: u8 = u8::MAX;
/// The arena is allocated with this many bytes for each value.
const EXPECTED_VALUE_BYTES: usize = 8;

#[inline(always)]
fn write_bits(bits: u64, output: &mut Vec<u8>) {
    let length = size_of::<u64>() - bits.leading_zeros() as usize / 8;
    // A copy of constant size is faster than one of `length` bytes.
    let tagged = u128::from(bits) << 8 | (length as u128 + 1);
    let end = output.len() + 1 + length;
    output.extend_from_slice(&tagged.to_le_bytes());
    output.truncate(end);
}

#[inline(always)]
fn write_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    if bytes.len() + 1 < LONG_VALUE_TAG.into() {
        output.push(bytes.len() as u8 + 1);
    } else {
        output.push(LONG_VALUE_TAG);
        output.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    }
    output.extend_from_slice(bytes);
}

#[inline(always)]
fn write_value(value: Value<'_>, output: &mut Vec<u8>) {
    match value {
        Value::Null => output.push(NULL_TAG),
        Value::Bool(value) => write_bits(value.into(), output),
        Value::Int(value) | Value::Time(value) => {
            write_bits((value << 1 ^ value >> 63) as u64, output);
        }
        Value::Float(value) => write_bits(value.to_bits(), output),
        Value::Decimal(digits, _) => {
            let bits = (digits << 1 ^ digits >> 127) as u128;
            match u64::try_from(bits) {
                Ok(bits) => write_bits(bits, output),
                Err(_) => write_bytes(&bits.to_le_bytes(), output),
            }
        }
        Value::Text(text) => write_bytes(text.as_bytes(), output),
    }
}

/// Encodes the `row_count` rows of `columns`. A row for which `is_marker` holds becomes a deletion
/// marker. `source_positions` has one position for each row, or is empty.
pub(super) fn encode_rows(
    columns: &[ArrayRef],
    row_count: usize,
    source_positions: &[SourcePosition],
    is_marker: impl Fn(usize) -> bool,
) -> RecordColumns {
    let columns: Vec<_> = columns.iter().map(Column::new).collect();
    let mut arena = Vec::with_capacity((row_count + 2) * columns.len() * EXPECTED_VALUE_BYTES);
    let encode_row = |row| {
        let offset = arena.len();
        if !is_marker(row) {
            for column in &columns {
                write_value(column.get(row), &mut arena);
            }
            SourcePosition::write_trailer(source_positions.get(row), &mut arena);
        }
        Slot {
            offset,
            length: (arena.len() - offset) as u32,
            ..Slot::default()
        }
    };
    let mut records = RecordColumns::new(false);
    records.slots = (0..row_count).map(encode_row).collect();
    records.arena = arena;
    records
}

/// One encoded value that is not null.
struct EncodedValue<'a> {
    /// The value, and all that follows it in the arena.
    bytes: &'a [u8],
    length: usize,
}

impl<'a> EncodedValue<'a> {
    #[inline(always)]
    fn to_bits(&self) -> Option<u128> {
        if let Some(&word) = self.bytes.first_chunk()
            && self.length <= size_of::<u64>()
        {
            let mask = ((1_u128 << (self.length * 8)) - 1) as u64;
            return Some((u64::from_le_bytes(word) & mask).into());
        }
        let mut word = [0; size_of::<u128>()];
        word.get_mut(..self.length)?
            .copy_from_slice(&self.bytes[..self.length]);
        Some(u128::from_le_bytes(word))
    }

    #[inline(always)]
    fn to_value(&self, ty: Type) -> Option<Value<'a>> {
        let decode_zigzag = |bits: u128| (bits >> 1) as i128 ^ -((bits & 1) as i128);
        Some(match ty {
            Type::String | Type::Json => {
                Value::Text(std::str::from_utf8(&self.bytes[..self.length]).ok()?)
            }
            Type::Int | Type::Timestamp => Value::Int(decode_zigzag(self.to_bits()?) as i64),
            Type::Float => Value::Float(f64::from_bits(self.to_bits()? as u64)),
            Type::Null | Type::Bool => Value::Bool(self.to_bits()? != 0),
            Type::Wide | Type::Decimal { .. } => {
                Value::Decimal(decode_zigzag(self.to_bits()?), ty.scale())
            }
        })
    }
}

/// Where the values of one schema version go.
struct Projection {
    /// For each stored value up to the last that is needed: the index of its output column.
    targets: Vec<Option<usize>>,
    /// The output columns that the schema does not have.
    absent_columns: Vec<usize>,
}

impl Projection {
    fn new(stored_fields: &Fields, fields: &[Field]) -> Self {
        let find_target = |stored: &Field| {
            fields.iter().position(|field| {
                field.name == stored.name && field.ty.storage_type() == stored.ty.storage_type()
            })
        };
        let mut targets: Vec<_> = stored_fields.iter().map(find_target).collect();
        while targets.pop_if(|target| target.is_none()).is_some() {}
        let is_absent = |&column: &usize| !targets.contains(&Some(column));
        Self {
            absent_columns: (0..fields.len()).filter(is_absent).collect(),
            targets,
        }
    }

    /// Appends the row at the start of `bytes` to `builders`. Returns `None` if it is corrupt.
    #[inline(always)]
    fn decode_row(
        &self,
        mut bytes: &[u8],
        fields: &[Field],
        builders: &mut [ColumnBuilder],
    ) -> Option<()> {
        for &target in &self.targets {
            let tag = *bytes.split_off_first()?;
            let length = match tag {
                NULL_TAG => 0,
                LONG_VALUE_TAG => {
                    u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize
                }
                _ => usize::from(tag) - 1,
            };
            let value = EncodedValue { bytes, length };
            bytes = bytes.get(length..)?;
            if let Some(column) = target {
                builders[column].push(match tag {
                    NULL_TAG => Value::Null,
                    _ => value.to_value(fields[column].ty)?,
                });
            }
        }
        for &column in &self.absent_columns {
            builders[column].push(Value::Null);
        }
        Some(())
    }
}

/// Decodes the distinct `fields` of the records `ids`, none of which is a deletion marker.
/// `schemas` has the fields of each schema version. A field that a record lacks is null.
pub(super) fn decode_rows(
    records: &RecordColumns,
    ids: &[u32],
    schemas: &[Fields],
    fields: &[Field],
) -> Result<Vec<ArrayRef>, CellError> {
    let create_projection = |schema| Projection::new(schema, fields);
    let projections: Vec<_> = schemas.iter().map(create_projection).collect();
    let create_builder = |field: &Field| ColumnBuilder::new(field.ty, ids.len());
    let mut builders: Vec<_> = fields.iter().map(create_builder).collect();
    for &id in ids {
        debug_assert!(!records.is_deleted(id));
        let slot = records.get_slot(id);
        let bytes = &records.arena[slot.offset..];
        projections
            .get(slot.schema_version as usize)
            .and_then(|projection| projection.decode_row(bytes, fields, &mut builders))
            .ok_or_else(|| CellError::State("a retained record is corrupt".into()))?;
    }
    Ok(builders.into_iter().map(ColumnBuilder::finish).collect())
}
