//! The `parquet` format. Without the cargo feature `parquet`, using it is an error.

#[cfg(feature = "parquet")]
mod encoder;
#[cfg(feature = "parquet")]
mod reader;
#[cfg(feature = "parquet")]
mod types;

use crate::batch_reader::BatchReader;
use crate::encode::{EncodeOptions, Encoder};
use crate::error::FormatError;
use crate::format::{Format, FormatDescriptor, InputKind, OutputKind};
use crate::input::{Input, SpoolFactory};

pub struct ParquetFormat;

#[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
impl Format for ParquetFormat {
    fn descriptor(&self) -> &FormatDescriptor {
        &FormatDescriptor {
            name: "parquet",
            aliases: &[],
            extensions: &["parquet", "pq"],
            content_types: &[],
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
        #[cfg(feature = "parquet")]
        return reader::open_reader(input, create_spool);
        #[cfg(not(feature = "parquet"))]
        return Err(FormatError::MissingFeature("parquet"));
    }

    fn create_encoder(&self, options: &EncodeOptions<'_>) -> Result<Encoder, FormatError> {
        #[cfg(feature = "parquet")]
        return encoder::create_encoder(options.fields);
        #[cfg(not(feature = "parquet"))]
        return Err(FormatError::MissingFeature("parquet"));
    }
}
