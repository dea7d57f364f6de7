//! Converts between the values of an interpreter and [`OwnedValue`].
//!
//! The recursive functions use loops, because iterator adapters would add stack frames at each
//! level of nesting.

use std::collections::HashMap;
use std::ffi::c_void;

use mlua::{AnyUserData, Error, Function, Lua, LuaString, ObjectLike, Result, Table, Value};

use crate::owned_value::{Entries, OwnedValue};

const MAX_DEPTH: usize = 200;
/// A few tables that refer to each other repeatedly expand to an exponentially large tree.
const MAX_TREE_VALUES: usize = 100_000_000;

/// The built-in functions that inspect and create the objects of one interpreter.
#[derive(Clone)]
pub struct ValueConverter {
    /// Maps each built-in metatable to the name of its type.
    kinds: Table,
    list_keys: Function,
    /// Returns the contents and the type code of a `bytes` object.
    unpack_bytes: Function,
    /// Returns the bin names and the id of a record.
    describe_record: Function,
    format_decimal: Function,
    parse_decimal: Function,
    make_record: Function,
    new_list: Function,
    new_map: Function,
    new_bytes: Function,
    new_geojson: Function,
}

/// The state of one export.
struct Traversal {
    /// The number of each visited table. With `None`, a shared table is copied at each occurrence.
    table_numbers: Option<HashMap<*const c_void, usize>>,
    remaining_values: usize,
    /// Whether functions and user metatables are omitted. Otherwise they are an error.
    is_lossy: bool,
}

impl Traversal {
    fn for_graph() -> Self {
        Self {
            table_numbers: Some(HashMap::new()),
            remaining_values: usize::MAX,
            is_lossy: false,
        }
    }

    fn for_tree() -> Self {
        Self {
            table_numbers: None,
            remaining_values: MAX_TREE_VALUES,
            is_lossy: false,
        }
    }

    /// Marks `table` as visited. Returns its number if it had been visited before.
    fn visit_table(&mut self, table: &Table) -> Option<usize> {
        let table_numbers = self.table_numbers.as_mut()?;
        let next_number = table_numbers.len();
        let number = *table_numbers
            .entry(table.to_pointer())
            .or_insert(next_number);
        (number < next_number).then_some(number)
    }
}

impl ValueConverter {
    pub fn new(internals: &Table) -> Result<Self> {
        Ok(Self {
            kinds: internals.get("kinds")?,
            list_keys: internals.get("list_keys")?,
            unpack_bytes: internals.get("unpack_bytes")?,
            describe_record: internals.get("describe_record")?,
            format_decimal: internals.get("format_decimal")?,
            parse_decimal: internals.get("parse_decimal")?,
            make_record: internals.get("make_record")?,
            new_list: internals.get("new_list")?,
            new_map: internals.get("new_map")?,
            new_bytes: internals.get("new_bytes")?,
            new_geojson: internals.get("new_geojson")?,
        })
    }

    /// Copies `value` with back references, so that [`Self::to_lua`] restores shared objects.
    pub fn export_graph(&self, value: &Value) -> Result<OwnedValue> {
        self.export_value(value, 0, &mut Traversal::for_graph())
    }

    /// Like [`Self::export_graph`], but replaces functions with nil and omits metatables.
    pub fn export_graph_lossy(&self, value: &Value) -> Result<OwnedValue> {
        let mut traversal = Traversal {
            is_lossy: true,
            ..Traversal::for_graph()
        };
        self.export_value(value, 0, &mut traversal)
    }

    /// Copies `value` without back references.
    pub fn export_tree(&self, value: &Value) -> Result<OwnedValue> {
        self.export_value(value, 0, &mut Traversal::for_tree())
    }

    fn export_value(
        &self,
        value: &Value,
        depth: usize,
        traversal: &mut Traversal,
    ) -> Result<OwnedValue> {
        if traversal.remaining_values == 0 {
            return Err(Error::runtime("a result has more than 100 million values"));
        }
        traversal.remaining_values -= 1;
        match value {
            Value::Nil => Ok(OwnedValue::Nil),
            Value::Boolean(value) => Ok(OwnedValue::Bool(*value)),
            Value::Integer(value) => Ok(OwnedValue::Int(*value)),
            Value::Number(value) => Ok(OwnedValue::Float(*value)),
            Value::String(text) => Ok(OwnedValue::Text(text.as_bytes().to_vec().into())),
            Value::Table(_) if depth > MAX_DEPTH => Err(Error::runtime(
                "a value is nested more than 200 levels deep, or contains itself",
            )),
            Value::Table(table) => match traversal.visit_table(table) {
                Some(number) => Ok(OwnedValue::BackReference(number)),
                None => self.export_table(table, depth + 1, traversal),
            },
            Value::Function(_) if traversal.is_lossy => Ok(OwnedValue::Nil),
            Value::UserData(userdata) => self.export_userdata(userdata, depth, traversal),
            other => Err(Error::runtime(format!(
                "an `init` or a result cannot contain a {}",
                other.type_name()
            ))),
        }
    }

    /// Exports a decimal or a record.
    fn export_userdata(
        &self,
        userdata: &AnyUserData,
        depth: usize,
        traversal: &mut Traversal,
    ) -> Result<OwnedValue> {
        if let Some(text) = self.format_decimal.call::<Option<String>>(userdata)? {
            return Ok(OwnedValue::Decimal(text));
        }
        let (names, id): (Table, i64) = self.describe_record.call(userdata)?;
        let mut bins = Vec::new();
        for name in names.sequence_values::<Value>() {
            let name = name?;
            bins.push((
                self.export_value(&name, depth, traversal)?,
                self.export_value(&userdata.get(name)?, depth + 1, traversal)?,
            ));
        }
        Ok(OwnedValue::Record { bins, id })
    }

    fn export_items(
        &self,
        list: &Table,
        depth: usize,
        traversal: &mut Traversal,
    ) -> Result<Vec<OwnedValue>> {
        let mut items = Vec::new();
        for index in 1..=list.len()? {
            items.push(self.export_value(&list.raw_get(index)?, depth, traversal)?);
        }
        Ok(items)
    }

    fn export_entries(
        &self,
        table: &Table,
        depth: usize,
        traversal: &mut Traversal,
    ) -> Result<Entries> {
        let keys: Table = self.list_keys.call(table)?;
        let mut entries = Vec::with_capacity(keys.raw_len());
        for key in keys.sequence_values::<Value>() {
            let key = key?;
            entries.push((
                self.export_value(&key, depth, traversal)?,
                self.export_value(&table.raw_get(key)?, depth, traversal)?,
            ));
        }
        Ok(entries)
    }

    fn export_table(
        &self,
        table: &Table,
        depth: usize,
        traversal: &mut Traversal,
    ) -> Result<OwnedValue> {
        let mut kind = None;
        if let Some(metatable) = table.metatable() {
            kind = self.kinds.raw_get::<Option<LuaString>>(metatable)?;
            if kind.is_none() && !traversal.is_lossy {
                return Err(Error::runtime(
                    "an `init` or a result cannot contain a table with a metatable",
                ));
            }
        }
        Ok(match kind.as_ref().map(LuaString::as_bytes).as_deref() {
            Some(b"list") => OwnedValue::List(self.export_items(table, depth, traversal)?),
            Some(b"bytes") => {
                let (contents, type_code): (LuaString, i64) = self.unpack_bytes.call(table)?;
                let contents = contents.as_bytes().to_vec().into();
                OwnedValue::Bytes {
                    contents,
                    type_code,
                }
            }
            Some(b"geojson") => {
                let text = Value::Table(table.clone()).to_string()?;
                OwnedValue::GeoJson(text.into_bytes().into())
            }
            Some(_) => OwnedValue::Map(self.export_entries(table, depth, traversal)?),
            None => OwnedValue::Table(self.export_entries(table, depth, traversal)?),
        })
    }

    /// Creates a new Lua value from `value`.
    pub fn to_lua(&self, lua: &Lua, value: &OwnedValue) -> Result<Value> {
        self.import_value(lua, value, &mut Vec::new())
    }

    /// `tables` has the objects that have been created so far, for resolving back references.
    fn import_value(
        &self,
        lua: &Lua,
        value: &OwnedValue,
        tables: &mut Vec<Table>,
    ) -> Result<Value> {
        let table: Table = match value {
            OwnedValue::Nil => return Ok(Value::Nil),
            OwnedValue::Bool(value) => return Ok(Value::Boolean(*value)),
            OwnedValue::Int(value) => return Ok(Value::Integer(*value)),
            OwnedValue::Float(value) => return Ok(Value::Number(*value)),
            OwnedValue::Text(text) => return lua.create_string(&text[..]).map(Value::String),
            OwnedValue::Decimal(text) => return self.parse_decimal.call(text.as_str()),
            OwnedValue::Failed(message) => return Err(Error::runtime(message)),
            OwnedValue::BackReference(number) => {
                return Ok(tables
                    .get(*number)
                    .cloned()
                    .map_or(Value::Nil, Value::Table));
            }
            OwnedValue::Record { bins, id } => {
                let bin_table = lua.create_table_with_capacity(0, bins.len())?;
                self.import_entries(lua, bins, &bin_table, tables)?;
                return self.make_record.call((bin_table, *id));
            }
            OwnedValue::Bytes {
                contents,
                type_code,
            } => self
                .new_bytes
                .call((lua.create_string(&contents[..])?, *type_code))?,
            OwnedValue::GeoJson(text) => self.new_geojson.call(lua.create_string(&text[..])?)?,
            OwnedValue::List(_) => self.new_list.call(())?,
            OwnedValue::Map(_) => self.new_map.call(())?,
            OwnedValue::Table(_) => lua.create_table()?,
        };
        // The table is registered before it is filled, because its contents can refer to it.
        tables.push(table.clone());
        match value {
            OwnedValue::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    table.set(index + 1, self.import_value(lua, item, tables)?)?;
                }
            }
            OwnedValue::Map(entries) | OwnedValue::Table(entries) => {
                self.import_entries(lua, entries, &table, tables)?;
            }
            _ => {}
        }
        Ok(Value::Table(table))
    }

    fn import_entries(
        &self,
        lua: &Lua,
        entries: &Entries,
        destination: &Table,
        tables: &mut Vec<Table>,
    ) -> Result<()> {
        for (key, value) in entries {
            let key = self.import_value(lua, key, tables)?;
            destination.set(key, self.import_value(lua, value, tables)?)?;
        }
        Ok(())
    }
}
