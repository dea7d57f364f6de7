//! The keys of the *cursor*, a Lua table through which Rust and the built-in Lua code share the
//! progress of a batch. Key 2, whether the current row has reached its fold, is used only in Lua.

/// The current row, from 1.
pub const ROW: i64 = 1;
/// The number of rows that have reached their fold.
pub const FOLDED_COUNT: i64 = 3;
/// The number of values in the undo log.
pub const LOG_LENGTH: i64 = 4;
/// Set once the script has written to a variable.
pub const HAS_VARIABLES: i64 = 5;
/// Set while a timeout error propagates, so that `pcall` rethrows the error.
pub const IS_TIMED_OUT: &str = "is_timed_out";

/// Creates a cursor in which the keys up to [`LOG_LENGTH`] are 0.
pub fn create_cursor(lua: &mlua::Lua) -> mlua::Result<mlua::Table> {
    lua.create_sequence_from([0; LOG_LENGTH as usize])
}
