//! Converts records to Lua tables, one for each column.

use arrow_array::ArrayRef;
use mlua::Table;
use weir_core::{Column, Records, Type, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::decimal::Decimal;
use crate::interpreter::Interpreter;
use crate::kernels::create_decimal;
use crate::owned_value::OwnedValue;

/// A batch of records in an interpreter.
pub struct InputBatch {
    /// One sequence for each field, then a sequence of record ids.
    pub columns: Table,
    /// The group id of each record, from 1.
    pub group_ids: Table,
}

/// Converts a value of any type. [`convert_column`] has faster paths for the common types, so text
/// is JSON here.
fn convert_value(interpreter: &Interpreter, value: Value<'_>) -> mlua::Result<mlua::Value> {
    match value {
        Value::Null => Ok(mlua::Value::Nil),
        Value::Bool(value) => Ok(mlua::Value::Boolean(value)),
        Value::Int(value) | Value::Time(value) => Ok(mlua::Value::Integer(value)),
        Value::Decimal(digits, 0) if i64::try_from(digits).is_ok() => {
            Ok(mlua::Value::Integer(digits as i64))
        }
        Value::Decimal(digits, scale) => {
            create_decimal(&interpreter.lua, Decimal { digits, scale })
        }
        Value::Text(text) => {
            let json = serde_json::from_str(text).map_err(mlua::Error::runtime)?;
            interpreter.import_value(&OwnedValue::from_json(&json))
        }
        number => Ok(mlua::Value::Number(number.to_float())),
    }
}

fn convert_column(interpreter: &Interpreter, array: &ArrayRef, ty: Type) -> mlua::Result<Table> {
    let lua = &interpreter.lua;
    let column = Column::new(array);
    let values = (0..array.len()).map(|row| {
        let value = column.get(row);
        (!value.is_null()).then_some(value)
    });
    match ty {
        Type::String => lua.create_sequence_from(values.map(|value| value.map(Value::as_text))),
        Type::Int | Type::Timestamp => {
            lua.create_sequence_from(values.map(|value| value.map(Value::as_int)))
        }
        Type::Float => lua.create_sequence_from(values.map(|value| value.map(Value::to_float))),
        _ => {
            let table = lua.create_table_with_capacity(array.len(), 0)?;
            for row in 0..array.len() {
                table.raw_set(row as i64 + 1, convert_value(interpreter, column.get(row))?)?;
            }
            Ok(table)
        }
    }
}

/// Converts `records`, which belong to the groups `group_ids`. The id of a record is a hash of its
/// origin and sequence number.
pub fn convert_records(
    interpreter: &Interpreter,
    records: &Records,
    group_ids: &[u32],
) -> mlua::Result<InputBatch> {
    let lua = &interpreter.lua;
    let origin_hash = xxh3_64(records.origin.name.as_bytes());
    interpreter.without_memory_limit(|| {
        let columns = lua.create_table()?;
        for (array, field) in records
            .columns
            .iter()
            .zip(interpreter.script.input_fields.iter())
        {
            columns.raw_push(convert_column(interpreter, array, field.ty)?)?;
        }
        let record_ids = (0..records.row_count).map(|row| {
            xxh3_64_with_seed(&records.sequence_numbers.get(row).to_bytes(), origin_hash) as i64
        });
        columns.raw_push(lua.create_sequence_from(record_ids)?)?;
        Ok(InputBatch {
            columns,
            group_ids: lua.create_sequence_from(group_ids.iter().map(|id| id + 1))?,
        })
    })
}
