//! Writes to standard output and standard error without panicking on a closed pipe.

use std::io::{self, Write};

use indicatif::HumanCount;

use crate::error::{CliError, CliResult};

pub fn print_stdout(bytes: impl AsRef<[u8]>) -> CliResult {
    io::stdout()
        .write_all(bytes.as_ref())
        .map_err(convert_stdout_error)
}

/// Prints `line` and a newline. A write error is ignored, because it cannot be reported.
pub fn print_stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn convert_stdout_error(error: io::Error) -> CliError {
    match error.kind() {
        io::ErrorKind::BrokenPipe => CliError::ClosedPipe,
        _ => CliError::Failed(format!("cannot write standard output: {error}")),
    }
}

/// Formats `count` with the singular or plural of `noun`, as in "1 record" and "1,024 records".
pub fn format_count(count: u64, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{} {noun}{suffix}", HumanCount(count))
}
