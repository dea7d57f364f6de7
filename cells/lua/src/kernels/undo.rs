//! The kernels of `lua/undo.lua`, which describes the tables that they use.

use mlua::ffi::*;

use super::{check_bytes, push_bytes};
use crate::cursor::{HAS_VARIABLES, LOG_LENGTH};

/// The most values in the undo log, at three for each write. Further writes are deduplicated.
pub const MAX_LOG_LENGTH: i64 = 3 * 512;

const RUNTIME: i32 = lua_upvalueindex(1);
const IS_LOGGING: i64 = 1;
const APPEND_ENTRY: i64 = 9;
const CURSOR: i32 = lua_upvalueindex(2);
const LOG: i32 = lua_upvalueindex(3);

pub const FUNCTIONS: &[(&str, lua_CFunction)] = &[
    ("get_calling_function", get_calling_function),
    ("swap_bytes", swap_bytes),
];

/// `(table, key)` is the write barrier of a table entry.
pub unsafe extern "C-unwind" fn before_write(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        // With any other table or key, the write itself fails.
        let is_valid_key = match lua_type(state, 2) {
            LUA_TNONE | LUA_TNIL => false,
            LUA_TNUMBER => !lua_tonumber(state, 2).is_nan(),
            _ => true,
        };
        if !is_valid_key || lua_type(state, 1) != LUA_TTABLE {
            return 0;
        }
        lua_pushvalue(state, 1);
        if lua_rawget(state, RUNTIME) != LUA_TNIL {
            lua_rawseti(state, CURSOR, HAS_VARIABLES);
        }
        lua_rawgeti(state, RUNTIME, IS_LOGGING);
        if lua_toboolean(state, -1) == 0 {
            return 0;
        }
        lua_rawgeti(state, CURSOR, LOG_LENGTH);
        let length = lua_tointeger(state, -1);
        lua_settop(state, 2);
        lua_pushvalue(state, 2);
        lua_rawget(state, 1);
        if length >= MAX_LOG_LENGTH {
            lua_rawgeti(state, RUNTIME, APPEND_ENTRY);
            lua_insert(state, 1);
            lua_call(state, 3, 0);
            return 0;
        }
        for offset in [3, 2, 1] {
            lua_rawseti(state, LOG, length + offset);
        }
        lua_pushinteger(state, length + 3);
        lua_rawseti(state, CURSOR, LOG_LENGTH);
    }
    0
}

/// `()` returns the function that has called its caller.
unsafe extern "C-unwind" fn get_calling_function(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module. `lua_Debug` is valid as zeroes, and is used only if Lua has
    // filled it.
    unsafe {
        let mut frame = std::mem::zeroed();
        i32::from(
            lua_getstack(state, 2, &mut frame) != 0
                && lua_getinfo(state, c"f".as_ptr(), &mut frame) != 0,
        )
    }
}

/// `(userdata, bytes)` returns the contents of `userdata`, and replaces them if `bytes` is given
/// and has their length.
unsafe extern "C-unwind" fn swap_bytes(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module. Its only caller passes the state of `math.random`, for which
    // any bytes are valid.
    unsafe {
        luaL_checktype(state, 1, LUA_TUSERDATA);
        lua_settop(state, 2);
        let contents = std::slice::from_raw_parts_mut(
            lua_touserdata(state, 1).cast::<u8>(),
            lua_rawlen(state, 1),
        );
        push_bytes(state, contents);
        if lua_type(state, 2) == LUA_TSTRING && lua_rawlen(state, 2) == contents.len() {
            contents.copy_from_slice(check_bytes(state, 2));
        }
    }
    1
}
