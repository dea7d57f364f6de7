//! Two-phase execution.
//!
//! In the first phase, each of many runs aggregates a part of the input, and writes the state of
//! its mergeable cells as a *partial*. The second phase merges the partials, and runs the rest of
//! the spec. `weir_spec::PhaseBoundary` decides which cells belong to which phase.

mod error;
mod first_phase;
mod frame;
mod input_fingerprint;
mod input_recorder;
mod merger;
mod split_plan;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

pub use error::PartialError;
pub use first_phase::FirstPhase;
pub use frame::Frame;
pub use merger::{IdenticalInputs, PartialMerger};
use weir_core::ConfigError;

use crate::error::CliResult;
use crate::output::convert_stdout_error;

pub fn check_stdout_is_redirected() -> Result<(), ConfigError> {
    if io::stdout().is_terminal() {
        return Err(
            ConfigError::new("partials are binary").with_hint("redirect them to a file with `>`")
        );
    }
    Ok(())
}

pub fn print_frames(frames: &[Frame]) -> CliResult {
    let mut stdout = io::stdout().lock();
    for frame in frames {
        frame.write_to(&mut stdout).map_err(convert_stdout_error)?;
    }
    stdout.flush().map_err(convert_stdout_error)
}

/// Reads the file of `--round`, which does not exist before the first merge.
pub fn read_round_file(path: Option<&Path>) -> Result<Option<Frame>, ConfigError> {
    let Some(path) = path.filter(|path| path.exists()) else {
        return Ok(None);
    };
    File::open(path)
        .map_err(PartialError::from)
        .and_then(|mut file| Frame::read_from(&mut file))
        .map_err(|error| ConfigError::new(format!("cannot read {}: {error}", path.display())))
}
