//! The `weir` command line. A program with custom cell types gets every command from [`main`].
//!
//! `commands` parses the arguments and has one module for each local command. `remote` has the
//! commands that call a daemon over HTTP, and `geo` has `weir geo`. `partials` splits a run into
//! two phases, and `testing` runs the tests in a spec.

mod commands;
mod error;
mod execute;
mod geo;
mod inferred_source;
mod output;
mod partials;
mod process;
mod progress;
mod reference;
mod remote;
mod settings;
mod spec_args;
mod spec_text;
mod testing;

use std::process::ExitCode;

use clap::Parser;
use weir_core::Registry;

/// Parses the arguments of the process, and runs the command with the cell types in `registry`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     let registry = weir_core::Registry::default();
///     weir_cli::main(&registry)
/// }
/// ```
///
/// # Errors
///
/// Errors are printed to standard error. The exit code is 1 if the data or a service caused the
/// error, and 2 if the spec or the arguments are invalid.
#[allow(clippy::needless_doctest_main)]
pub fn main(registry: &Registry) -> ExitCode {
    match commands::Cli::parse().run(registry) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(report) = error.to_report() {
                output::print_stderr(&report);
            }
            error.to_exit_code()
        }
    }
}
