//! The arguments that select a spec and override its parameters and inputs.

use std::path::{Path, PathBuf};

use clap::Args;
use weir_core::{ConfigError, Registry};
use weir_spec::{Mode, Plan, Spec, SpecError};

/// An argument of the form `NAME=VALUE`.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: String,
}

impl std::str::FromStr for Assignment {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        match text.split_once('=') {
            Some((name, value)) => Ok(Self {
                name: name.to_owned(),
                value: value.to_owned(),
            }),
            None => Err(ConfigError::new("expected a `=` after the name")),
        }
    }
}

#[derive(Args)]
pub struct SpecArgs {
    /// The TOML file of the system
    spec: PathBuf,
    /// Set a parameter of the spec
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<Assignment>,
    /// Replace the input of a source with this file
    #[arg(long = "input", value_name = "CELL=FILE")]
    pub inputs: Vec<Assignment>,
}

impl SpecArgs {
    pub fn read_spec(&self, mode: Mode) -> Result<Spec, SpecError> {
        let mut spec = Spec::read(&self.spec)?.mode(mode);
        for param in &self.params {
            spec = spec.param(&param.name, &param.value);
        }
        for input in &self.inputs {
            spec = spec.input(&input.name, &input.value);
        }
        Ok(spec)
    }

    pub fn load_plan(&self, registry: &Registry, mode: Mode) -> Result<Plan, SpecError> {
        self.read_spec(mode)?.load(registry)
    }
}

/// Returns whether `path` is `-`, which means standard input.
pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Returns the name of the input `path` for messages.
pub fn describe_input(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}
