//! The check for integer overflow, and the decimal type: an immutable userdata that holds a
//! [`Decimal`].

use std::cmp::Ordering;
use std::ffi::CStr;
use std::io::Write;

use mlua::ffi::*;
use mlua::{Lua, Value};
use weir_core::decimal::Rounding;

use super::{check_bytes, push_bytes, raise_error};
use crate::bytecode::Operator;
use crate::decimal::{Decimal, DecimalError};

/// The registry key of the metatable.
pub const DECIMAL_METATABLE: &CStr = c"weir.decimal";

pub const FUNCTIONS: &[(&str, lua_CFunction)] = &[
    ("check_overflow", check_overflow),
    ("are_equal", are_equal::<false>),
    ("are_raw_equal", are_equal::<true>),
    ("is_decimal", is_decimal),
    ("to_key", to_key),
    ("to_number", to_number),
    ("parse_decimal", parse_decimal),
    ("format_decimal", format_decimal),
    ("round_decimal", round_decimal),
    ("floor_decimal", round_to_integer::<false>),
    ("ceil_decimal", round_to_integer::<true>),
];

pub const METAMETHODS: &[(&str, lua_CFunction)] = &[
    ("__add", apply_arithmetic::<LUA_OPADD>),
    ("__sub", apply_arithmetic::<LUA_OPSUB>),
    ("__mul", apply_arithmetic::<LUA_OPMUL>),
    ("__div", apply_arithmetic::<LUA_OPDIV>),
    ("__idiv", apply_arithmetic::<LUA_OPIDIV>),
    ("__mod", apply_arithmetic::<LUA_OPMOD>),
    ("__pow", apply_natively::<LUA_OPPOW>),
    ("__band", apply_natively::<LUA_OPBAND>),
    ("__bor", apply_natively::<LUA_OPBOR>),
    ("__bxor", apply_natively::<LUA_OPBXOR>),
    ("__shl", apply_natively::<LUA_OPSHL>),
    ("__shr", apply_natively::<LUA_OPSHR>),
    ("__bnot", apply_natively::<LUA_OPBNOT>),
    ("__unm", negate),
    ("__eq", are_equal::<true>),
    ("__lt", is_less::<LUA_OPLT>),
    ("__le", is_less::<LUA_OPLE>),
    ("__concat", concatenate),
    ("__tostring", to_string),
];

/// A new decimal in `lua`.
pub fn create_decimal(lua: &Lua, value: Decimal) -> mlua::Result<Value> {
    // SAFETY: the closure runs in protected mode, and pushes one value.
    unsafe { lua.exec_raw((), |state| push_decimal(state, value)) }
}

unsafe fn push_decimal(state: *mut lua_State, value: Decimal) {
    // SAFETY: the userdata has the size of a `Decimal`, but perhaps not its alignment.
    unsafe {
        lua_newuserdatauv(state, size_of::<Decimal>(), 0)
            .cast::<Decimal>()
            .write_unaligned(value);
        luaL_setmetatable(state, DECIMAL_METATABLE.as_ptr());
    }
}

unsafe fn get_decimal(state: *mut lua_State, index: i32) -> Option<Decimal> {
    // SAFETY: only `push_decimal` gives a userdata this metatable, which scripts cannot reach.
    unsafe {
        if lua_type(state, index) != LUA_TUSERDATA {
            return None;
        }
        let pointer = luaL_testudata(state, index, DECIMAL_METATABLE.as_ptr());
        (!pointer.is_null()).then(|| pointer.cast::<Decimal>().read_unaligned())
    }
}

unsafe fn check_decimal(state: *mut lua_State) -> Decimal {
    // SAFETY: see the parent module.
    unsafe { get_decimal(state, 1).unwrap_or_else(|| raise_error(state, c"decimal expected")) }
}

/// The number at `index` as a decimal, unless it is a float out of their range.
unsafe fn get_operand(state: *mut lua_State, index: i32) -> Option<Decimal> {
    // SAFETY: see the parent module.
    unsafe {
        match lua_type(state, index) {
            LUA_TNUMBER if lua_isinteger(state, index) != 0 => {
                Some(Decimal::from_integer(lua_tointeger(state, index)))
            }
            LUA_TNUMBER => Decimal::from_float(lua_tonumber(state, index)),
            _ => get_decimal(state, index),
        }
    }
}

/// Pushes `text`, cut to a length that suffices for any number.
unsafe fn push_formatted(state: *mut lua_State, text: std::fmt::Arguments<'_>) {
    let mut buffer = std::io::Cursor::new([0; 256]);
    drop(buffer.write_fmt(text));
    // SAFETY: see the parent module.
    unsafe { push_bytes(state, &buffer.get_ref()[..buffer.position() as usize]) }
}

/// If the value at the positive `index` is a decimal, replaces it by the equal integer or else the
/// nearest float.
pub unsafe fn convert_to_number(state: *mut lua_State, index: i32) {
    // SAFETY: see the parent module.
    unsafe {
        let Some(value) = get_decimal(state, index) else {
            return;
        };
        match value.to_integer() {
            Some(integer) => lua_pushinteger(state, integer),
            None => lua_pushnumber(state, value.to_float()),
        }
        lua_replace(state, index);
    }
}

unsafe fn convert_to_float(state: *mut lua_State, index: i32) {
    // SAFETY: see the parent module.
    unsafe {
        if let Some(value) = get_decimal(state, index) {
            lua_pushnumber(state, value.to_float());
            lua_replace(state, index);
        }
    }
}

/// If the value at the positive `index` is a decimal, replaces it by its text, which is written as
/// a float's is.
pub unsafe fn convert_to_string(state: *mut lua_State, index: i32) {
    // SAFETY: see the parent module.
    unsafe {
        if let Some(value) = get_decimal(state, index) {
            push_formatted(state, format_args!("{:.1}", value.normalize()));
            lua_replace(state, index);
        }
    }
}

/// `(left, right, operator)` raises an error if both operands are integers and the operation
/// overflows.
unsafe extern "C-unwind" fn check_overflow(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        if lua_isinteger(state, 1) == 0 || lua_isinteger(state, 2) == 0 {
            return 0;
        }
        let left = lua_tointeger(state, 1);
        let right = lua_tointeger(state, 2);
        let (overflows, symbol) = match Operator::ALL.get(lua_tointeger(state, 3) as usize) {
            Some(Operator::Add) => (left.checked_add(right).is_none(), "+"),
            Some(Operator::Subtract) => (left.checked_sub(right).is_none(), "-"),
            Some(Operator::Multiply) => (left.checked_mul(right).is_none(), "*"),
            Some(Operator::FloorDivide) => (left == i64::MIN && right == -1, "//"),
            None => return 0,
        };
        if overflows {
            luaL_where(state, 1);
            push_formatted(
                state,
                format_args!("integer overflow: {left} {symbol} {right} does not fit in 64 bits"),
            );
            lua_concat(state, 2);
            lua_error(state);
        }
    }
    0
}

/// `(left, right)` computes with decimals. If that is not possible, it does what Lua does with
/// floats.
unsafe extern "C-unwind" fn apply_arithmetic<const OPERATOR: i32>(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 2);
        let get_coerced_operand = |index| match lua_type(state, index) {
            LUA_TSTRING => Decimal::parse(check_bytes(state, index).trim_ascii()),
            _ => get_operand(state, index),
        };
        if let (Some(left), Some(right)) = (get_coerced_operand(1), get_coerced_operand(2)) {
            let result = match OPERATOR {
                LUA_OPADD => left.checked_add(right),
                LUA_OPSUB => left.checked_add(right.negate()),
                LUA_OPMUL => left.checked_mul(right),
                LUA_OPDIV => left.checked_div(right),
                LUA_OPIDIV => left.checked_div_floor(right).0,
                _ => left.checked_div_floor(right).1,
            };
            match result {
                Ok(value) => {
                    push_decimal(state, value);
                    return 1;
                }
                Err(DecimalError::Overflow) => raise_error(
                    state,
                    c"decimal overflow: the result needs more than 38 digits",
                ),
                Err(DecimalError::NeedsFloat) => {}
            }
        }
        convert_to_float(state, 1);
        convert_to_float(state, 2);
        lua_arith(state, OPERATOR);
    }
    1
}

/// `(left, right)` applies an operator that decimals do not have.
unsafe extern "C-unwind" fn apply_natively<const OPERATOR: i32>(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 2);
        convert_to_number(state, 1);
        convert_to_number(state, 2);
        lua_arith(state, OPERATOR);
    }
    1
}

unsafe extern "C-unwind" fn negate(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe { push_decimal(state, check_decimal(state).negate()) };
    1
}

/// Compares the two arguments as decimals. If that is not possible, it converts the decimals among
/// them to floats.
unsafe fn compare_arguments(state: *mut lua_State) -> Option<Ordering> {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 2);
        if lua_type(state, 1) != LUA_TUSERDATA && lua_type(state, 2) != LUA_TUSERDATA {
            return None;
        }
        if let (Some(left), Some(right)) = (get_operand(state, 1), get_operand(state, 2)) {
            return Some(left.compare(right));
        }
        convert_to_float(state, 1);
        convert_to_float(state, 2);
        None
    }
}

/// `(left, right)` is `==` or `rawequal`, with a decimal equal to the number of the same value.
unsafe extern "C-unwind" fn are_equal<const IS_RAW: bool>(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let result = match compare_arguments(state) {
            Some(ordering) => ordering.is_eq().into(),
            None if IS_RAW => lua_rawequal(state, 1, 2),
            None => lua_compare(state, 1, 2, LUA_OPEQ),
        };
        lua_pushboolean(state, result);
    }
    1
}

unsafe extern "C-unwind" fn is_less<const OPERATOR: i32>(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let result = match compare_arguments(state) {
            Some(ordering) => {
                (ordering.is_lt() || (OPERATOR == LUA_OPLE && ordering.is_eq())).into()
            }
            None => lua_compare(state, 1, 2, OPERATOR),
        };
        lua_pushboolean(state, result);
    }
    1
}

unsafe extern "C-unwind" fn concatenate(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 2);
        convert_to_string(state, 1);
        convert_to_string(state, 2);
        lua_concat(state, 2);
    }
    1
}

unsafe extern "C-unwind" fn to_string(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 1);
        convert_to_string(state, 1);
    }
    1
}

unsafe extern "C-unwind" fn is_decimal(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe { lua_pushboolean(state, get_decimal(state, 1).is_some().into()) };
    1
}

/// `(value)` converts a decimal to a Lua number, and returns any other value as it is.
unsafe extern "C-unwind" fn to_number(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 1);
        convert_to_number(state, 1);
    }
    1
}

/// `(value)` is `to_number`, but raises an error where two decimals could become one key.
unsafe extern "C-unwind" fn to_key(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        lua_settop(state, 1);
        if let Some(value) = get_decimal(state, 1) {
            convert_to_number(state, 1);
            if get_operand(state, 1).is_none_or(|key| key.compare(value).is_ne()) {
                raise_error(
                    state,
                    c"a decimal with more digits than a float cannot be a key; round it, or use `tostring`",
                );
            }
        }
    }
    1
}

/// `(text)` is the inverse of `format_decimal`.
unsafe extern "C-unwind" fn parse_decimal(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let value = Decimal::parse(check_bytes(state, 1))
            .unwrap_or_else(|| raise_error(state, c"malformed decimal"));
        push_decimal(state, value);
    }
    1
}

/// `(value)` returns the text of a decimal with all digits of its scale, and nothing for any other
/// value.
unsafe extern "C-unwind" fn format_decimal(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let Some(value) = get_decimal(state, 1) else {
            return 0;
        };
        push_formatted(state, format_args!("{value}"));
    }
    1
}

/// `(decimal, precision)` returns the text with `precision` fraction digits. A half goes to the
/// even digit, as in C.
unsafe extern "C-unwind" fn round_decimal(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let precision = luaL_checkinteger(state, 2).clamp(0, 99) as usize;
        let value = check_decimal(state).round(precision as u8, Rounding::HalfEven);
        push_formatted(state, format_args!("{value:.precision$}"));
    }
    1
}

/// `(decimal)` returns its floor or ceiling, as an integer if it fits.
unsafe extern "C-unwind" fn round_to_integer<const IS_CEILING: bool>(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let value = check_decimal(state).round(
            0,
            if IS_CEILING {
                Rounding::Ceil
            } else {
                Rounding::Floor
            },
        );
        match value.to_integer() {
            Some(integer) => lua_pushinteger(state, integer),
            None => push_decimal(state, value),
        }
    }
    1
}
