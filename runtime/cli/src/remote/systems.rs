//! `weir status`, `pause`, `resume` and `rejected`.

use clap::Args;
use ureq::http::Method;

use super::args::{ClientArgs, CsvArgs};
use super::client::TokenScope;
use super::request::Request;
use super::response::{get_header, print_response};
use super::retry::{RetryArgs, retry_rejected};
use super::tables::format_systems;
use crate::error::CliResult;
use crate::output::{print_stderr, print_stdout};

pub fn print_status(args: &ClientArgs) -> CliResult {
    let mut client = args.create_client(TokenScope::Read)?;
    let request = Request::new(Method::GET, &["systems"]);
    if args.json {
        print_response(client.send_request(request)?)
    } else {
        print_stdout(format_systems(&client.fetch_json(request)?))
    }
}

#[derive(Args)]
pub struct SystemArgs {
    /// The name of the system
    system: String,
    #[command(flatten)]
    client: ClientArgs,
}

/// Posts `action`, which is `pause` or `resume`.
pub fn post_action(args: &SystemArgs, action: &str) -> CliResult {
    let request = Request::new(Method::POST, &["systems", &args.system, action]);
    let response = args
        .client
        .create_client(TokenScope::Admin)?
        .send_request(request)?;
    if args.client.json {
        return print_response(response);
    }
    print_stderr(&format!("`{}` is {action}d", args.system));
    Ok(())
}

#[derive(Args)]
pub struct RejectedArgs {
    /// Delete the rows after printing them
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    retry: RetryArgs,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    target: SystemArgs,
}

/// Prints the rejected rows, or retries them.
pub fn run_rejected_command(args: &RejectedArgs) -> CliResult {
    if args.retry.retry {
        return retry_rejected(&args.target.system, &args.retry, &args.target.client);
    }
    let scope = if args.clear {
        TokenScope::Admin
    } else {
        TokenScope::Read
    };
    let mut client = args.target.client.create_client(scope)?;
    let segments = ["systems", &args.target.system, "rejected"];
    let request = Request::new(Method::GET, &segments);
    let response = client.send_request(args.csv.add_format(request, &args.target.client))?;
    let through = get_header(&response, "Weir-Through")
        .unwrap_or("0")
        .to_owned();
    print_response(response)?;
    if args.clear {
        let request = Request::new(Method::DELETE, &segments).with_parameter("through", through);
        let body: serde_json::Value = client.fetch_json(request)?;
        print_stderr(&format!("{} cleared", body["cleared"]));
    }
    Ok(())
}
