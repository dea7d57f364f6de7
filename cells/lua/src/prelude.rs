//! Loads the built-in Lua code (`src/lua`) into a new Lua state.
//!
//! Each built-in chunk receives the *internals* table as its argument, and calls it `weir`. Rust
//! and the chunks export their functions to one another through that table. Scripts cannot reach
//! it.

use std::sync::Arc;

use mlua::{Function, Lua, LuaString, MultiValue, Table, Value};
use tracing::Level;
use tracing::level_filters::LevelFilter;
use weir_core::text::escape_control_characters;

use crate::converter::ValueConverter;
use crate::kernels::add_kernels;
use crate::loader::Loader;
use crate::script::Script;
use crate::timeout::UNINTERRUPTIBLE_CHUNK;

/// The chunk name of the built-in code, apart from `stream.lua`.
const BUILTIN_CHUNK: &str = "=weir";
/// The log levels that scripts number from 1.
const LOG_LEVELS: [Level; 4] = [Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

/// Returns whether `name`, as Lua prints it in a location, is that of a built-in chunk.
pub fn is_builtin_chunk(name: &str) -> bool {
    [BUILTIN_CHUNK, UNINTERRUPTIBLE_CHUNK]
        .iter()
        .any(|chunk| chunk.strip_prefix('=') == Some(name))
}

/// The handles that [`load_prelude`] creates.
pub struct Prelude {
    pub internals: Table,
    pub converter: ValueConverter,
    pub loader: Loader,
}

/// Sets up the sandbox and the script API in `lua`. Does not run `script`.
pub fn load_prelude(lua: &Lua, script: &Arc<Script>, cursor: &Table) -> mlua::Result<Prelude> {
    let internals = lua.create_table()?;
    internals.set("cursor", cursor)?;
    internals.set("kinds", lua.create_table()?)?;
    internals.set("type", lua.globals().get::<Function>("type")?)?;
    internals.set(
        "field_names",
        script.input_fields.names().collect::<Vec<_>>(),
    )?;
    internals.set("cell_name", script.cell_name.as_str())?;
    internals.set("file_name", script.file_name.as_str())?;
    export_logging(lua, &internals, script.clone())?;
    add_kernels(lua, &internals)?;
    let run_uninstrumented = |chunk_name: &str, source: &str| {
        lua.load(source).set_name(chunk_name).call::<()>(&internals)
    };
    run_uninstrumented(BUILTIN_CHUNK, include_str!("lua/undo.lua"))?;

    let loader = Loader::new(&internals, script)?;
    export_loader(lua, &internals, &loader)?;
    let run_instrumented = |source: &str| {
        loader
            .load_builtin(lua, BUILTIN_CHUNK, source)?
            .call::<()>(&internals)
    };
    run_instrumented(include_str!("lua/sandbox.lua"))?;
    run_instrumented(include_str!("lua/library.lua"))?;
    if script.has_decimals() {
        run_instrumented(include_str!("lua/decimal.lua"))?;
    }
    run_instrumented(include_str!("lua/bytes.lua"))?;
    run_instrumented(include_str!("lua/collections.lua"))?;
    run_instrumented(include_str!("lua/record.lua"))?;

    let converter = ValueConverter::new(&internals)?;
    export_converter(lua, &internals, &converter, script.clone())?;
    run_uninstrumented(UNINTERRUPTIBLE_CHUNK, include_str!("lua/stream.lua"))?;
    run_uninstrumented(BUILTIN_CHUNK, include_str!("lua/snapshot.lua"))?;
    Ok(Prelude {
        internals,
        converter,
        loader,
    })
}

/// Exports `log(level, text)`, and the highest enabled level as `log_level`.
fn export_logging(lua: &Lua, internals: &Table, script: Arc<Script>) -> mlua::Result<()> {
    let enabled_levels = LOG_LEVELS
        .iter()
        .filter(|level| **level <= LevelFilter::current());
    internals.set("log_level", enabled_levels.count())?;
    let write_log = move |_: &Lua, (level, text): (i64, LuaString)| {
        let cell = script.cell_name.as_str();
        let text = escape_control_characters(&String::from_utf8_lossy(&text.as_bytes()));
        match level {
            ..=1 => tracing::warn!(cell, "{text}"),
            2 => tracing::info!(cell, "{text}"),
            3 => tracing::debug!(cell, "{text}"),
            _ => tracing::trace!(cell, "{text}"),
        }
        Ok(())
    };
    internals.set("log", lua.create_function(write_log)?)
}

/// Exports `load_module(name)` and `load_function(file_name, id)`.
fn export_loader(lua: &Lua, internals: &Table, loader: &Loader) -> mlua::Result<()> {
    let module_loader = loader.clone();
    let load_module = move |lua: &Lua, name: String| module_loader.load_module(lua, &name);
    internals.set("load_module", lua.create_function(load_module)?)?;

    let function_loader = loader.clone();
    let load_function = move |lua: &Lua, (file_name, id): (String, usize)| {
        function_loader.load_function(lua, &file_name, id)
    };
    internals.set("load_function", lua.create_function(load_function)?)
}

/// Exports `deep_copy(value)`, and `create_arguments()`, which returns a new copy of the `args`.
fn export_converter(
    lua: &Lua,
    internals: &Table,
    converter: &ValueConverter,
    script: Arc<Script>,
) -> mlua::Result<()> {
    let copy_converter = converter.clone();
    let deep_copy = move |lua: &Lua, value: Value| {
        copy_converter.to_lua(lua, &copy_converter.export_graph(&value)?)
    };
    internals.set("deep_copy", lua.create_function(deep_copy)?)?;

    let converter = converter.clone();
    let create_arguments = move |lua: &Lua, ()| {
        let mut arguments = MultiValue::new();
        for argument in &script.arguments {
            arguments.push_back(converter.to_lua(lua, argument)?);
        }
        Ok(arguments)
    };
    internals.set("create_arguments", lua.create_function(create_arguments)?)
}
