//! `weir release`, `reset`, `query`, `records`, `releases` and `watch`.

use std::io::{BufRead, BufReader};

use clap::Args;
use ureq::Body;
use ureq::http::{Method, Response};
use weir_api::types::ErrorResponse;

use super::args::{CellPath, ClientArgs, CsvArgs};
use super::client::TokenScope;
use super::request::Request;
use super::response::{convert_read_error, get_header, print_response};
use super::tables::format_resets;
use crate::error::{CliError, CliResult};
use crate::output::{print_stderr, print_stdout};

#[derive(Args)]
pub struct CommandArgs {
    /// The system and the cell, as in `billing/usage`
    #[arg(value_name = "SYSTEM/CELL")]
    cell: CellPath,
    /// Apply the command only to the groups that match this condition on `group_by` fields
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// For 24 hours, a retry with this key returns the first response and has no second effect
    /// [default: a random key]
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

impl CommandArgs {
    fn send_command(&self, request: Request<'_>) -> CliResult<Response<Body>> {
        let mut client = self.client.create_client(TokenScope::Admin)?;
        let request = request.with_parameters("where", &self.condition);
        client.send_request(request.with_idempotency_key(self.idempotency_key.clone()))
    }

    fn describe_recovery(&self, number: &str) -> String {
        format!(
            "for 30 days, `weir releases {} {number}` shows the totals that it discarded",
            self.cell
        )
    }
}

#[derive(Args)]
pub struct ReleaseArgs {
    /// Also discard the results, atomically, so that each record is in exactly one release
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    command: CommandArgs,
}

pub fn release_cell(args: &ReleaseArgs) -> CliResult {
    let command = &args.command;
    let request = command
        .cell
        .build_request(Method::POST, &["release"])
        .with_parameters("reset", args.reset.then_some(true));
    let response = command.send_command(args.csv.add_format(request, &command.client))?;
    // The number is printed first, so that the user can fetch the rows if the transfer fails.
    match get_header(&response, "Weir-Release") {
        Some(number) if args.reset => {
            print_stderr(&format!(
                "release {number}; {}",
                command.describe_recovery(number)
            ));
        }
        Some(number) => print_stderr(&format!("release {number}")),
        None => {}
    }
    print_response(response)
}

pub fn reset_cell(args: &CommandArgs) -> CliResult {
    let response = args.send_command(args.cell.build_request(Method::POST, &["reset"]))?;
    if let Some(number) = get_header(&response, "Weir-Release") {
        print_stderr(&format!(
            "reset {number}; {}",
            args.describe_recovery(number)
        ));
    }
    if args.client.json {
        print_response(response)?;
    }
    Ok(())
}

#[derive(Args)]
pub struct QueryArgs {
    /// The system and the cell, as in `billing/usage`
    #[arg(value_name = "SYSTEM/CELL")]
    cell: CellPath,
    /// Print only the rows that match this condition
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,
    /// For a rollup: a pattern, or a start and an end
    #[arg(long, num_args = 1..=2, value_names = ["A", "B"])]
    within: Vec<String>,
    /// For a rollup: one granularity
    #[arg(long, value_name = "UNIT")]
    per: Option<String>,
    /// The maximum number of rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn query_cell(args: &QueryArgs) -> CliResult {
    let request = args
        .cell
        .build_request(Method::GET, &["state"])
        .with_parameters("where", &args.filter)
        .with_parameters("within", &args.within)
        .with_parameters("per", &args.per)
        .with_parameters("limit", args.limit);
    let mut client = args.client.create_client(TokenScope::Read)?;
    print_response(client.send_request(args.csv.add_format(request, &args.client))?)
}

#[derive(Args)]
pub struct RecordsArgs {
    /// The system and the cell, as in `billing/usage`
    #[arg(value_name = "SYSTEM/CELL")]
    cell: CellPath,
    /// Print only the records that match this condition
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,
    /// The maximum number of records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn print_records(args: &RecordsArgs) -> CliResult {
    let request = args
        .cell
        .build_request(Method::GET, &["records"])
        .with_parameters("where", &args.filter)
        .with_parameters("limit", args.limit);
    let mut client = args.client.create_client(TokenScope::Read)?;
    print_response(client.send_request(args.csv.add_format(request, &args.client))?)
}

#[derive(Args)]
pub struct ReleasesArgs {
    /// The system and the cell, as in `billing/usage`
    #[arg(value_name = "SYSTEM/CELL")]
    cell: CellPath,
    /// The number of the release to print
    number: Option<u64>,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn print_releases(args: &ReleasesArgs) -> CliResult {
    let mut client = args.client.create_client(TokenScope::Read)?;
    if let Some(number) = args.number {
        let request = args
            .cell
            .build_request(Method::GET, &["releases", &number.to_string()]);
        return print_response(client.send_request(args.csv.add_format(request, &args.client))?);
    }
    let request = args.cell.build_request(Method::GET, &["releases"]);
    if args.client.json {
        print_response(client.send_request(request)?)
    } else {
        print_stdout(format_resets(&client.fetch_json(request)?))
    }
}

#[derive(Args)]
pub struct WatchArgs {
    /// The system and the cell, as in `billing/usage`
    #[arg(value_name = "SYSTEM/CELL")]
    cell: CellPath,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn watch_cell(args: &WatchArgs) -> CliResult {
    let mut request = args.cell.build_request(Method::GET, &["results"]);
    // Events are JSON or tables, never CSV.
    if args.client.get_row_format() == "table" {
        request = request.with_parameter("format", "table");
    }
    let response = args
        .client
        .create_client(TokenScope::Read)?
        .send_request(request)?;
    print_stderr(&format!("watching `{}`", args.cell));
    let mut is_end_event = false;
    for line in BufReader::new(response.into_body().into_reader()).lines() {
        match line.map_err(convert_read_error)?.split_once(": ") {
            Some(("event", "end")) => is_end_event = true,
            Some(("data", data)) if is_end_event => {
                let reason = match serde_json::from_str::<ErrorResponse>(data) {
                    Ok(body) => body.error,
                    Err(_) => data.to_owned(),
                };
                return Err(CliError::Failed(reason));
            }
            Some(("data", data)) => print_stdout(format!("{data}\n"))?,
            _ => {}
        }
    }
    Err(CliError::Failed(
        "the daemon has closed the connection".into(),
    ))
}
