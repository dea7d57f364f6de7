//! A sink that sends rows at least once. Each request has an id that is the same on every retry.

use std::time::{Duration, Instant};

use weir_core::state::StoredBatch;
use weir_core::text::JsonRowWriter;
use weir_core::{BuildContext, BuiltCell, CellError, Delivery, PositionedSink, RefusedRow, Sink};
use xxhash_rust::xxh3::xxh3_64;

use super::position::SinkPosition;
use super::{ServiceError, parse_retry_timeout, retry_with_backoff};

/// The interval at which the progress within a long batch is stored.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// The maximum length of a row in an error message.
const MAX_QUOTED_CHARS: usize = 200;

/// A service's final response to a request.
pub enum Response {
    /// The service has durably accepted all rows except the listed ones.
    Accepted(Vec<RefusedRow>),
    /// The service has accepted no row, because at least one is invalid. The value is the cause.
    Refused(String),
}

/// The client of one service.
pub trait Transport: Send {
    /// Checks that the service is reachable.
    fn probe(&mut self) -> Result<(), ServiceError>;

    /// Sends `rows` under `request_id`. An error is not specific to any row, and the call is
    /// retried with the same arguments.
    fn send(&mut self, rows: &StoredBatch, request_id: &str) -> Result<Response, ServiceError>;
}

/// Returns the error that ends a run at a refused row, since a sink has no `route.Rejected`.
pub fn create_refusal_error(rows: &StoredBatch, refused: &RefusedRow) -> CellError {
    let mut json = Vec::new();
    JsonRowWriter::new(&rows.fields, None).write(&mut json, &rows.column_views(), refused.index);
    let json = String::from_utf8_lossy(&json);
    let row: String = json.chars().take(MAX_QUOTED_CHARS).collect();
    CellError::Data(format!("cannot write the row {row}: {}", refused.cause))
}

/// Splits batches into requests for a [`Transport`], and isolates the rows that it refuses.
pub struct AtLeastOnceSink<T> {
    transport: T,
    max_request_rows: usize,
    /// How long a run retries. It is `None` in a daemon.
    retry_timeout: Option<Duration>,
    /// The position in a run. A daemon passes the position to each call.
    run_position: SinkPosition,
}

impl<T: Transport + 'static> AtLeastOnceSink<T> {
    /// Builds the cell. `retry_for` is the value of that key.
    pub fn build(
        transport: T,
        max_request_rows: usize,
        retry_for: &str,
        context: &mut BuildContext<'_>,
    ) -> BuiltCell {
        let sink = Self {
            transport,
            max_request_rows,
            retry_timeout: parse_retry_timeout(retry_for, context),
            run_position: SinkPosition::new(),
        };
        BuiltCell::sink(context.input.clone(), sink)
    }
}

impl<T: Transport> AtLeastOnceSink<T> {
    /// Sends the next request of `batch`, advances `position`, and returns the refused rows.
    ///
    /// If the service refuses a request as a whole, the following calls bisect that request until
    /// the invalid rows are isolated.
    fn send_next_request(
        &mut self,
        batch: &StoredBatch,
        position: &mut SinkPosition,
    ) -> Result<Vec<RefusedRow>, ServiceError> {
        let start = position.batch_offset;
        let unsplit_end = batch
            .row_count
            .min(start.saturating_add(self.max_request_rows));
        let end = position.split_ends.last().copied().unwrap_or(unsplit_end);
        let rows = batch.slice(start, end - start);
        let request_id = position
            .compute_id(&rows)
            .map_err(|error| ServiceError::permanent("the request id", error))?;
        let mut refused_rows = match self.transport.send(&rows, &request_id)? {
            Response::Accepted(refused_rows) => refused_rows,
            Response::Refused(cause) if rows.row_count == 1 => vec![RefusedRow { index: 0, cause }],
            Response::Refused(_) => {
                if position.split_ends.is_empty() {
                    position.split_ends.push(end);
                }
                position.split_ends.push(start + rows.row_count / 2);
                return Ok(Vec::new());
            }
        };
        position.split_ends.pop();
        position.batch_offset = end;
        position.sent_count += rows.row_count as u64;
        for refused in &mut refused_rows {
            refused.index += start;
        }
        Ok(refused_rows)
    }
}

impl<T: Transport> Sink for AtLeastOnceSink<T> {
    type Batch = StoredBatch;

    fn open(&mut self) -> Result<(), CellError> {
        match self.retry_timeout {
            Some(timeout) => retry_with_backoff(timeout, || self.transport.probe()),
            None => Ok(()),
        }
    }

    fn write(&mut self, batch: StoredBatch) -> Result<(), CellError> {
        let timeout = self.retry_timeout.unwrap_or_default();
        let mut position = self.run_position.clone();
        position.batch_offset = 0;
        while position.batch_offset < batch.row_count {
            let refused_rows =
                retry_with_backoff(timeout, || self.send_next_request(&batch, &mut position))?;
            if let Some(refused) = refused_rows.first() {
                return Err(create_refusal_error(&batch, refused));
            }
        }
        self.run_position = position;
        Ok(())
    }

    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        Some(self)
    }
}

impl<T: Transport> PositionedSink for AtLeastOnceSink<T> {
    fn deliver(
        &mut self,
        batch: &StoredBatch,
        stored_position: &[u8],
    ) -> Result<Delivery, CellError> {
        // A position must be stored before an id is derived from it.
        let Some(mut position) = SinkPosition::decode(stored_position) else {
            return self.create_position().map(Delivery::Moved);
        };
        let batch_hash = xxh3_64(&batch.encode()?);
        if position.batch_hash != batch_hash {
            position.start_batch(batch_hash);
        }
        let started = Instant::now();
        let first_offset = position.batch_offset;
        let mut refused_rows = Vec::new();
        while position.batch_offset < batch.row_count {
            let offset = position.batch_offset;
            match self.send_next_request(batch, &mut position) {
                Ok(mut refused) => refused_rows.append(&mut refused),
                Err(error) if offset == first_offset => return Err(error.into()),
                Err(_) => break,
            }
            // A split is stored before its halves are sent, so that they have the same ids after a
            // crash.
            if position.batch_offset == offset || started.elapsed() > PROGRESS_INTERVAL {
                break;
            }
        }
        let is_done = position.batch_offset == batch.row_count;
        position.into_delivery(is_done, refused_rows)
    }

    fn create_position(&self) -> Result<Vec<u8>, CellError> {
        SinkPosition::new().encode()
    }

    fn count_refused_rows(&self, position: &[u8]) -> u64 {
        SinkPosition::decode(position).map_or(0, |position| position.refused_count)
    }

    fn set_run_position(&mut self, position: &[u8]) {
        if let Some(position) = SinkPosition::decode(position) {
            self.run_position = position;
        }
    }

    fn probe(&mut self) -> Result<(), CellError> {
        Ok(self.transport.probe()?)
    }
}
