//! Loads a TOML spec into a validated [`Plan`]. All errors are reported together, each with its
//! location.
//!
//! [`Spec::load`] has five passes:
//!
//! 1. `document` parses the TOML, and `params` substitutes the parameters. The result is one
//!    `CellConfig` for each cell.
//! 2. `graph` resolves the routes and sorts the cells topologically.
//! 3. `build` type-checks and creates each cell from the fields of its inputs.
//! 4. `checks` rejects topologies that would lose records or count them twice.
//! 5. `assemble` creates the [`Plan`].

mod assemble;
mod build;
mod cell_config;
mod checks;
mod command_rules;
mod diagnostics;
mod document;
mod graph;
mod load;
mod params;
mod phase_boundary;
mod plan;
mod schema;
mod secrets;
mod settings;
mod sides;
mod spec;
mod tables;
mod test_definition;

pub use command_rules::{CommandError, CommandRules};
pub use diagnostics::{Diagnostic, SpecError};
pub use phase_boundary::PhaseBoundary;
pub use plan::{ColumnCast, Node, Plan, Route, SideInput};
pub use schema::schema;
pub use secrets::Secrets;
pub use spec::{Mode, Spec};
pub use test_definition::{Rows, Step, Test};
