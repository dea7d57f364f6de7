//! The command tree. Each local command has a module here.

mod cells;
mod check;
mod graph;
mod group;
mod init;
mod merge;
mod run;
mod serve;
mod test;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use weir_core::Registry;

use crate::error::CliResult;
use crate::geo::GeoArgs;
use crate::output::print_stdout;
use crate::remote::RemoteCommand;
use crate::spec_args::SpecArgs;

/// Keyed aggregates over files and streams, from one TOML file.
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "Exit status: 0 success, 1 the data or a service failed, \
                  2 invalid spec or arguments."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Aggregate one file without a spec
    #[command(after_help = "Example:\n  weir group sales.csv --by region \
                            --select 'total=sum(amount)' --order-by 'total desc'")]
    Group(Box<group::GroupArgs>),
    /// Generate a starter spec from a data file
    #[command(after_help = "Example:\n  weir init sales.csv > sales.toml")]
    Init(init::InitArgs),
    /// Run a spec to the end of its input
    #[command(after_help = "Example:\n  weir run specs/f1_podiums.toml -p input=results.csv")]
    Run(run::RunArgs),
    /// Merge the output of `run --partials`, and run the rest of the spec
    #[command(after_help = "Example:\n  weir merge totals.toml monday.part tuesday.part")]
    Merge(merge::MergeArgs),
    /// Run specs as a daemon, with an HTTP API and durable state
    #[command(after_help = "Example:\n  weir serve specs/usage_billing.toml --state /var/lib/weir")]
    Serve(Box<serve::ServeArgs>),
    /// Validate a spec, and show the output fields of each cell
    #[command(after_help = "Example:\n  weir check specs/f1_podiums.toml")]
    Check(SpecArgs),
    /// Run the tests in specs
    #[command(after_help = "Example:\n  weir test specs/usage_billing.toml")]
    Test(test::TestArgs),
    /// Print a diagram of the cells and routes of a spec
    #[command(
        after_help = "Example:\n  weir graph specs/usage_billing.toml --format dot \
                            | dot -Tsvg > billing.svg"
    )]
    Graph(graph::GraphArgs),
    /// List the cell types, or show the keys of one type
    #[command(after_help = "Examples:\n  weir cells aggregate\n  weir cells expressions")]
    Cells(cells::CellsArgs),
    /// Print the JSON Schema of specs, for completion and validation in editors
    #[command(after_help = "Example:\n  weir schema > weir.schema.json")]
    Schema,
    /// Print a shell completion script
    #[command(after_help = "Example:\n  weir completions bash \
                            > ~/.local/share/bash-completion/completions/weir")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Aggregate positions on a grid, over time or in clusters
    #[command(after_help = "Example:\n  weir geo kmeans -i quakes.csv -k 5 --plot clusters.svg")]
    Geo(Box<GeoArgs>),
    #[command(flatten)]
    Remote(RemoteCommand),
}

impl Cli {
    pub fn run(self, registry: &Registry) -> CliResult {
        match self.command {
            Command::Group(args) => group::aggregate_file(&args, registry),
            Command::Init(args) => init::print_starter_spec(&args),
            Command::Run(args) => run::run_spec(&args, registry),
            Command::Merge(args) => merge::merge_partials(&args, registry),
            Command::Serve(args) => serve::serve_specs(&args, registry),
            Command::Check(args) => check::check_spec(&args, registry),
            Command::Test(args) => test::run_tests(&args, registry),
            Command::Graph(args) => graph::print_graph(&args, registry),
            Command::Cells(args) => cells::print_reference(&args, registry),
            Command::Schema => print_stdout(format!("{:#}\n", weir_spec::schema(registry))),
            Command::Completions { shell } => print_completions(shell),
            Command::Geo(args) => crate::geo::run_command(*args, registry),
            Command::Remote(command) => crate::remote::run_command(&command),
        }
    }
}

fn print_completions(shell: Shell) -> CliResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
    print_stdout(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
