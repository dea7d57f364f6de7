//! Instrumentation of compiled Lua 5.4 functions.
//!
//! Lua has no metamethod for integer overflow, for a write to an existing entry or an upvalue, or
//! for `==` between a number and another type. So a chunk is compiled by Lua, dumped, extended with
//! inline checks, and loaded again. A check is a few instructions, and calls a function of the
//! runtime table only in the uncommon case.

mod analysis;
mod chunk;
mod instruction;
mod instrument;

pub use chunk::{BytecodeError, Prototype};
pub use instrument::{InstrumentOptions, Operator, instrument};
