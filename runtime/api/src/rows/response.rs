//! Streams encoded rows to the client as they are computed.

use actix_web::HttpResponseBuilder;
use actix_web::body::SizedStream;
use tracing::Instrument;

use super::encoder::{Chunk, RowEncoder};
use super::format::RowFormat;
use super::spool::{SpoolSpace, SpoolWriter};
use crate::error::{ApiResult, run_blocking};
use crate::request::IDLE_TIMEOUT;

/// A body up to this size is not spooled.
const MAX_UNSPOOLED_BYTES: usize = 256 << 10;

/// Completes `response` with the rows of `encoder`. They are computed at the daemon's pace, and
/// wait for the client in `spool_space`.
///
/// An error after the first chunk aborts the connection, so that the client cannot mistake a
/// truncated body for a complete one.
pub async fn stream_rows(
    encoder: RowEncoder,
    mut response: HttpResponseBuilder,
    spool_space: &SpoolSpace,
) -> ApiResult {
    response.content_type(encoder.format().content_type());
    let (first_chunk, encoder) = encode_next_chunk(encoder).await?;
    if encoder.rejected_count() > 0 {
        response.insert_header(("Weir-Rejected", encoder.rejected_count()));
    }
    if first_chunk.is_last && first_chunk.bytes.len() <= MAX_UNSPOOLED_BYTES {
        return Ok(response.body(first_chunk.bytes));
    }
    let content_length = first_chunk
        .is_last
        .then_some(first_chunk.bytes.len() as u64);
    let (writer, body) = spool_space.open_spool(IDLE_TIMEOUT);
    actix_web::rt::spawn(write_chunks(first_chunk, encoder, writer).in_current_span());
    Ok(match content_length {
        Some(byte_count) => response.body(SizedStream::new(byte_count, body)),
        None => response.streaming(body),
    })
}

async fn encode_next_chunk(mut encoder: RowEncoder) -> ApiResult<(Chunk, RowEncoder)> {
    run_blocking(move || encoder.encode_chunk().map(|chunk| (chunk, encoder))).await?
}

/// Runs as a separate task, so that `encoder` releases the cell's state and the store's snapshot
/// without waiting for the client.
async fn write_chunks(mut chunk: Chunk, mut encoder: RowEncoder, mut writer: SpoolWriter) {
    // Once the headers are sent without `Weir-Rejected`, only JSON can report a rejected group.
    let can_report_rejections = encoder.format() == RowFormat::Json || encoder.rejected_count() > 0;
    while !chunk.is_last {
        if writer.write_chunk(chunk).await.is_err() {
            return;
        }
        (chunk, encoder) = match encode_next_chunk(encoder).await {
            Ok(next) => next,
            Err(error) => {
                tracing::warn!("a response was truncated: {}", error.message());
                return;
            }
        };
    }
    if !can_report_rejections && encoder.rejected_count() > 0 {
        tracing::warn!(
            "a response omits {} rejected groups; `format=json` lists them",
            encoder.rejected_count()
        );
        // The spool then closes without a last chunk, which aborts the connection.
        chunk.is_last = false;
    }
    let _ = writer.write_chunk(chunk).await;
}
