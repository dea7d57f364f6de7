//! The `lua` cell, which runs Aerospike-style stream UDFs in a sandbox.
//!
//! The API that scripts call and the operator chain are written in Lua (`src/lua`), so that each
//! record crosses from Rust to Lua only once, as part of a column. Scripts are instrumented to
//! detect integer overflow and to log their writes, so that a failed record can be rolled back.
//!
//! | Module | Purpose |
//! |---|---|
//! | `settings`, `cell` | The cell: its parallel stage, its keyed state and its releases |
//! | `chains` | One operator chain per group, with transactions, merging and checkpoints |
//! | `interpreter`, `prelude`, `timeout` | A sandboxed Lua state with memory and time limits |
//! | `script`, `modules`, `loader`, `bytecode` | Reading, compiling and instrumenting source files |
//! | `input`, `owned_value`, `converter`, `results` | Conversion between records and Lua values |
//! | `kernels`, `decimal`, `pattern` | Native functions that run for each record |

mod bytecode;
mod cell;
mod chains;
mod compiled_file;
mod converter;
mod cursor;
mod decimal;
mod error;
mod input;
mod interpreter;
mod kernels;
mod loader;
mod modules;
mod owned_value;
mod pattern;
mod prelude;
mod results;
mod script;
mod settings;
mod timeout;

use weir_core::{Contract, Kind, Registry};

use crate::settings::LuaSettings;

/// Adds the `lua` cell kind to `registry`.
pub fn register(registry: &mut Registry) {
    registry.add("lua", Kind::of::<LuaSettings>(Contract::AGGREGATE));
}
