//! The reasons that a spec test fails.

use weir_core::{CellError, ConfigError};
use weir_engine::RunError;
use weir_spec::{CommandError, SpecError};

#[derive(Debug, thiserror::Error)]
pub enum TestError {
    /// The system did not behave as the test expects.
    #[error("{0}")]
    Failed(String),
    /// The test or one of its steps is invalid.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot write the rows to a temporary file: {0}")]
    TemporaryFile(std::io::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error("{context}: {source}")]
    Context {
        context: String,
        source: Box<TestError>,
    },
}

impl TestError {
    pub fn with_context(self, context: &str) -> Self {
        Self::Context {
            context: context.to_owned(),
            source: Box::new(self),
        }
    }
}
