//! The requests that can be made to one system.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::oneshot;
use weir_core::expr::{Expr, Sql};
use weir_core::{Control, ErasedKey, Fields, IngestRequest, StateQuery};
use weir_store::{ReleaseEntry, RowQueue};

use crate::context::SystemContext;
use crate::erasure::ErasureReport;
use crate::error::RequestError;
use crate::idempotency::IdempotencyKey;
use crate::ingest_log::{IngestResponse, PendingWrite, RequestBody};
use crate::rejected_archive::to_public_rows;
use crate::results::{QueryResults, ResultBatch, ResultRows, RowStream};
use crate::retry::{RetryFilter, RetryReport};
use crate::schema::{Capability, SystemSchema};
use crate::status::SystemStatus;
use crate::subscription::Subscription;
use crate::supervisor::requests::{
    ClearRejectedRows, CommandOutcome, CommitOutput, CommitRejectedRows, DrainCells,
    ExecuteCommand, QueryState, Request, SetPaused, UpdateOutputCapture,
};
use crate::supervisor::{EraseKey, GetRequestCounts, RetryRejectedRows, SupervisorAddress};

/// Compiles the `where` parameter `text`, whose columns are `fields`.
pub(crate) fn compile_filter(text: &str, fields: &Fields) -> Result<Expr, RequestError> {
    Sql::from(text)
        .compile(&mut fields.clone())
        .and_then(Expr::into_condition)
        .map_err(|error| RequestError::Invalid(format!("`where`: {error}")))
}

/// One system of a daemon.
///
/// Requests take effect in the order in which they are made. A request that has been made is
/// executed even if its future is dropped.
#[derive(Clone)]
pub struct SystemHandle {
    pub(crate) context: Arc<SystemContext>,
    pub(crate) supervisor: SupervisorAddress,
}

impl SystemHandle {
    /// Returns the description of the system's cells.
    pub fn get_schema(&self) -> Arc<SystemSchema> {
        self.context.get_schema()
    }

    /// Returns the system's status, without waiting for pending requests.
    pub fn get_status(&self) -> SystemStatus {
        self.context
            .metrics
            .build_status(&self.context.get_schema())
    }

    /// Returns whether the system answers requests. A paused or full system does, and a system
    /// whose store fails or hangs does not.
    pub fn is_ready(&self) -> bool {
        self.context.metrics.is_ready()
    }

    async fn send_request<R: Request>(&self, request: R) -> Result<R::Response, RequestError> {
        self.supervisor
            .send_request(&self.context.name, request)
            .await
    }

    /// Decodes `request` on the calling thread, and queues its records for the source `cell`. The
    /// future completes when the records are durable. `permit` is dropped at that time.
    ///
    /// # Errors
    /// The call fails if `cell` accepts no records or `request` is malformed. The future fails if
    /// the system is paused, full or down, or if `key` was used for a different request.
    pub fn ingest_records(
        &self,
        cell: &str,
        request: IngestRequest<'_>,
        key: Option<IdempotencyKey>,
        permit: Box<dyn Send>,
    ) -> Result<
        impl Future<Output = Result<IngestResponse, RequestError>> + Send + use<>,
        RequestError,
    > {
        self.submit_write(cell, request, key, false, permit)
    }

    /// Like [`Self::ingest_records`], but the future completes when the records have passed every
    /// cell, and the response has their duplicates and rejections in all cells.
    ///
    /// [`IngestResponse::duplicates`] is `None` if the records are durable but those counts are
    /// unknown: the system has failed, or `key` repeats a call of [`Self::ingest_records`].
    ///
    /// # Errors
    /// As for [`Self::ingest_records`].
    pub fn process_records(
        &self,
        cell: &str,
        request: IngestRequest<'_>,
        key: Option<IdempotencyKey>,
        permit: Box<dyn Send>,
    ) -> Result<
        impl Future<Output = Result<IngestResponse, RequestError>> + Send + use<>,
        RequestError,
    > {
        let key = key.unwrap_or_else(IdempotencyKey::generate);
        let commit = self.submit_write(cell, request, Some(key.clone()), true, permit)?;
        let system = self.clone();
        Ok(async move {
            let mut response = commit.await?;
            // An error would tell the client that nothing was stored.
            if let Ok(Some(counts)) = system.send_request(GetRequestCounts(key)).await {
                response.duplicates = Some(counts.duplicates);
                response.rejected = counts.rejected;
            }
            Ok(response)
        })
    }

    fn submit_write(
        &self,
        cell: &str,
        request: IngestRequest<'_>,
        key: Option<IdempotencyKey>,
        is_counted: bool,
        permit: Box<dyn Send>,
    ) -> Result<
        impl Future<Output = Result<IngestResponse, RequestError>> + Send + use<>,
        RequestError,
    > {
        let span =
            tracing::debug_span!("request", system = self.context.name, kind = "ingest", cell);
        let body =
            span.in_scope(|| RequestBody::from_request(&self.context.get_schema(), cell, request))?;
        let (reply, response) = oneshot::channel();
        self.supervisor.send_write(PendingWrite {
            cell: cell.to_owned(),
            body,
            key,
            is_counted,
            permit,
            reply,
            span,
        });
        Ok(async { response.await.map_err(|_| RequestError::system_stopped())? })
    }

    fn read_queue(&self, queue: RowQueue, last_batch_id: i64) -> RowStream {
        Box::new(
            self.context
                .store
                .read_batches(queue, last_batch_id)
                .map(|batch| Ok(batch?)),
        )
    }

    /// Returns the rejected groups of the release or reset `number` of `cell`, followed by the rows
    /// in `queues`. The stream fails if the release is deleted before its end.
    fn read_stored_results(&self, cell: &str, number: u64, queues: Vec<RowQueue>) -> ResultRows {
        let rejected =
            self.read_queue(RowQueue::RejectedResults(cell.to_owned(), number), i64::MAX);
        let streams: Vec<_> = queues
            .into_iter()
            .map(|queue| self.read_queue(queue, i64::MAX))
            .collect();
        let rows = streams
            .into_iter()
            .flatten()
            .map(|batch| batch.map(ResultBatch::Rows));
        let store = self.context.store.clone();
        let cell = cell.to_owned();
        let find_deletion = move || match store.list_releases(&cell, number..=number) {
            Ok(entries) if entries.is_empty() => Some(Err(RequestError::NotFound(format!(
                "release {number} of `{cell}` was deleted while it was read"
            )))),
            Ok(_) => None,
            Err(error) => Some(Err(error.into())),
        };
        Box::new(
            rejected
                .map(|batch| batch.map(ResultBatch::Rejected))
                .chain(rows)
                .chain(std::iter::once_with(find_deletion).flatten()),
        )
    }

    /// Releases `cell`, resets it, or does both atomically. Returns the release number and the
    /// released rows.
    ///
    /// For a release without reset of a cell that has no cumulative releases, such as a window,
    /// this returns the cell's current results without a number. The reset of a cell without
    /// results has no number either.
    ///
    /// # Errors
    /// Fails if `cell` does not support the command, the results cannot be computed or stored, or
    /// `key` belongs to a different request or to an expired release.
    pub async fn execute_command(
        &self,
        cell: &str,
        command: Control,
        key: Option<IdempotencyKey>,
    ) -> Result<(Option<u64>, ResultRows), RequestError> {
        let schema = self.context.get_schema();
        if !command.reset
            && schema
                .get_cell(cell)
                .is_some_and(|cell| cell.is_aggregate && !cell.is_releasable)
        {
            let filter = command.condition.as_ref().map(ToString::to_string);
            let query = self.query_state(cell, filter.as_deref(), StateQuery::default());
            return Ok((None, query.await?));
        }
        match self
            .send_request(ExecuteCommand {
                cell: cell.to_owned(),
                command,
                key,
            })
            .await?
        {
            CommandOutcome::Executed(event) => Ok((Some(event.id), event.to_result_rows())),
            CommandOutcome::Unnumbered => Ok((None, Box::new(std::iter::empty()))),
            CommandOutcome::Duplicate { release_number } => {
                let queue = RowQueue::Released(cell.to_owned(), release_number);
                Ok((
                    Some(release_number),
                    self.read_stored_results(cell, release_number, vec![queue]),
                ))
            }
        }
    }

    /// Returns the results or the retained records of `cell` that match the SQL condition `filter`.
    /// They include all acknowledged records.
    ///
    /// # Errors
    /// Fails if `cell` has no state to query, `filter` or `query` is invalid, or the system is
    /// down.
    pub async fn query_state(
        &self,
        cell: &str,
        filter: Option<&str>,
        mut query: StateQuery,
    ) -> Result<ResultRows, RequestError> {
        let schema = self.context.get_schema();
        let fields = &schema.find_queried_fields(cell, &query)?;
        query.filter = filter
            .map(|text| compile_filter(text, fields))
            .transpose()?;
        Ok(Box::new(self.start_query(schema, cell, query).await?))
    }

    /// Runs `query`, whose filter was compiled against `schema`.
    pub(crate) async fn start_query(
        &self,
        schema: Arc<SystemSchema>,
        cell: &str,
        query: StateQuery,
    ) -> Result<QueryResults, RequestError> {
        let cell_schema = schema.find_cell(cell, Capability::Query)?;
        if cell_schema.shape.granularities.is_empty()
            && (query.per.is_some() || !query.within.is_empty())
        {
            return Err(RequestError::Invalid(format!(
                "`within` and `per` are for rollups, and `{cell}` is not a rollup; use `where`"
            )));
        }
        let fields = schema.find_queried_fields(cell, &query)?;
        let request = QueryState {
            schema: schema.clone(),
            cell: cell.to_owned(),
            query: query.clone(),
        };
        let stream = self.send_request(request).await?;
        Ok(QueryResults::new(stream, fields, query, schema))
    }

    /// Returns the stored resets of `cell` whose numbers are in `numbers`. The cell may have been
    /// removed since.
    ///
    /// # Errors
    /// Fails if the store cannot be read, or there is no such reset and `cell` cannot be released.
    pub fn list_resets(
        &self,
        cell: &str,
        numbers: RangeInclusive<u64>,
    ) -> Result<Vec<ReleaseEntry>, RequestError> {
        let mut entries = self.context.store.list_releases(cell, numbers)?;
        entries.retain(|entry| entry.command.reset);
        if entries.is_empty() {
            self.context
                .get_schema()
                .find_cell(cell, Capability::ReleaseHistory)?;
        }
        Ok(entries)
    }

    /// Returns all groups that the reset `entry` of `cell` discarded.
    pub fn read_discarded_rows(&self, cell: &str, entry: &ReleaseEntry) -> ResultRows {
        let number = entry.command.number;
        let mut queues = Vec::new();
        if !entry.command.has_discards {
            queues.push(RowQueue::Released(cell.to_owned(), number));
        }
        queues.push(RowQueue::Discarded(cell.to_owned(), number));
        self.read_stored_results(cell, number, queues)
    }

    /// Subscribes to the rows that `cell` sends from now on. Each is delivered after its commit.
    ///
    /// # Errors
    /// Fails if `cell` sends no rows, or the daemon is in a group.
    pub async fn subscribe(&self, cell: &str) -> Result<Arc<Subscription>, RequestError> {
        self.context
            .get_schema()
            .find_cell(cell, Capability::Subscribe)?;
        if self.context.store.is_shared() {
            let message = "a daemon in a group does not see the releases of the others; route the results to a sink";
            return Err(RequestError::Conflict(message.into()));
        }
        let subscription = self.context.subscribers.subscribe(cell);
        self.send_request(UpdateOutputCapture).await?;
        Ok(subscription)
    }

    /// Pauses or resumes the system's sources and timers. The setting survives a restart.
    ///
    /// # Errors
    /// Fails if the system is down, or `key` was used for a different request.
    pub async fn set_paused(
        &self,
        is_paused: bool,
        key: Option<IdempotencyKey>,
    ) -> Result<(), RequestError> {
        self.send_request(SetPaused { is_paused, key }).await
    }

    /// Removes the groups, past releases, rejected rows and log entries that have the value of `key`.
    ///
    /// # Errors
    /// Fails with no effect if no cell has the field, or a sink has undelivered rows with the value.
    /// If the store or a cell fails, the erasure is incomplete, and a repeat completes it.
    pub async fn erase_key(&self, key: ErasedKey) -> Result<ErasureReport, RequestError> {
        self.send_request(EraseKey(key)).await
    }

    /// Returns the id of the last batch of rejected rows, for [`Self::clear_rejected`], and the
    /// rejected rows that have no route.
    ///
    /// # Errors
    /// Fails if the store cannot be read or written.
    pub async fn read_rejected_rows(&self) -> Result<(i64, RowStream), RequestError> {
        let last_batch_id = self.send_request(CommitRejectedRows).await?;
        let schema = self.context.get_schema();
        let batches = self.read_queue(RowQueue::Rejected, last_batch_id);
        let rows = batches.map(move |batch| Ok(to_public_rows(batch?, &schema.secrets)));
        Ok((last_batch_id, Box::new(rows)))
    }

    /// Deletes the rejected rows up to `last_batch_id`, and returns their number.
    ///
    /// # Errors
    /// Fails if the store cannot be written.
    pub async fn clear_rejected(&self, last_batch_id: i64) -> Result<u64, RequestError> {
        self.send_request(ClearRejectedRows { last_batch_id }).await
    }

    /// Sends the stored rejected rows that match `filter` to the cells that rejected them, and
    /// removes them from the store, atomically.
    ///
    /// # Errors
    /// Fails with no effect if `filter` names an unknown cell, a cell fails, the store cannot be
    /// written, or `key` was used for a different request.
    pub async fn retry_rejected(
        &self,
        filter: RetryFilter,
        key: Option<IdempotencyKey>,
    ) -> Result<RetryReport, RequestError> {
        self.send_request(RetryRejectedRows { filter, key }).await
    }

    /// Waits until the store has the releases and rejected rows of all acknowledged records.
    ///
    /// # Errors
    /// Fails if the checkpoint cannot be committed.
    pub async fn commit_output(&self) -> Result<(), RequestError> {
        self.send_request(CommitOutput).await
    }

    /// Waits until the record counts of [`Self::get_status`] include all acknowledged records.
    ///
    /// In a group this returns immediately, and the counts are those of the last checkpoint.
    pub async fn wait_until_processed(&self) {
        if !self.context.store.is_shared() {
            // The status reports a failure, so the result is not needed.
            let _ = self.send_request(DrainCells).await;
        }
    }
}
