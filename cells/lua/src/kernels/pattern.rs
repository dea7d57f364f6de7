//! `string.find`, `match`, `gmatch` and `gsub`, on the interruptible matcher.
//!
//! The first upvalue of each is a table whose first element is the Lua function in which the
//! timeout hook can run.

use std::mem::MaybeUninit;
use std::ops::Range;

use mlua::ffi::*;

use super::number::{convert_to_number, convert_to_string};
use super::{check_bytes, push_bytes, raise_error};
use crate::pattern::{Capture, Matcher, PatternError};

unsafe fn create_matcher<'a>(
    state: *mut lua_State,
    subject: &'a [u8],
    pattern: &'a [u8],
) -> Matcher<'a, impl FnMut()> {
    // SAFETY: see the parent module. The call leaves the stack as it was.
    Matcher::new(subject, pattern, move || unsafe {
        lua_rawgeti(state, lua_upvalueindex(1), 1);
        lua_call(state, 0, 0);
    })
}

unsafe fn unwrap_or_raise<T>(state: *mut lua_State, result: Result<T, PatternError>) -> T {
    // SAFETY: see the parent module.
    result.unwrap_or_else(|error| unsafe { raise_error(state, error.get_message()) })
}

/// The subject and the pattern, which are the first two arguments.
unsafe fn check_arguments<'a>(state: *mut lua_State) -> (&'a [u8], &'a [u8]) {
    // SAFETY: see the parent module.
    unsafe {
        convert_to_string(state, 1);
        (check_bytes(state, 1), check_bytes(state, 2))
    }
}

/// The offset of the third argument, which is a position from 1, or from the end if it is negative.
unsafe fn check_start(state: *mut lua_State, subject: &[u8]) -> usize {
    // SAFETY: see the parent module.
    let position = unsafe {
        convert_to_number(state, 3);
        luaL_optinteger(state, 3, 1)
    };
    let distance = usize::try_from(position.unsigned_abs()).unwrap_or(usize::MAX);
    if position < 0 {
        subject.len().saturating_sub(distance)
    } else {
        distance.saturating_sub(1)
    }
}

fn split_anchor(pattern: &[u8]) -> (bool, &[u8]) {
    pattern
        .strip_prefix(b"^")
        .map_or((false, pattern), |remaining| (true, remaining))
}

unsafe fn push_capture(
    state: *mut lua_State,
    matcher: &Matcher<'_, impl FnMut()>,
    index: usize,
    found: &Range<usize>,
) {
    // SAFETY: see the parent module.
    unsafe {
        match unwrap_or_raise(state, matcher.get_capture(index, found)) {
            Capture::Text { start, end } => push_bytes(state, &matcher.subject[start..end]),
            Capture::Position(offset) => lua_pushinteger(state, offset as i64 + 1),
            Capture::Open { .. } => {
                raise_error(state, PatternError::UnfinishedCapture.get_message())
            }
        }
    }
}

/// Pushes the captures, at least `min_count` of them, and returns their number.
unsafe fn push_captures(
    state: *mut lua_State,
    matcher: &Matcher<'_, impl FnMut()>,
    found: &Range<usize>,
    min_count: usize,
) -> i32 {
    let count = matcher.capture_count.max(min_count);
    // SAFETY: see the parent module. There is also room for an error message.
    unsafe {
        luaL_checkstack(state, count as i32 + 2, c"too many captures".as_ptr());
        for index in 0..count {
            push_capture(state, matcher, index, found);
        }
    }
    count as i32
}

/// `string.find`.
pub unsafe extern "C-unwind" fn find_pattern(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let (subject, pattern) = check_arguments(state);
        let start = check_start(state, subject);
        let is_plain = lua_toboolean(state, 4) != 0
            || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte));
        let (is_anchored, unanchored_pattern) = split_anchor(pattern);
        let mut matcher = create_matcher(state, subject, unanchored_pattern);
        let found = if is_plain {
            // Unlike Lua's own search, this one takes linear time.
            let offset = subject
                .get(start..)
                .and_then(|remaining| memchr::memmem::find(remaining, pattern));
            offset.map(|offset| start + offset..start + offset + pattern.len())
        } else {
            unwrap_or_raise(state, matcher.find(start, is_anchored, None))
        };
        let Some(found) = found else {
            lua_pushnil(state);
            return 1;
        };
        lua_pushinteger(state, found.start as i64 + 1);
        lua_pushinteger(state, found.end as i64);
        2 + push_captures(state, &matcher, &found, 0)
    }
}

/// `string.match`.
pub unsafe extern "C-unwind" fn find_captures(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let (subject, pattern) = check_arguments(state);
        let (is_anchored, pattern) = split_anchor(pattern);
        let mut matcher = create_matcher(state, subject, pattern);
        let Some(found) = unwrap_or_raise(
            state,
            matcher.find(check_start(state, subject), is_anchored, None),
        ) else {
            lua_pushnil(state);
            return 1;
        };
        push_captures(state, &matcher, &found, 1)
    }
}

/// `string.gmatch`.
pub unsafe extern "C-unwind" fn create_match_iterator(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let (subject, _) = check_arguments(state);
        let start = check_start(state, subject);
        lua_settop(state, 2);
        lua_pushvalue(state, lua_upvalueindex(1));
        lua_insert(state, 1);
        lua_pushinteger(state, start as i64);
        lua_pushinteger(state, -1);
        lua_pushcclosure(state, find_next_match, 5);
    }
    1
}

/// The iterator of `gmatch`. Its other upvalues are the subject, the pattern, the next offset, and
/// the previous end.
unsafe extern "C-unwind" fn find_next_match(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module.
    unsafe {
        let subject = check_bytes(state, lua_upvalueindex(2));
        let mut matcher = create_matcher(state, subject, check_bytes(state, lua_upvalueindex(3)));
        let start = lua_tointeger(state, lua_upvalueindex(4)) as usize;
        let previous_end = usize::try_from(lua_tointeger(state, lua_upvalueindex(5))).ok();
        let Some(found) = unwrap_or_raise(state, matcher.find(start, false, previous_end)) else {
            return 0;
        };
        lua_pushinteger(state, found.end as i64);
        lua_copy(state, -1, lua_upvalueindex(4));
        lua_replace(state, lua_upvalueindex(5));
        push_captures(state, &matcher, &found, 1)
    }
}

unsafe fn append_bytes(buffer: *mut luaL_Buffer, bytes: &[u8]) {
    // SAFETY: the caller has initialized `buffer`, and has left the stack as the buffer's last
    // operation did.
    unsafe { luaL_addlstring(buffer, bytes.as_ptr().cast(), bytes.len()) }
}

/// Appends the replacement string, which is the third argument, with its escapes expanded.
unsafe fn append_template(
    state: *mut lua_State,
    buffer: *mut luaL_Buffer,
    matcher: &mut Matcher<'_, impl FnMut()>,
    found: &Range<usize>,
) {
    // SAFETY: see the parent module.
    unsafe {
        let mut template = check_bytes(state, 3);
        matcher.count_steps(template.len() + found.len());
        while let Some(offset) = memchr::memchr(b'%', template) {
            matcher.count_steps(1 + found.len());
            append_bytes(buffer, &template[..offset]);
            match template.get(offset + 1) {
                Some(b'%') => append_bytes(buffer, b"%"),
                Some(b'0') => append_bytes(buffer, &matcher.subject[found.clone()]),
                Some(digit @ b'1'..=b'9') => {
                    push_capture(state, matcher, usize::from(digit - b'1'), found);
                    luaL_addvalue(buffer);
                }
                _ => raise_error(state, c"invalid use of '%' in replacement string"),
            }
            template = &template[offset + 2..];
        }
        append_bytes(buffer, template);
    }
}

/// Appends what the third argument, a function or a table, gives for the match.
unsafe fn append_lookup(
    state: *mut lua_State,
    buffer: *mut luaL_Buffer,
    matcher: &mut Matcher<'_, impl FnMut()>,
    found: &Range<usize>,
) {
    // SAFETY: see the parent module.
    unsafe {
        matcher.count_steps(64);
        if lua_type(state, 3) == LUA_TFUNCTION {
            lua_pushvalue(state, 3);
            lua_call(state, push_captures(state, matcher, found, 1), 1);
        } else {
            push_capture(state, matcher, 0, found);
            lua_gettable(state, 3);
        }
        convert_to_string(state, lua_gettop(state));
        if lua_toboolean(state, -1) == 0 {
            lua_pop(state, 1);
            append_bytes(buffer, &matcher.subject[found.clone()]);
        } else if lua_isstring(state, -1) != 0 {
            luaL_addvalue(buffer);
        } else {
            raise_error(
                state,
                c"invalid replacement value (string or number expected)",
            );
        }
    }
}

/// `string.gsub`.
pub unsafe extern "C-unwind" fn replace_matches(state: *mut lua_State) -> i32 {
    // SAFETY: see the parent module. The buffer points into itself, and is not moved.
    unsafe {
        let (subject, pattern) = check_arguments(state);
        let (is_anchored, pattern) = split_anchor(pattern);
        convert_to_string(state, 3);
        convert_to_number(state, 4);
        let is_template = lua_isstring(state, 3) != 0;
        if !is_template && !matches!(lua_type(state, 3), LUA_TFUNCTION | LUA_TTABLE) {
            return luaL_argerror(state, 3, c"string/function/table expected".as_ptr());
        }
        let max_count =
            luaL_optinteger(state, 4, i64::MAX).min(if is_anchored { 1 } else { i64::MAX });
        let mut matcher = create_matcher(state, subject, pattern);
        let mut buffer = MaybeUninit::<luaL_Buffer>::uninit();
        let buffer = buffer.as_mut_ptr();
        luaL_buffinit(state, buffer);
        let mut previous_end = None;
        let mut count = 0;
        while count < max_count {
            let start = previous_end.unwrap_or(0);
            let Some(found) =
                unwrap_or_raise(state, matcher.find(start, is_anchored, previous_end))
            else {
                break;
            };
            append_bytes(buffer, &subject[start..found.start]);
            if is_template {
                append_template(state, buffer, &mut matcher, &found);
            } else {
                append_lookup(state, buffer, &mut matcher, &found);
            }
            previous_end = Some(found.end);
            count += 1;
        }
        append_bytes(buffer, &subject[previous_end.unwrap_or(0)..]);
        luaL_pushresult(buffer);
        lua_pushinteger(state, count);
    }
    2
}
