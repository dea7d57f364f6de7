//! The functions that run for each record, on Lua's C interface, where a call costs a fraction of
//! one through mlua.
//!
//! A Lua error exits a kernel by `longjmp`, so no value with a destructor may be live during a Lua
//! call. The kernels check the type of each argument, and push fewer than the 20 values that Lua
//! guarantees space for, unless they reserve more.
#![allow(unsafe_code)]

mod number;
mod pattern;
mod record;
mod undo;

use std::ffi::CStr;

use mlua::ffi::*;
use mlua::{Function, Lua, LuaOptions, Result, StdLib, Table, Variadic};
pub use number::create_decimal;

/// Creates a state that has the `debug` library, which the sandbox then hides from scripts.
pub fn create_state() -> Lua {
    let libraries =
        StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::OS | StdLib::DEBUG;
    // SAFETY: `sandbox.lua` removes `debug` and `load` before any script runs.
    unsafe { Lua::unsafe_new_with(libraries, LuaOptions::default()) }
}

/// Raises `message` as an error at the line of the caller.
unsafe fn raise_error(state: *mut lua_State, message: &CStr) -> ! {
    // SAFETY: see the module.
    unsafe {
        luaL_where(state, 1);
        lua_pushstring(state, message.as_ptr());
        lua_concat(state, 2);
        lua_error(state)
    }
}

/// The bytes of the string at `index`. They are valid while that value is on the stack.
unsafe fn check_bytes<'a>(state: *mut lua_State, index: i32) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: Lua returns a pointer to `length` bytes, or raises an error.
    unsafe {
        let pointer = luaL_checklstring(state, index, &mut length);
        std::slice::from_raw_parts(pointer.cast(), length)
    }
}

unsafe fn push_bytes(state: *mut lua_State, bytes: &[u8]) {
    // SAFETY: Lua copies the bytes.
    unsafe { lua_pushlstring(state, bytes.as_ptr().cast(), bytes.len()) };
}

/// Adds the kernels to `internals`. For a kernel with upvalues, the entry is a function that takes
/// the upvalues and returns the closure.
pub fn add_kernels(lua: &Lua, internals: &Table) -> Result<()> {
    let closures: [(&str, lua_CFunction, usize); 8] = [
        ("bind_new_record", record::new_record, 1),
        ("bind_read_field", record::read_field, 1),
        ("bind_create_map", record::create_map, 3),
        ("bind_before_write", undo::before_write, 3),
        ("bind_find", pattern::find_pattern, 1),
        ("bind_match", pattern::find_captures, 1),
        ("bind_gmatch", pattern::create_match_iterator, 1),
        ("bind_gsub", pattern::replace_matches, 1),
    ];
    for (name, kernel, upvalue_count) in closures {
        let bind = move |lua: &Lua, upvalues: Variadic<Table>| {
            assert_eq!(upvalues.len(), upvalue_count);
            // SAFETY: the stack has only the upvalues, and they are tables, as the kernels require.
            unsafe {
                lua.exec_raw::<Function>(upvalues, |state| {
                    lua_pushcclosure(state, kernel, upvalue_count as i32)
                })
            }
        };
        internals.set(name, lua.create_function(bind)?)?;
    }
    internals.set("max_log_length", undo::MAX_LOG_LENGTH)?;
    add_functions(lua, internals, undo::FUNCTIONS)?;
    add_functions(lua, internals, number::FUNCTIONS)?;
    let metatable = lua.create_table_from([("__name", "decimal")])?;
    metatable.set("__metatable", false)?;
    add_functions(lua, &metatable, number::METAMETHODS)?;
    lua.set_named_registry_value(&number::DECIMAL_METATABLE.to_string_lossy(), metatable)
}

fn add_functions(lua: &Lua, table: &Table, kernels: &[(&str, lua_CFunction)]) -> Result<()> {
    for &(name, kernel) in kernels {
        // SAFETY: these kernels have no upvalues.
        table.set(name, unsafe { lua.create_c_function(kernel) }?)?;
    }
    Ok(())
}
