//! The `arrow` format, Arrow IPC, and the conversion of Arrow batches that all binary formats
//! share.
//!
//! `decoder` converts a column at once through `fast_path` if its type allows. Otherwise `to_json`
//! renders each value, and the rules for text convert it.

mod binary;
mod decoder;
mod encoder;
mod fast_path;
mod ipc;
mod nested;
mod to_json;
mod types;

pub(crate) use decoder::BatchDecoder;
#[cfg(feature = "parquet")]
pub(crate) use encoder::{build_output_schema, convert_to_batch};
pub use types::to_field_type;

use crate::batch_reader::{BatchReader, catch_panic, create_open_error};
use crate::encode::{EncodeOptions, Encoder};
use crate::error::FormatError;
use crate::format::{Format, FormatDescriptor, InputKind, OutputKind};
use crate::input::{Input, SpoolFactory};
use crate::shared_file::SharedFile;

pub(crate) struct ArrowFormat;

impl Format for ArrowFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &FormatDescriptor {
            name: "arrow",
            aliases: &[],
            extensions: &["arrow", "arrows", "feather", "ipc"],
            content_types: &[
                "application/vnd.apache.arrow.stream",
                "application/vnd.apache.arrow.file",
            ],
            input: Some(InputKind::Batches),
            output: Some(OutputKind::Binary),
            supports_messages: false,
            has_nested_values: true,
        }
    }

    fn open_batches(
        &self,
        input: Input,
        create_spool: SpoolFactory,
    ) -> Result<Box<dyn BatchReader>, FormatError> {
        let result = catch_panic(|| -> Result<Box<dyn BatchReader>, FormatError> {
            if !input.head().starts_with(b"ARRO") {
                return Ok(Box::new(ipc::IpcStreamReader::open(input)?));
            }
            // The file variant has its index at the end.
            let file = SharedFile::new(input.into_file(create_spool)?)?;
            Ok(Box::new(ipc::IpcFileReader::open(file)?))
        });
        result.map_err(|cause| create_open_error("Arrow IPC", cause))
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        let encoder = encoder::IpcEncoder::new(options)?;
        Ok(Encoder::Document(Box::new(encoder)))
    }
}
