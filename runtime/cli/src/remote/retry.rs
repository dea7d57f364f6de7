//! `weir rejected --retry`.

use clap::Args;
use indicatif::HumanCount;
use ureq::http::Method;
use weir_api::types::RetryResponse;

use super::args::ClientArgs;
use super::client::TokenScope;
use super::request::Request;
use super::response::print_response;
use crate::error::CliResult;
use crate::output::{format_count, print_stderr};

#[derive(Args)]
pub struct RetryArgs {
    /// Send the rows again to the cells that rejected them, instead of printing them
    #[arg(long, conflicts_with = "clear")]
    pub retry: bool,
    /// Retry only the rows that this cell rejected
    #[arg(long, requires = "retry")]
    cell: Option<String>,
    /// Retry only the rows that have this reason, such as `unmatched`
    #[arg(long, requires = "retry")]
    reason: Option<String>,
    /// For 24 hours, a repeat with this key returns the first response and has no second effect
    /// [default: a random key]
    #[arg(long, value_name = "KEY", requires = "retry")]
    idempotency_key: Option<String>,
}

pub fn retry_rejected(system: &str, args: &RetryArgs, client_args: &ClientArgs) -> CliResult {
    let request = Request::new(Method::POST, &["systems", system, "rejected", "retry"])
        .with_parameters("cell", &args.cell)
        .with_parameters("reason", &args.reason)
        .with_idempotency_key(args.idempotency_key.clone());
    let mut client = client_args.create_client(TokenScope::Admin)?;
    if client_args.json {
        return print_response(client.send_request(request)?);
    }
    let response: RetryResponse = client.fetch_json(request)?;
    print_stderr(&format!(
        "{} retried, {} rejected again",
        format_count(response.retried, "row"),
        HumanCount(response.rejected)
    ));
    if response.duplicates > 0 {
        print_stderr(&format!(
            "{} dropped, such as records whose `id` has a newer record",
            format_count(response.duplicates, "duplicate")
        ));
    }
    for skipped in response.skipped_causes {
        print_stderr(&format!(
            "{} of `{}` skipped: {}",
            format_count(skipped.rows, "row"),
            skipped.cell,
            skipped.cause
        ));
    }
    Ok(())
}
