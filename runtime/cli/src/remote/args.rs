//! The arguments that the remote commands share.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use ureq::http::Method;
use weir_core::ConfigError;

use super::client::{Client, TokenScope};
use super::request::Request;
use crate::error::CliResult;
use crate::settings::Settings;

#[derive(Args)]
#[command(
    next_help_heading = "Connection (also from `WEIR_NAME` variables and the settings file; \
                               the token is `WEIR_TOKEN`)"
)]
pub struct ClientArgs {
    /// The daemon's state directory, which holds its address and token [default: weir-state]
    #[arg(long, value_name = "DIR")]
    state: Option<String>,
    /// The daemon's URL, such as https://weir.example.com:9347
    #[arg(long)]
    url: Option<String>,
    /// Trust only the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<String>,
    /// How long to retry while the daemon is busy or restarting [default: 30s]
    #[arg(long, value_name = "DURATION")]
    retry_for: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the response as JSON
    #[arg(long, help_heading = "Options")]
    pub json: bool,
}

impl ClientArgs {
    pub fn create_client(&self, scope: TokenScope) -> CliResult<Client> {
        let flags = [
            ("state", &self.state),
            ("url", &self.url),
            ("ca_cert", &self.ca_cert),
            ("retry_for", &self.retry_for),
        ];
        let settings = Settings::load(self.config.as_deref(), &flags)?;
        Ok(Client::new(&settings, scope)?)
    }

    /// Returns the `format` parameter that suits `--json` and standard output.
    pub fn get_row_format(&self) -> &'static str {
        if self.json {
            "json"
        } else if std::io::stdout().is_terminal() {
            "table"
        } else {
            "csv"
        }
    }
}

#[derive(Args)]
pub struct CsvArgs {
    /// In CSV, omit the apostrophe that stops a spreadsheet from evaluating text such as `=1+1`
    #[arg(long, help_heading = "Options")]
    no_escape_formulas: bool,
}

impl CsvArgs {
    /// Adds the parameters that select the format of the rows.
    pub fn add_format<'a>(&self, request: Request<'a>, client: &ClientArgs) -> Request<'a> {
        request
            .with_parameter("format", client.get_row_format())
            .with_parameters("escape_formulas", self.no_escape_formulas.then_some(false))
    }
}

/// An argument of the form `SYSTEM/CELL`.
#[derive(Clone)]
pub struct CellPath {
    system: String,
    cell: String,
}

impl CellPath {
    /// Starts a request for the cell's subresource at the path segments `resource`.
    pub fn build_request<'a>(&self, method: Method, resource: &[&str]) -> Request<'a> {
        let mut segments = vec!["systems", &self.system, "cells", &self.cell];
        segments.extend_from_slice(resource);
        Request::new(method, &segments)
    }
}

impl FromStr for CellPath {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        match text.split_once('/') {
            Some((system, cell)) if !system.is_empty() && !cell.is_empty() => Ok(Self {
                system: system.to_owned(),
                cell: cell.to_owned(),
            }),
            _ => Err(
                ConfigError::new("the name needs a `/` between the system and the cell")
                    .with_hint("`weir status` lists them"),
            ),
        }
    }
}

impl std::fmt::Display for CellPath {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.system, self.cell)
    }
}
