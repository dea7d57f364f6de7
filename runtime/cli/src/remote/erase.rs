//! `weir erase`.

use clap::Args;
use serde_json::json;
use ureq::http::Method;
use weir_api::types::EraseResponse;
use weir_core::format_names;

use super::args::ClientArgs;
use super::client::TokenScope;
use super::request::Request;
use super::response::print_response;
use super::tables::format_erasure;
use crate::error::CliResult;
use crate::output::{print_stderr, print_stdout};
use crate::spec_args::Assignment;

#[derive(Args)]
pub struct EraseArgs {
    /// The name of the system
    system: String,
    /// The field and the value to erase
    #[arg(long, value_name = "FIELD=VALUE")]
    key: Assignment,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn erase_key(args: &EraseArgs) -> CliResult {
    let body = json!({ "key": { &args.key.name: &args.key.value } }).to_string();
    let request = Request::new(Method::POST, &["systems", &args.system, "erase"])
        .with_body("application/json", body.as_bytes());
    let mut client = args.client.create_client(TokenScope::Admin)?;
    if args.client.json {
        return print_response(client.send_request(request)?);
    }
    let response: EraseResponse = client.fetch_json(request)?;
    print_stdout(format_erasure(&response))?;
    if let Some(count) = response.revoked_tokens {
        print_stderr(&format!(
            "tokens revoked because their condition had the value: {count}"
        ));
    }
    if !response.unsearchable.is_empty() {
        print_stderr(&format!(
            "warning: the value may remain in {}, which cannot be searched by `{}`",
            format_names(&response.unsearchable),
            args.key.name
        ));
    }
    Ok(())
}
