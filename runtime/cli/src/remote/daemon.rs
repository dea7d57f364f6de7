//! `weir reload` and `weir backup`.

use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::Args;
use tempfile::NamedTempFile;
use ureq::http::Method;
use weir_api::types::ReloadResponse;
use weir_core::{ConfigError, format_names};

use super::args::ClientArgs;
use super::client::TokenScope;
use super::request::Request;
use super::response::print_response;
use crate::error::{CliError, CliResult};
use crate::output::{print_stderr, print_stdout};

#[derive(Args)]
pub struct ReloadArgs {
    /// Report the changes without applying them
    #[arg(long)]
    dry_run: bool,
    /// Drop the state of this cell, `SYSTEM/CELL` or system if it is incompatible
    #[arg(long, value_name = "CELL")]
    discard: Vec<String>,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn reload_specs(args: &ReloadArgs) -> CliResult {
    let mut client = args.client.create_client(TokenScope::Admin)?;
    let request = Request::new(Method::POST, &["reload"])
        .with_parameters("dry_run", args.dry_run.then_some(true))
        .with_parameters("discard", &args.discard);
    if args.client.json {
        return print_response(client.send_request(request)?);
    }
    let changes: ReloadResponse = client.fetch_json(request)?;
    let prefix = if args.dry_run { "would be " } else { "" };
    let mut lines = Vec::new();
    for (label, names) in [
        ("added", changes.added),
        ("reloaded", changes.reloaded),
        ("removed", changes.removed),
    ] {
        if !names.is_empty() {
            lines.push(format!("{prefix}{label}: {}", format_names(names)));
        }
    }
    lines.extend(changes.notes);
    if lines.is_empty() {
        lines.push("nothing has changed".to_owned());
    }
    print_stdout(lines.join("\n") + "\n")
}

#[derive(Args)]
pub struct BackupArgs {
    /// The file to write
    file: PathBuf,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn download_backup(args: &BackupArgs) -> CliResult {
    let path = &args.file;
    check_backup_destination(path)?;
    let to_write_error = |error: io::Error| CliError::cannot_write(path, error);
    let absolute_path = std::path::absolute(path).map_err(to_write_error)?;
    let mut temporary_file =
        NamedTempFile::new_in(absolute_path.parent().unwrap_or(path)).map_err(to_write_error)?;
    let mut client = args.client.create_client(TokenScope::Admin)?;
    let response = client.send_request(Request::new(Method::GET, &["backup"]))?;
    let mut body = response.into_body().into_reader();
    let byte_count = io::copy(&mut body, &mut temporary_file).map_err(to_write_error)?;
    temporary_file
        .as_file()
        .sync_all()
        .map_err(to_write_error)?;
    temporary_file
        .persist(path)
        .map_err(|error| to_write_error(error.error))?;
    if args.client.json {
        return print_stdout(format!("{}\n", serde_json::json!({ "bytes": byte_count })));
    }
    print_stderr(&format!(
        "{} written to {}",
        ByteSize(byte_count),
        path.display()
    ));
    Ok(())
}

/// Refuses to replace a directory, a device, or the database in a state directory.
fn check_backup_destination(path: &Path) -> Result<(), ConfigError> {
    let is_special_file = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    let is_live_store = path.ends_with("weir.db") && path.with_file_name("lock").exists();
    if is_special_file || is_live_store {
        let message = format!("{} is not a file that a backup may replace", path.display());
        return Err(ConfigError::new(message).with_hint("name a new file"));
    }
    Ok(())
}
