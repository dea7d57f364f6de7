//! The capability of a source whose records are pushed in requests.

use crate::cell::Output;

/// Decodes the requests that clients send to a source.
pub trait RequestDecoder: Send + Sync {
    /// Returns the records and rejected rows of `request`.
    ///
    /// # Errors
    ///
    /// Fails if the request as a whole cannot be decoded.
    fn decode(&self, request: IngestRequest<'_>) -> Result<DecodedRequest, RequestDecodeError>;

    /// Returns the content type of `request` if its body is one short line that needs none of the
    /// headers. The daemon decodes many such bodies together as JSON Lines, which avoids one batch
    /// for each request.
    fn detect_single_record(&self, _request: &IngestRequest<'_>) -> Option<&'static str> {
        None
    }
}

/// A request that contains records.
pub struct IngestRequest<'a> {
    /// The request body.
    pub body: Vec<u8>,
    /// The request headers, with lower-case names.
    pub headers: &'a [(&'a str, &'a [u8])],
    /// The number of lines that precede the body in the sender's file.
    pub lines_before: u64,
    /// The maximum size of the body after decompression.
    pub max_bytes: usize,
}

/// The content of an [`IngestRequest`].
#[derive(Default)]
pub struct DecodedRequest {
    /// The records and rejected rows.
    pub output: Output,
    /// For CSV, the number of lines up to the end of the header.
    pub header_lines: Option<u64>,
}

/// The reason why a request cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum RequestDecodeError {
    /// The content type or encoding is not supported.
    #[error("{0}")]
    Format(String),
    /// The request exceeds a size limit.
    #[error("{0}")]
    Limit(String),
    /// The body is not valid in its declared format.
    #[error("{0}")]
    Malformed(String),
}
