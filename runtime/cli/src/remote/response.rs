//! Reads and prints the daemon's responses.

use std::io::{self, Read};

use ureq::Body;
use ureq::http::Response;

use crate::error::{CliError, CliResult};
use crate::output::{print_stderr, print_stdout};

pub fn get_header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub fn convert_read_error(error: io::Error) -> CliError {
    CliError::Failed(format!("the daemon's response was truncated: {error}"))
}

/// Copies the body to standard output, and ends it with a newline.
pub fn print_response(response: Response<Body>) -> CliResult {
    if let Some(count) = get_header(&response, "Weir-Rejected") {
        print_stderr(&format!(
            "warning: groups rejected because their results cannot be computed: {count}; with \
             `--json`, `weir query` and `weir releases` show each key and cause"
        ));
    }
    let mut body = response.into_body().into_reader();
    let mut buffer = vec![0; 1 << 16];
    let mut needs_newline = false;
    loop {
        let byte_count = body.read(&mut buffer).map_err(convert_read_error)?;
        if byte_count == 0 {
            break;
        }
        print_stdout(&buffer[..byte_count])?;
        needs_newline = buffer[byte_count - 1] != b'\n';
    }
    if needs_newline {
        print_stdout("\n")?;
    }
    Ok(())
}
