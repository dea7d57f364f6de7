//! Converts Lua errors to single-line messages that name a location in the script.
//!
//! Lua has no structured errors. It reports a location only as the text `chunk:line: `, at the
//! start of a message and of each traceback line. [`split_location`] is the only parser of that text.

use weir_core::text::escape_control_characters;
use weir_core::{CellError, RejectReason};

use crate::prelude::is_builtin_chunk;
use crate::script::Script;
use crate::timeout::TimeoutError;

const MAX_MESSAGE_BYTES: usize = 1000;

/// An error that occurred while a script was loaded or run.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ScriptError {
    pub reason: RejectReason,
    /// Starts with the file name and, if known, the line number.
    pub message: String,
    pub is_out_of_memory: bool,
}

impl From<ScriptError> for CellError {
    fn from(error: ScriptError) -> Self {
        Self::Data(error.message)
    }
}

impl ScriptError {
    /// Converts `error`. The location is the innermost frame of its traceback that is in `script`.
    pub fn from_lua(error: &mlua::Error, script: &Script) -> Self {
        let mut cause = error;
        while let mlua::Error::CallbackError { cause: inner, .. } = cause {
            cause = inner;
        }
        let is_out_of_memory = matches!(cause, mlua::Error::MemoryError(_));
        let is_timeout = cause.downcast_ref::<TimeoutError>().is_some();
        let description = describe_cause(cause, script);
        let description = strip_builtin_location(&description);
        let has_location = description.starts_with(&script.file_name)
            || parse_script_location(description, script).is_some();
        let message = if has_location {
            description.to_owned()
        } else {
            let traceback = error.to_string();
            let location = traceback
                .lines()
                .find_map(|line| parse_script_location(line, script));
            format!("{}: {description}", location.unwrap_or(&script.file_name))
        };
        let length = message.floor_char_boundary(MAX_MESSAGE_BYTES);
        Self {
            reason: if is_out_of_memory || is_timeout {
                RejectReason::Limit
            } else {
                RejectReason::Expression
            },
            message: escape_control_characters(&message[..length]),
            is_out_of_memory,
        }
    }
}

/// Returns the message of `cause` without its traceback.
fn describe_cause(cause: &mlua::Error, script: &Script) -> String {
    match cause {
        mlua::Error::MemoryError(_) => {
            let mebibytes = script.memory_limit >> 20;
            format!("the script exceeded its `memory` of {mebibytes} MiB")
        }
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            let end = message.find("\nstack traceback").unwrap_or(message.len());
            message[..end].to_owned()
        }
        other => other.to_string(),
    }
}

/// A message that starts with `chunk:line: `.
struct LocatedMessage<'a> {
    /// The text `chunk:line`.
    location: &'a str,
    chunk_name: &'a str,
    description: &'a str,
}

fn split_location(text: &str) -> Option<LocatedMessage<'_>> {
    let (location, description) = text.trim_start().split_once(": ")?;
    let (chunk_name, _) = location.rsplit_once(':')?;
    Some(LocatedMessage {
        location,
        chunk_name,
        description,
    })
}

/// Removes a leading location that refers to the built-in Lua code.
fn strip_builtin_location(message: &str) -> &str {
    match split_location(message) {
        Some(located) if is_builtin_chunk(located.chunk_name) => located.description,
        _ => message,
    }
}

/// Returns the `file:line` prefix of `text`, if the file belongs to `script`.
fn parse_script_location<'a>(text: &'a str, script: &Script) -> Option<&'a str> {
    let located = split_location(text)?;
    let is_script_file = script.sources.lock().contains_key(located.chunk_name);
    is_script_file.then_some(located.location)
}
