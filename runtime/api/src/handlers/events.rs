//! Streams the committed results of a cell as server-sent events.

use std::convert::Infallible;
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::web::{self, Bytes};
use futures_util::{StreamExt, stream};
use serde_json::json;
use weir_core::Fields;
use weir_daemon::{Event, ResultRows, Subscription};

use crate::caller::Caller;
use crate::error::{ApiError, ApiResult, run_blocking};
use crate::request::ApiRequest;
use crate::rows::{RowEncoder, RowFormat, RowOptions};
use crate::state::ApiState;

/// An idle stream sends a comment at this interval, because only a write detects a lost client.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// A scoped token is checked before each event, and at this interval while its stream is idle.
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The bytes of one event, encoded lazily.
type EventChunks = Box<dyn Iterator<Item = Vec<u8>>>;

pub async fn watch_results(request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let cell = request.get_cell_name();
    let options = RowOptions::from_query(&request.query, &[RowFormat::Json, RowFormat::Table])?;
    let source = EventSource {
        subscription: system.subscribe(cell).await?,
        fields: system.get_schema().fields(cell),
        options,
        caller: request.caller,
        state: request.state,
        has_ended: false,
    };
    let events = stream::unfold(source, async |mut source| {
        let chunks = source.next_event().await?;
        Some((stream::iter(chunks), source))
    });
    let body = stream::iter([b": watching\n\n".to_vec()])
        .chain(events.flatten())
        .map(|bytes| Ok::<_, Infallible>(Bytes::from(bytes)));
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("Cache-Control", "no-cache"))
        .streaming(body))
}

struct EventSource {
    subscription: Arc<Subscription>,
    fields: Fields,
    options: RowOptions,
    caller: Caller,
    state: web::Data<ApiState>,
    has_ended: bool,
}

impl EventSource {
    /// Waits for results, a heartbeat or the `end` event. Returns `None` after the `end` event.
    async fn next_event(&mut self) -> Option<EventChunks> {
        if self.has_ended {
            return None;
        }
        let text = match self.wait_for_results().await {
            Ok(Some(chunks)) => return Some(chunks),
            Ok(None) => ":\n\n".to_owned(),
            Err(reason) => {
                self.has_ended = true;
                format!("event: end\ndata: {}\n\n", json!({ "error": reason }))
            }
        };
        Some(Box::new(iter::once(text.into_bytes())))
    }

    /// Returns `None` when a heartbeat is due. The error is the reason why the stream has ended.
    async fn wait_for_results(&self) -> Result<Option<EventChunks>, String> {
        let deadline = Instant::now() + HEARTBEAT_INTERVAL;
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            let timeout = remaining.min(TOKEN_CHECK_INTERVAL);
            let event = tokio::time::timeout(timeout, self.subscription.next()).await;
            let event = event.ok().transpose().map_err(|end| end.to_string())?;
            let chunks = self.encode_visible_rows(event).await;
            if let Some(chunks) = chunks.map_err(|error: ApiError| error.message().to_owned())? {
                return Ok(Some(chunks));
            }
        }
        Ok(None)
    }

    /// Checks that the caller is still authorized, and encodes what it may read of `event`.
    async fn encode_visible_rows(
        &self,
        event: Option<Arc<Event>>,
    ) -> ApiResult<Option<EventChunks>> {
        let Caller::Scoped(token) = &self.caller else {
            return Ok(
                event.map(|event| self.encode_rows(&event, Some(event.id), event.to_result_rows()))
            );
        };
        let reader = token.revalidate(&self.state).await?;
        let Some(event) = event else {
            return Ok(None);
        };
        let shared_event = event.clone();
        let rows = run_blocking(move || reader.read_event(&shared_event)).await?;
        // The id of any other event than a release counts the rows of all keys.
        let id = event.reset.map(|_| event.id);
        Ok(rows.map(|rows| self.encode_rows(&event, id, rows)))
    }

    fn encode_rows(&self, event: &Event, id: Option<u64>, rows: ResultRows) -> EventChunks {
        let metadata = match event.reset {
            Some(reset) => json!({ "release": event.id, "reset": reset }),
            None => json!({}),
        };
        let mut encoder = RowEncoder::new(rows, self.fields.clone(), self.options, &metadata);
        let mut is_finished = false;
        let data = iter::from_fn(move || {
            if is_finished {
                return None;
            }
            let mut chunk = encoder.encode_chunk().ok()?;
            is_finished = chunk.is_last;
            if is_finished {
                // The final newline would start an empty `data` line.
                chunk.bytes.pop();
            }
            let lines: Vec<_> = chunk.bytes.split(|&byte| byte == b'\n').collect();
            Some(lines.join(&b"\ndata: "[..]))
        });
        let id_line = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
        let prefix = (id_line + "data: ").into_bytes();
        Box::new(iter::once(prefix).chain(data).chain([b"\n\n".to_vec()]))
    }
}
