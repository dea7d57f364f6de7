//! `weir token`.

use clap::{Args, Subcommand};
use serde_json::json;
use ureq::http::Method;
use weir_api::types::TokenResponse;

use super::args::{CellPath, ClientArgs};
use super::client::TokenScope;
use super::request::Request;
use super::response::print_response;
use super::tables::format_tokens;
use crate::error::CliResult;
use crate::output::{print_stderr, print_stdout};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token that can read some groups of one cell
    Create(CreateArgs),
    /// List the tokens that have not expired, without their secrets
    List(ClientArgs),
    /// Revoke a token
    Revoke(RevokeArgs),
}

#[derive(Args)]
pub struct CreateArgs {
    /// The cell that the token can read
    #[arg(long, value_name = "SYSTEM/CELL")]
    read: CellPath,
    /// The groups that the token can read: a condition over the `group_by` fields
    #[arg(long = "where", value_name = "CONDITION")]
    condition: String,
    /// The token's lifetime [default: 1h]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Args)]
pub struct RevokeArgs {
    /// The id that `weir token list` shows, or the token itself
    id: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn run_command(command: &TokenCommand) -> CliResult {
    match command {
        TokenCommand::Create(args) => create_token(args),
        TokenCommand::List(args) => list_tokens(args),
        TokenCommand::Revoke(args) => revoke_token(args),
    }
}

fn create_token(args: &CreateArgs) -> CliResult {
    let body = json!({ "read": args.read.to_string(), "where": args.condition, "ttl": args.ttl });
    let body = body.to_string();
    let request =
        Request::new(Method::POST, &["tokens"]).with_body("application/json", body.as_bytes());
    let mut client = args.client.create_client(TokenScope::Admin)?;
    if args.client.json {
        return print_response(client.send_request(request)?);
    }
    let TokenResponse { token, info } = client.fetch_json(request)?;
    print_stderr(&format!("token {} expires at {}", info.id, info.expires_at));
    print_stdout(token + "\n")
}

fn list_tokens(args: &ClientArgs) -> CliResult {
    let mut client = args.create_client(TokenScope::Admin)?;
    let request = Request::new(Method::GET, &["tokens"]);
    if args.json {
        print_response(client.send_request(request)?)
    } else {
        print_stdout(format_tokens(&client.fetch_json(request)?))
    }
}

fn revoke_token(args: &RevokeArgs) -> CliResult {
    let mut client = args.client.create_client(TokenScope::Admin)?;
    let response = client.send_request(Request::new(Method::DELETE, &["tokens", &args.id]))?;
    if args.client.json {
        return print_response(response);
    }
    print_stderr("the token is revoked");
    Ok(())
}
