//! `weir send`: posts a file or a pipe to an `http_source`, in chunks of whole records.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanCount;
use ureq::http::Method;
use weir_api::types::{ErrorResponse, IngestResponse};
use weir_connectors::RequestSplitter;

use super::args::{CellPath, ClientArgs};
use super::client::{Client, TokenScope};
use super::request::generate_idempotency_key;
use crate::error::{CliError, CliResult};
use crate::output::{format_count, print_stderr, print_stdout};
use crate::spec_args::describe_input;

/// A file up to this size is sent in one request, and so is stored atomically.
const CHUNK_BYTES: usize = 16 << 20;
/// The maximum number of lines that may precede the CSV header in a pipe.
const MAX_PREAMBLE_LINES: usize = 100;

#[derive(Args)]
pub struct SendArgs {
    /// The system and the cell, as in `billing/usage`
    #[arg(value_name = "SYSTEM/CELL")]
    cell: CellPath,
    /// The records, plain or compressed [default: standard input]
    file: Option<PathBuf>,
    /// The input format [default: from the extension, or else from the first character]
    #[arg(long, value_parser = ["jsonl", "json", "csv", "arrow"])]
    format: Option<String>,
    /// With the key of an earlier attempt, the records that it stored are not counted again
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Wait until the records have passed every cell, and count their duplicates and rejections
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn send_records(args: &SendArgs) -> CliResult {
    let client = args.client.create_client(TokenScope::Ingest)?;
    let path = args.file.as_deref().unwrap_or(Path::new("-"));
    let input_name = describe_input(path);
    // With a given key, a retry must split the input at the same boundaries, whatever its timing.
    let may_split_early = args.idempotency_key.is_none();
    let chunks = RequestSplitter::open(path, args.format.as_deref(), CHUNK_BYTES, may_split_early)
        .map_err(|error| convert_read_error(&input_name, &error))?;
    let key_prefix = match &args.idempotency_key {
        Some(key) => key.clone(),
        None => generate_idempotency_key()?,
    };
    let mut upload = Upload {
        client,
        cell: &args.cell,
        chunks,
        input_name,
        key_prefix,
        header: None,
        sent_chunk_count: 0,
        sent_line_count: 0,
        waits_for_cells: args.wait,
        totals: IngestResponse {
            duplicates: args.wait.then_some(0),
            ..IngestResponse::default()
        },
    };
    upload
        .send_all_chunks()
        .map_err(|error| upload.add_retry_hint(error))?;

    let totals = upload.totals;
    if args.wait && totals.duplicates.is_none() {
        print_stderr(
            "warning: the records are stored, but their outcome is unknown, because the system has \
             failed or they were first sent without `--wait`",
        );
    }
    if args.client.json {
        return print_stdout(format!("{}\n", serde_json::json!(totals)));
    }
    let duplicates = match totals.duplicates {
        Some(count) => format!(", {}", format_count(count, "duplicate")),
        None => String::new(),
    };
    print_stderr(&format!(
        "{} taken{duplicates}, {} rejected",
        format_count(totals.records, "record"),
        HumanCount(totals.rejected)
    ));
    Ok(())
}

/// The lines up to and including a CSV header. Every later request repeats them.
struct CsvHeader {
    bytes: Vec<u8>,
    line_count: u64,
}

struct Upload<'a> {
    client: Client,
    cell: &'a CellPath,
    chunks: RequestSplitter,
    input_name: String,
    /// The idempotency key of a request is this prefix and the chunk's number.
    key_prefix: String,
    header: Option<CsvHeader>,
    sent_chunk_count: u64,
    sent_line_count: u64,
    waits_for_cells: bool,
    totals: IngestResponse,
}

impl Upload<'_> {
    fn send_all_chunks(&mut self) -> CliResult {
        // An empty input is still sent, so that an unknown cell is reported.
        let first_chunk = self.read_chunk()?.unwrap_or_default();
        self.send_first_chunk(first_chunk)?;
        while let Some(chunk) = self.read_chunk()? {
            self.send_chunk(&chunk)?;
        }
        Ok(())
    }

    fn read_chunk(&mut self) -> CliResult<Option<Vec<u8>>> {
        self.chunks
            .read_body()
            .map_err(|error| convert_read_error(&self.input_name, &error))
    }

    /// A pipe may deliver title lines before the CSV header, so the first chunk grows until the
    /// daemon finds the header.
    fn send_first_chunk(&mut self, mut chunk: Vec<u8>) -> CliResult {
        loop {
            let result = self.send_chunk(&chunk);
            let is_body_invalid = match &result {
                Err(CliError::InvalidRecords(response)) => response.malformed_record.is_none(),
                _ => false,
            };
            let may_lack_header = is_body_invalid
                && self.chunks.content_type().starts_with("text/csv")
                && self.chunks.is_live
                && split_lines(&chunk).count() <= MAX_PREAMBLE_LINES;
            if may_lack_header && let Ok(Some(next_chunk)) = self.chunks.read_body() {
                chunk.extend(next_chunk);
            } else {
                return result;
            }
        }
    }

    fn send_chunk(&mut self, chunk: &[u8]) -> CliResult {
        let mut body = Vec::new();
        let mut lines_before = self.sent_line_count;
        if let Some(header) = &self.header {
            body.extend_from_slice(&header.bytes);
            lines_before -= header.line_count;
        }
        body.extend_from_slice(chunk);
        let content_type = self.chunks.content_type();
        let key = format!("{}-{}", self.key_prefix, self.sent_chunk_count + 1);
        let request = self
            .cell
            .build_request(Method::POST, &["records"])
            .with_parameters("lines_before", (lines_before > 0).then_some(lines_before))
            .with_parameters("wait", self.waits_for_cells.then_some("processed"))
            .with_idempotency_key(Some(key))
            .with_body(&content_type, &body);
        let response: IngestResponse = self.client.fetch_json(request)?;

        if self.header.is_none()
            && let Some(line_count) = response.header_lines
        {
            let lines: Vec<_> = split_lines(chunk).take(line_count as usize).collect();
            self.header = Some(CsvHeader {
                bytes: lines.concat(),
                line_count,
            });
        }
        self.totals.records += response.records;
        self.totals.rejected += response.rejected;
        let duplicates = self.totals.duplicates.zip(response.duplicates);
        self.totals.duplicates = duplicates.map(|(total, count)| total + count);
        self.sent_chunk_count += 1;
        self.sent_line_count += weir_connectors::count_lines(chunk);
        Ok(())
    }

    /// Restates the error of one request in terms of the whole input.
    fn describe_invalid_records(&self, response: ErrorResponse) -> String {
        let Some(record) = response.malformed_record else {
            return response.error;
        };
        let outcome = if self.sent_chunk_count > 0 {
            format!(
                "only its first {} lines were taken",
                HumanCount(self.sent_line_count)
            )
        } else {
            "no record was taken".to_owned()
        };
        format!("{}, {record}; {outcome}", self.input_name)
    }

    /// Adds to `error` how much of the input is stored, and how to send the rest.
    fn add_retry_hint(&self, error: CliError) -> CliError {
        let mut message = match error {
            CliError::Failed(message) => message,
            CliError::InvalidRecords(response) => self.describe_invalid_records(response),
            error => return error,
        };
        if !self.chunks.is_live {
            message += &format!(
                "\n  help: with `--idempotency-key {}`, all can be sent again and \
                 nothing counts twice",
                self.key_prefix
            );
        } else if self.sent_chunk_count > 0 {
            message += &format!("\n  help: send what follows line {}", self.sent_line_count);
        }
        CliError::Failed(message)
    }
}

fn convert_read_error(input_name: &str, error: &io::Error) -> CliError {
    CliError::Failed(format!("cannot read {input_name}: {error}"))
}

/// Splits `text` into lines, each with its terminator.
fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let terminator = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    text.split_inclusive(move |&byte| byte == terminator)
}
