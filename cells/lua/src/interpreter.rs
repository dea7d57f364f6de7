//! One sandboxed Lua interpreter.

use std::sync::Arc;
use std::time::Duration;

use mlua::state::GcMode;
use mlua::{FromLuaMulti, Function, IntoLuaMulti, Lua, Table, Value};

use crate::converter::ValueConverter;
use crate::cursor::{self, create_cursor};
use crate::error::ScriptError;
use crate::kernels::create_state;
use crate::loader::Loader;
use crate::owned_value::OwnedValue;
use crate::prelude::{Prelude, load_prelude};
use crate::script::Script;
use crate::timeout::Watchdog;

/// The key in the runtime table that enables the undo log.
const IS_LOGGING: i64 = 1;
/// The timeout for merging or releasing one group, as a multiple of the timeout for a record.
const GROUP_TIMEOUT_FACTOR: u32 = 30;
/// The memory limit that mlua treats as none.
const NO_MEMORY_LIMIT: usize = 0;

/// Selects the time limit of a call.
#[derive(Clone, Copy)]
pub enum Timeout {
    /// The `timeout` setting, for each row of the cursor.
    PerRecord,
    /// [`GROUP_TIMEOUT_FACTOR`] times the `timeout` setting.
    PerGroup,
}

pub struct Interpreter {
    pub lua: Lua,
    pub converter: ValueConverter,
    /// The table that [`crate::cursor`] describes.
    pub cursor: Table,
    /// The functions of the built-in Lua code. See [`crate::prelude`].
    internals: Table,
    pub loader: Loader,
    pub script: Arc<Script>,
    watchdog: Watchdog,
}

impl Interpreter {
    /// Creates an interpreter, runs the main file of `script`, and looks up its entry function.
    pub fn new(script: &Arc<Script>) -> Result<Self, ScriptError> {
        let interpreter = Self::without_script(script)?;
        interpreter.convert_result(interpreter.run_main_file())?;
        Ok(interpreter)
    }

    /// Creates an interpreter that has only the built-in functions.
    pub fn without_script(script: &Arc<Script>) -> Result<Self, ScriptError> {
        Self::create_sandbox(script).map_err(|error| ScriptError::from_lua(&error, script))
    }

    fn create_sandbox(script: &Arc<Script>) -> mlua::Result<Self> {
        let lua = create_state();
        let cursor = create_cursor(&lua)?;
        let Prelude {
            internals,
            converter,
            loader,
        } = load_prelude(&lua, script, &cursor)?;
        let watchdog = Watchdog::install_hook(&lua, &cursor)?;
        // Nearly all objects that a chain allocates are garbage by the next record.
        lua.gc_set_mode(GcMode::Generational(Default::default()));
        lua.set_memory_limit(script.memory_limit)?;
        Ok(Self {
            lua,
            converter,
            cursor,
            internals,
            loader,
            script: script.clone(),
            watchdog,
        })
    }

    fn run_main_file(&self) -> mlua::Result<()> {
        let script = &self.script;
        let main_function = self.loader.load_file(&self.lua, &script.file_name)?;
        self.watchdog
            .run_with_timeout(&self.lua, script.timeout, || main_function.call::<()>(()))?;
        let name = script.function_name.as_str();
        let Value::Function(entry) = self.lua.globals().get::<Value>(name)? else {
            return Err(mlua::Error::runtime(format!(
                "there is no global function `{name}`"
            )));
        };
        self.internals.set("entry", entry)?;
        self.call_unlimited("watch_globals", ())
    }

    /// Builds a chain, and returns the names of its operators up to and including the first
    /// `reduce`.
    pub fn list_operators(&self) -> Result<Vec<String>, ScriptError> {
        self.convert_result(self.call_with_timeout("list_operators", Timeout::PerRecord, ()))
    }

    /// Sets whether the input of a chain is partial results rather than records.
    pub fn set_merging(&self, is_merging: bool) -> mlua::Result<()> {
        self.internals.set("is_merging", is_merging)
    }

    /// Enables or disables the undo log.
    pub fn set_logging(&self, is_logging: bool) -> mlua::Result<()> {
        self.loader.runtime.raw_set(IS_LOGGING, is_logging)
    }

    /// Whether the script has written to a global, an upvalue, or a table reachable from either.
    pub fn has_variables(&self) -> bool {
        self.cursor.raw_get(cursor::HAS_VARIABLES).unwrap_or(true)
    }

    pub fn set_has_variables(&self, has_variables: bool) -> mlua::Result<()> {
        self.without_memory_limit(|| self.cursor.raw_set(cursor::HAS_VARIABLES, has_variables))
    }

    /// Calls the function `name` of `lua/stream.lua`, which may run code of the script.
    pub fn call_with_timeout<R: FromLuaMulti>(
        &self,
        name: &str,
        timeout: Timeout,
        arguments: impl IntoLuaMulti,
    ) -> mlua::Result<R> {
        let limit: Duration = match timeout {
            Timeout::PerRecord => self.script.timeout,
            Timeout::PerGroup => self.script.timeout * GROUP_TIMEOUT_FACTOR,
        };
        let function: Function = self.internals.raw_get(name)?;
        self.watchdog
            .run_with_timeout(&self.lua, limit, || function.call(arguments))
    }

    /// Calls the built-in function `name` with no timeout and no memory limit. The function must
    /// not run code of the script.
    pub fn call_unlimited<R: FromLuaMulti>(
        &self,
        name: &str,
        arguments: impl IntoLuaMulti,
    ) -> mlua::Result<R> {
        self.without_memory_limit(|| self.internals.raw_get::<Function>(name)?.call(arguments))
    }

    /// Runs `operation`, whose allocations the script must not control. mlua creates values about
    /// twice as fast without a memory limit.
    pub fn without_memory_limit<T>(
        &self,
        operation: impl FnOnce() -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        self.with_memory_limit(NO_MEMORY_LIMIT, operation)
    }

    /// Runs `operation` with a memory limit of `byte_count`.
    pub fn with_memory_limit<T>(
        &self,
        byte_count: usize,
        operation: impl FnOnce() -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        let previous_limit = self.lua.set_memory_limit(byte_count)?;
        let result = operation();
        self.lua.set_memory_limit(previous_limit)?;
        result
    }

    /// Creates a new Lua value from `value`.
    pub fn import_value(&self, value: &OwnedValue) -> mlua::Result<Value> {
        self.converter.to_lua(&self.lua, value)
    }

    /// Converts the error of `result` to a [`ScriptError`].
    pub fn convert_result<T>(&self, result: mlua::Result<T>) -> Result<T, ScriptError> {
        result.map_err(|error| ScriptError::from_lua(&error, &self.script))
    }
}
