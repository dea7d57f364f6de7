//! The reasons that a partial cannot be read or merged.

use weir_core::CellError;

#[derive(Debug, thiserror::Error)]
pub enum PartialError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Decode(#[from] CellError),
    #[error("the file is empty, so the run that should have written it failed")]
    EmptyFile,
    #[error("the file is not the output of `--partials`")]
    UnknownFormat,
    #[error("the file is truncated or corrupt; generate it again")]
    ChecksumMismatch,
    #[error("another version of Weir wrote the file; use the same version for both phases")]
    VersionMismatch,
    #[error(
        "the file is the output of another spec; give both phases the same spec, parameters, \
         scripts and tables"
    )]
    SpecMismatch,
    #[error("expected a partial, but found the file of `--round`")]
    UnexpectedRoundFile,
    #[error("the file is a partial")]
    UnexpectedPartial,
    #[error("the partial has already been merged, alone or within another, and would count twice")]
    DuplicateShard,
    #[error(
        "its input {name} repeats the records of {earlier_name} in an earlier partial, and they \
         would count twice; leave one out, or give `--allow-identical-inputs` if both should count"
    )]
    DuplicateInput { name: String, earlier_name: String },
    #[error(
        "only {merged_count} of the {shard_count} shards of one run have been given; give all, or \
         merge with `--partials`"
    )]
    MissingShards {
        merged_count: usize,
        shard_count: usize,
    },
    #[error("cell `{cell}`: {source}")]
    Cell { cell: String, source: CellError },
}
