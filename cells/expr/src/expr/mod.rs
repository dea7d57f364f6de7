//! SQL expressions: parsed by `sqlparser`, type-checked when a spec is loaded, and evaluated one
//! column at a time.
//!
//! ```text
//! Sql --parser--> Syntax --compile, functions, build--> Expr --eval--> Arrow array
//! ```
//!
//! A row on which an expression fails (overflow, division by zero, an invalid cast) is recorded in
//! [`RowErrors`](crate::RowErrors), and the other rows are unaffected. A branch that a row does not
//! take cannot fail that row.
//!
//! A decimal quotient is an exact fraction until it is rounded, cast or output. Intervals, dates and
//! local times are not field types: the compiler tracks them as a `TemporalKind` of a decimal or a
//! timestamp.

mod analysis;
mod arguments;
mod build;
mod compile;
mod dialect;
mod eval;
mod fraction;
mod functions;
mod identifiers;
mod interval;
mod kernel;
mod key_prefixes;
mod operator;
mod parser;
mod tree;
mod usage;

pub use build::WhenClause;
pub use compile::{Call, CallSortKey, Scope, SortKey, Syntax};
pub use eval::ColumnBatch;
pub use functions::{FUNCTIONS, Function};
pub use operator::{Arithmetic, Comparison};
pub use parser::Sql;
pub use tree::Expr;
pub use usage::{NameUse, Usage};
