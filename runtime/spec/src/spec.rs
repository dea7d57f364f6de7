//! The text of a spec and the arguments that it is loaded with.

use std::io::Read;
use std::path::{Path, PathBuf};

use weir_core::ConfigError;

use crate::diagnostics::{Diagnostics, SpecError, get_line_number};
use crate::secrets::Secrets;

const MAX_SPEC_BYTES: u64 = 4 << 20;

/// The execution mode of a system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Mode {
    /// Batch execution, until the end of the input.
    #[default]
    Run,
    /// Continuous execution in a daemon.
    Serve,
    /// `Serve` if the spec has an unbounded source or a timer, and `Run` otherwise.
    Either,
}

/// The text of a spec, with its parameters, input overrides and mode.
///
/// A daemon stores this type as JSON, so its field names are part of the store format.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Spec {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    /// Pairs of parameter name and value.
    pub(crate) params: Vec<(String, String)>,
    /// Pairs of source name and the path that replaces its input.
    pub(crate) inputs: Vec<(String, String)>,
    pub(crate) mode: Mode,
}

impl Spec {
    /// Reads the spec file at `path`.
    ///
    /// # Errors
    ///
    /// Fails if the file is unreadable, is not UTF-8, or exceeds 4 MiB.
    ///
    /// ```
    /// let error = weir_spec::Spec::read("missing.toml").unwrap_err();
    /// assert!(error.to_string().contains("cannot read the spec"));
    /// ```
    pub fn read(path: impl AsRef<Path>) -> Result<Self, SpecError> {
        let mut spec = Self::from_text(path.as_ref(), "");
        let byte_count = std::fs::File::open(&spec.path)
            .and_then(|file| file.take(MAX_SPEC_BYTES + 1).read_to_string(&mut spec.text));
        let error = match byte_count {
            Ok(byte_count) if byte_count as u64 <= MAX_SPEC_BYTES => return Ok(spec),
            Ok(_) => ConfigError::new("the spec is longer than the limit of 4 MiB")
                .with_hint("is this a data file?"),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                ConfigError::new("the spec is not UTF-8 text").with_hint("save it as UTF-8")
            }
            Err(error) => ConfigError::new(format!("cannot read the spec: {error}")),
        };
        let mut diagnostics = Diagnostics::default();
        diagnostics.add(None, error);
        Err(spec.create_error(diagnostics, &Secrets::default()))
    }

    /// Creates a spec from `text`. The file stem of `path` is the default system name, and
    /// relative paths in `text` are resolved against its directory.
    pub fn from_text(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
            params: Vec::new(),
            inputs: Vec::new(),
            mode: Mode::Run,
        }
    }

    /// Sets a parameter. A path in `value` is relative to the working directory.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// Sets the parameter `name`, unless it is already set.
    pub fn default_param(self, name: &str, value: impl Into<String>) -> Self {
        if self.params.iter().any(|(existing, _)| existing == name) {
            self
        } else {
            self.param(name, value)
        }
    }

    /// Returns the name and value of each parameter that is set.
    pub fn params(&self) -> &[(String, String)] {
        &self.params
    }

    /// Replaces all parameters.
    pub fn with_params(self, params: Vec<(String, String)>) -> Self {
        Self { params, ..self }
    }

    /// Returns the parameter values as secrets, without loading the spec.
    pub fn get_param_secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in &self.params {
            secrets.add_parameter(name, value);
        }
        secrets
    }

    /// Overrides the input of the source `cell` with the file or glob `path`.
    pub fn input(mut self, cell: impl Into<String>, path: impl Into<String>) -> Self {
        self.inputs.push((cell.into(), path.into()));
        self
    }

    /// Sets the execution mode.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Returns whether the spec declares or references the parameter `name`.
    pub fn uses_param(&self, name: &str) -> bool {
        let is_declared = toml::de::DeTable::parse(&self.text).is_ok_and(|document| {
            let params = document.get_ref().get("params");
            params.is_some_and(|params| params.get_ref().get(name).is_some())
        });
        is_declared || self.text.contains(&format!("${{{name}}}"))
    }

    /// Returns the 1-based line number of the byte at `offset`.
    pub fn get_line_number(&self, offset: usize) -> usize {
        get_line_number(&self.text, offset)
    }

    pub(crate) fn create_error(&self, diagnostics: Diagnostics, secrets: &Secrets) -> SpecError {
        diagnostics.into_error(&self.path, &self.text, secrets)
    }
}
