//! The kernels that create and read records and maps.

use mlua::ffi::*;

/// A bound below the maximum number of user values that Lua supports for one userdata.
const MAX_USER_VALUES: usize = 30_000;

/// `(columns, row)` creates a record: a userdata with one user value for each column. Its upvalue
/// is the metatable.
pub unsafe extern "C-unwind" fn new_record(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        luaL_checktype(state, 1, LUA_TTABLE);
        let row = luaL_checkinteger(state, 2);
        let column_count = lua_rawlen(state, 1).min(MAX_USER_VALUES) as i32;
        lua_settop(state, 2);
        lua_newuserdatauv(state, 0, column_count);
        for index in 1..=column_count {
            if lua_rawgeti(state, 1, index.into()) == LUA_TTABLE {
                lua_rawgeti(state, -1, row);
            }
            lua_setiuservalue(state, 3, index);
            if index % 8 == 0 {
                lua_settop(state, 3);
            }
        }
        lua_settop(state, 3);
        lua_pushvalue(state, lua_upvalueindex(1));
        lua_setmetatable(state, 3);
    }
    1
}

/// `(record, name)` reads a field. Its upvalue maps each field name to the index of its user value.
pub unsafe extern "C-unwind" fn read_field(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module. An index that is out of range yields nil.
    unsafe {
        luaL_checktype(state, 1, LUA_TUSERDATA);
        lua_settop(state, 2);
        lua_rawget(state, lua_upvalueindex(1));
        lua_getiuservalue(state, 1, lua_tointeger(state, -1) as i32);
    }
    1
}

/// `(_, values)` creates a map that shares the cached key set, if the table `values` has exactly
/// those keys. Otherwise it calls the slow path.
///
/// Its upvalues are the cache `{ key set, key count, slow path }`, the metatable of maps, and the
/// key `KEYS` of `lua/collections.lua`.
pub unsafe extern "C-unwind" fn create_map(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 2);
        if lua_type(state, 2) == LUA_TTABLE
            && lua_rawgeti(state, lua_upvalueindex(1), 1) == LUA_TTABLE
        {
            lua_rawgeti(state, lua_upvalueindex(1), 2);
            let mut remaining_keys = lua_tointeger(state, 4);
            lua_createtable(state, 0, remaining_keys as i32 + 1);
            lua_pushnil(state);
            while remaining_keys >= 0 && lua_next(state, 2) != 0 {
                lua_pushvalue(state, 6);
                remaining_keys = if lua_rawget(state, 3) == LUA_TNIL {
                    -1
                } else {
                    remaining_keys - 1
                };
                lua_copy(state, 7, 8);
                lua_copy(state, 6, 7);
                lua_rawset(state, 5);
            }
            if remaining_keys == 0 {
                lua_pushvalue(state, lua_upvalueindex(3));
                lua_pushvalue(state, 3);
                lua_rawset(state, 5);
                lua_pushvalue(state, lua_upvalueindex(2));
                lua_setmetatable(state, 5);
                return 1;
            }
        }
        lua_rawgeti(state, lua_upvalueindex(1), 3);
        lua_pushvalue(state, 2);
        lua_call(state, 1, 1);
    }
    1
}
