//! The commands that call a daemon over HTTP.

mod args;
mod cells;
mod client;
mod daemon;
mod erase;
mod request;
mod response;
mod retry;
mod send;
mod systems;
mod tables;
mod tokens;

use clap::Subcommand;

use crate::error::CliResult;

#[derive(Subcommand)]
pub enum RemoteCommand {
    /// Send records to a daemon's `http_source`
    #[command(after_help = "Example:\n  weir send billing/usage events.jsonl")]
    Send(send::SendArgs),
    /// Send a cell's results downstream, and print them
    #[command(after_help = "Example:\n  weir release billing/invoices --reset \
                            --idempotency-key close-2026-05")]
    Release(cells::ReleaseArgs),
    /// Discard a cell's results; `weir releases` retains them for 30 days
    #[command(after_help = "Example:\n  weir reset billing/invoices")]
    Reset(cells::CommandArgs),
    /// Print a cell's current results, with no side effect
    #[command(
        after_help = "Example:\n  weir query billing/history --where \"customer = 'acme'\" \
                            --within '2026-05-** **:**:**' --per day"
    )]
    Query(cells::QueryArgs),
    /// Print the records behind the results of a cell with `id`
    #[command(
        after_help = "Example:\n  weir records billing/invoices --where \"customer = 'acme'\""
    )]
    Records(cells::RecordsArgs),
    /// List a cell's resets of the last 30 days, or print the groups that one reset discarded
    #[command(after_help = "Example:\n  weir releases billing/invoices 3")]
    Releases(cells::ReleasesArgs),
    /// Stream the rows that a cell sends
    #[command(after_help = "Example:\n  weir watch billing/invoices")]
    Watch(cells::WatchArgs),
    /// Show the status of a daemon's systems
    #[command(after_help = "Example:\n  weir status --json")]
    Status(args::ClientArgs),
    /// Print or retry a system's stored rejected rows
    #[command(
        after_help = "Examples:\n  weir rejected billing --clear > rejected.csv\n  \
                            weir rejected billing --retry --reason unmatched"
    )]
    Rejected(systems::RejectedArgs),
    /// Remove one value's groups, past releases, rejected rows and log entries from a system
    #[command(after_help = "Example:\n  weir erase billing --key customer=acme")]
    Erase(erase::EraseArgs),
    /// Create, list and revoke tokens that can read only some groups of one cell
    #[command(
        subcommand,
        after_help = "Example:\n  weir token create --read billing/invoices \
                      --where \"customer = 'acme'\" --ttl 1h"
    )]
    Token(tokens::TokenCommand),
    /// Reload a daemon's specs, and preserve the state
    #[command(after_help = "Example:\n  weir reload --dry-run")]
    Reload(daemon::ReloadArgs),
    /// Pause a system's sources and timers
    #[command(after_help = "Example:\n  weir pause billing")]
    Pause(systems::SystemArgs),
    /// Resume a system's sources and timers
    #[command(after_help = "Example:\n  weir resume billing")]
    Resume(systems::SystemArgs),
    /// Copy a daemon's state to a file; to restore it, name it `weir.db` in an empty state
    /// directory
    #[command(after_help = "Example:\n  weir backup monday.db")]
    Backup(daemon::BackupArgs),
}

pub fn run_command(command: &RemoteCommand) -> CliResult {
    match command {
        RemoteCommand::Send(args) => send::send_records(args),
        RemoteCommand::Release(args) => cells::release_cell(args),
        RemoteCommand::Reset(args) => cells::reset_cell(args),
        RemoteCommand::Query(args) => cells::query_cell(args),
        RemoteCommand::Records(args) => cells::print_records(args),
        RemoteCommand::Releases(args) => cells::print_releases(args),
        RemoteCommand::Watch(args) => cells::watch_cell(args),
        RemoteCommand::Status(args) => systems::print_status(args),
        RemoteCommand::Rejected(args) => systems::run_rejected_command(args),
        RemoteCommand::Erase(args) => erase::erase_key(args),
        RemoteCommand::Token(command) => tokens::run_command(command),
        RemoteCommand::Reload(args) => daemon::reload_specs(args),
        RemoteCommand::Pause(args) => systems::post_action(args, "pause"),
        RemoteCommand::Resume(args) => systems::post_action(args, "resume"),
        RemoteCommand::Backup(args) => daemon::download_backup(args),
    }
}
