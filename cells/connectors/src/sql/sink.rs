//! Implements the sink protocol on a [`Session`]. A run stages all rows and merges them at its
//! commit; a daemon merges each batch.

use std::time::Duration;

use weir_core::state::StoredBatch;
use weir_core::{CellError, Delivery, Fence, Fields, KeyValues, PositionedSink, Sink};
use weir_sql::SqlError;

use super::database::Database;
use super::receipts;
use super::session::{OutboxBatch, Session};
use super::staging::StagingTable;
use super::target::Target;
use crate::service::at_least_once::create_refusal_error;
use crate::service::position::SinkPosition;
use crate::service::{ServiceError, retry_with_backoff};

pub struct SqlSink {
    database: Database,
    target: Target,
    fields: Fields,
    /// How long a run retries to connect. It is `None` in a daemon.
    retry_timeout: Option<Duration>,
    /// The id of a resumable run.
    run_id: Option<String>,
    session: Option<Session>,
    fence: Option<Fence>,
}

fn format_sink_id(position: &SinkPosition) -> String {
    format!("{:032x}", position.stream_id)
}

impl SqlSink {
    pub fn new(
        database: Database,
        target: Target,
        fields: Fields,
        retry_timeout: Option<Duration>,
    ) -> Self {
        Self {
            database,
            target,
            fields,
            retry_timeout,
            run_id: None,
            session: None,
            fence: None,
        }
    }

    fn is_in_daemon(&self) -> bool {
        self.retry_timeout.is_none()
    }

    fn open_session(&self, fields: &Fields) -> Result<Session, SqlError> {
        let connection = self.database.connect()?;
        if self.fence.is_some() && self.database.is_postgres() {
            // A daemon that is suspended must not keep the batch locked.
            connection.execute_script("SET idle_in_transaction_session_timeout = '15s'")?;
        }
        // With a key, writing a row again is idempotent.
        let needs_receipts = self.is_in_daemon() && self.target.key.is_empty();
        if needs_receipts || self.fence.is_some() {
            receipts::create_batch_table(&connection)?;
        }
        if needs_receipts {
            receipts::create_receipt_table(&connection)?;
            if self.target.read_columns(&connection)?.is_empty() {
                receipts::delete_receipts(&connection, &self.target.quote_name())?;
            }
        }
        let table = self.target.prepare_table(&connection, fields)?;
        let staging = StagingTable::create(&connection, table, fields)?;
        Ok(Session {
            connection,
            staging,
            receipts: None,
        })
    }

    /// Calls `operation` with a session for rows with `fields`. An error drops the session.
    fn with_session<T>(
        &mut self,
        fields: &Fields,
        operation: impl FnOnce(&mut Session, Option<&Fence>) -> Result<T, SqlError>,
    ) -> Result<T, ServiceError> {
        let session = self.session.take();
        // The session of a run holds the staged rows, so it must never be replaced silently.
        let is_reusable = |session: &Session| {
            !self.is_in_daemon()
                || (session.staging.fields == *fields && !session.connection.is_closed())
        };
        let convert_error = |error| self.database.convert_error(error);
        let mut session = match session.filter(is_reusable) {
            Some(session) => session,
            None => self.open_session(fields).map_err(convert_error)?,
        };
        let result = operation(&mut session, self.fence.as_ref()).map_err(convert_error)?;
        self.session = Some(session);
        Ok(result)
    }

    fn ensure_connected(&mut self) -> Result<(), ServiceError> {
        self.with_session(&self.fields.clone(), |_, _| Ok(()))
    }
}

impl Sink for SqlSink {
    type Batch = StoredBatch;

    fn open(&mut self) -> Result<(), CellError> {
        match self.retry_timeout {
            Some(timeout) => retry_with_backoff(timeout, || self.ensure_connected()),
            None => Ok(()),
        }
    }

    fn write(&mut self, batch: StoredBatch) -> Result<(), CellError> {
        let indices: Vec<_> = (0..batch.row_count).collect();
        let coerced_rows = self.with_session(&batch.fields, |session, _| {
            let connection = &session.connection;
            let staging = &mut session.staging;
            connection.transaction(|| staging.insert_rows(connection, &batch, &indices))?;
            Ok(staging
                .table
                .find_coerced_rows(&batch, connection.dialect()))
        })?;
        match coerced_rows.first() {
            Some(refused) => Err(create_refusal_error(&batch, refused)),
            None => Ok(()),
        }
    }

    fn delete_rows(&mut self, keys: &KeyValues) -> Result<(), CellError> {
        let is_in_daemon = self.is_in_daemon();
        self.with_session(&self.fields.clone(), |session, _| {
            let connection = &session.connection;
            let staging = &mut session.staging;
            connection.transaction(|| {
                staging.delete_rows(connection, keys)?;
                match is_in_daemon {
                    true => staging.merge_rows(connection),
                    false => Ok(()),
                }
            })
        })?;
        Ok(())
    }

    fn commit(&mut self) -> Result<(), CellError> {
        // Only a table with no key must detect that a resumed run has already committed.
        let run_id = self.run_id.clone().filter(|_| self.target.key.is_empty());
        self.with_session(&self.fields.clone(), |session, _| {
            let connection = &session.connection;
            let staging = &mut session.staging;
            if run_id.is_some() {
                receipts::create_batch_table(connection)?;
            }
            connection.transaction(|| match &run_id {
                Some(run_id) if !receipts::lock_batch(connection, run_id, "run")? => Ok(()),
                _ => staging.merge_rows(connection),
            })
        })?;
        Ok(())
    }

    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        Some(self)
    }
}

impl PositionedSink for SqlSink {
    fn deliver(
        &mut self,
        rows: &StoredBatch,
        stored_position: &[u8],
    ) -> Result<Delivery, CellError> {
        // A position must be stored before an id is derived from it.
        let Some(mut position) = SinkPosition::decode(stored_position) else {
            return self.create_position().map(Delivery::Moved);
        };
        let sink_id = format_sink_id(&position);
        let batch_id = position.compute_id(rows)?;
        let refused_rows = self.with_session(&rows.fields, |session, fence| {
            let batch = OutboxBatch {
                rows,
                sink_id: &sink_id,
                batch_id: &batch_id,
                stored_position,
                fence,
            };
            session.write_batch(&batch, &mut position.receipts)
        })?;
        position.sent_count += rows.row_count as u64;
        position.into_delivery(true, refused_rows)
    }

    fn create_position(&self) -> Result<Vec<u8>, CellError> {
        SinkPosition::new().encode()
    }

    fn count_refused_rows(&self, position: &[u8]) -> u64 {
        SinkPosition::decode(position).map_or(0, |position| position.refused_count)
    }

    fn set_run_position(&mut self, position: &[u8]) {
        self.run_id = SinkPosition::decode(position).as_ref().map(format_sink_id);
    }

    fn set_fence(&mut self, fence: Fence) {
        self.fence = Some(fence);
    }

    fn probe(&mut self) -> Result<(), CellError> {
        Ok(self.ensure_connected()?)
    }
}
