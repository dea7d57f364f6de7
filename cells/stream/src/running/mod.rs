//! The `running` cell: SQL's window functions over the records of each key so far.
//!
//! [`stage`] computes keys and arguments on any worker. [`cell`] then passes each record through
//! the [`columns`] of its key in arrival order, and evaluates the expressions that [`scope`] compiled.

mod cell;
mod columns;
mod lag;
mod reset;
mod scope;
mod settings;
mod stage;

pub use settings::{CONTRACT, RunningSettings};
