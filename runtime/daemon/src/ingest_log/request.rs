//! Decodes ingest requests, and holds them until their log entry is synced.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weir_core::{
    DecodedRequest, Fields, IngestRequest, Message, Records, RequestDecodeError,
    get_first_rejection_message,
};

use crate::error::RequestError;
use crate::idempotency::IdempotencyKey;
use crate::schema::{Capability, SystemSchema};

/// The row counts of an ingest request. All of its rows are durable.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Taken")]
pub struct IngestResponse {
    /// The number of valid records.
    pub records: u64,
    /// The number of malformed records, which were sent to `route.Rejected`. With `duplicates`, the
    /// number of rejections in all cells.
    pub rejected: u64,
    /// The number of duplicates in all cells, if the request has waited for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicates: Option<u64>,
    /// For CSV, the number of lines up to the end of the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_lines: Option<u64>,
}

/// The body of an ingest request.
pub(crate) enum RequestBody {
    Decoded {
        /// The source's fields at the time of decoding.
        fields: Fields,
        /// The records and the rejected rows.
        messages: Vec<Message>,
        response: IngestResponse,
    },
    /// One JSON line, which is cheaper to decode together with the lines of other requests.
    SingleRecord {
        line: Vec<u8>,
        content_type: &'static str,
    },
}

impl RequestBody {
    /// Decodes `request` for the source `cell`, unless the request has a single record.
    pub fn from_request(
        schema: &SystemSchema,
        cell: &str,
        request: IngestRequest<'_>,
    ) -> Result<Self, RequestError> {
        let decoder = schema.find_cell(cell, Capability::Ingest)?.decoder.as_ref();
        match decoder.and_then(|decoder| decoder.detect_single_record(&request)) {
            Some(content_type) => Ok(Self::SingleRecord {
                line: request.body,
                content_type,
            }),
            None => Self::decode(schema, cell, request),
        }
    }

    /// Decodes `request`. Fails if a record is malformed and `cell` has no `route.Rejected`.
    fn decode(
        schema: &SystemSchema,
        cell: &str,
        request: IngestRequest<'_>,
    ) -> Result<Self, RequestError> {
        let cell = schema.find_cell(cell, Capability::Ingest)?;
        let redact = |message: &str| schema.secrets.redact_for_display(message);
        let decoded = match cell.decoder.as_ref().map(|decoder| decoder.decode(request)) {
            Some(Ok(decoded)) => decoded,
            Some(Err(RequestDecodeError::Format(message))) => {
                return Err(RequestError::UnsupportedFormat(message));
            }
            Some(Err(RequestDecodeError::Limit(message))) => {
                return Err(RequestError::TooLarge(message));
            }
            Some(Err(RequestDecodeError::Malformed(message))) => {
                return Err(RequestError::Invalid(redact(&message)));
            }
            None => DecodedRequest::default(),
        };
        if !cell.has_rejected_route
            && let Some(Message::Rejected(rejected)) = decoded.output.messages.last()
        {
            let mut message = format!(
                "{} {}: {}",
                rejected.origin.unit.unwrap_or("record"),
                rejected.sequence_numbers.get(0).line(),
                get_first_rejection_message(rejected)
            );
            if rejected.row_count > 1 {
                message += &format!(" (and {} more)", rejected.row_count - 1);
            }
            return Err(RequestError::MalformedRecord(redact(&message)));
        }
        let response = IngestResponse {
            records: decoded.output.counts.passed,
            rejected: decoded.output.counts.rejected,
            duplicates: None,
            header_lines: decoded.header_lines,
        };
        Ok(Self::Decoded {
            fields: cell.fields.clone(),
            messages: decoded.output.messages,
            response,
        })
    }

    pub(super) fn decode_text(
        schema: &SystemSchema,
        cell: &str,
        body: Vec<u8>,
        content_type: &str,
    ) -> Result<Self, RequestError> {
        let request = IngestRequest {
            max_bytes: body.len(),
            body,
            headers: &[("content-type", content_type.as_bytes())],
            lines_before: 0,
        };
        Self::decode(schema, cell, request)
    }
}

/// An ingest request that has not been acknowledged yet.
pub(crate) struct PendingWrite {
    pub cell: String,
    pub body: RequestBody,
    pub key: Option<IdempotencyKey>,
    /// Whether the outcomes of its records are counted under `key`, apart from those of other
    /// requests.
    pub is_counted: bool,
    /// The request's share of the server's buffer limit, which is released with the response.
    pub permit: Box<dyn Send>,
    pub reply: oneshot::Sender<Result<IngestResponse, RequestError>>,
    pub span: tracing::Span,
}

impl PendingWrite {
    pub fn count_rows(&self) -> usize {
        match &self.body {
            RequestBody::Decoded { response, .. } => {
                (response.records + response.rejected) as usize
            }
            RequestBody::SingleRecord { .. } => 1,
        }
    }

    /// Acknowledges the request if `result` is `Ok`, and refuses it otherwise.
    pub fn send_response(self, result: Result<(), RequestError>) {
        tracing::trace!(parent: &self.span, is_accepted = result.is_ok(), "responding");
        let response = match self.body {
            RequestBody::Decoded { response, .. } => response,
            RequestBody::SingleRecord { .. } => IngestResponse {
                records: 1,
                ..IngestResponse::default()
            },
        };
        // The client may have disconnected.
        let _ = self.reply.send(result.map(|()| response));
        drop(self.permit);
    }
}

/// Decodes the single-record requests among `writes` as one batch.
///
/// Returns no batch if there is no such request, and `None` if any of their records is invalid.
pub(super) fn decode_single_records(
    schema: &SystemSchema,
    cell: &str,
    writes: &[PendingWrite],
) -> Option<Vec<Records>> {
    let mut text = Vec::new();
    let mut line_count = 0;
    for write in writes {
        if let RequestBody::SingleRecord { line, .. } = &write.body {
            text.extend_from_slice(line.trim_ascii_end());
            text.push(b'\n');
            line_count += 1;
        }
    }
    if line_count == 0 {
        return Some(Vec::new());
    }
    let Ok(RequestBody::Decoded {
        mut messages,
        response,
        ..
    }) = RequestBody::decode_text(schema, cell, text, "application/x-ndjson")
    else {
        return None;
    };
    match messages.pop() {
        Some(Message::Records(records))
            if response.records == line_count && response.rejected == 0 =>
        {
            Some(vec![records])
        }
        _ => None,
    }
}
