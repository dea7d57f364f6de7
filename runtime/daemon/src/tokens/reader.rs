//! The reads of a scoped token. No row, count or error that they return depends on a group that is
//! outside the token's scope.

use std::ops::RangeInclusive;
use std::sync::Arc;

use weir_core::expr::Expr;
use weir_core::state::StoredBatch;
use weir_core::{CellError, RowErrors, StateQuery, to_row_mask};
use weir_store::{ReleaseEntry, TokenEntry};

use super::key_scope::{KeyScope, filter_batch};
use crate::error::RequestError;
use crate::handle::{SystemHandle, compile_filter};
use crate::results::{ResultBatch, ResultRows};
use crate::schema::SystemSchema;
use crate::subscription::Event;

/// Reads the groups of one cell that a token permits. It is bound to the spec that the system had
/// when it was opened, so open one for each request or event.
#[derive(Clone)]
pub struct ScopedReader {
    system: SystemHandle,
    schema: Arc<SystemSchema>,
    token: TokenEntry,
    scope: KeyScope,
}

impl ScopedReader {
    /// Returns `None` unless `system` has the token's cell, with the key fields that it had when
    /// `token` was created. With other key fields, the condition could select other data.
    pub fn open(system: SystemHandle, token: TokenEntry) -> Option<Self> {
        let schema = system.get_schema();
        let scope = KeyScope::bind(&schema, &token.cell, &token.condition).ok()?;
        let has_same_key = scope.key_fields().to_string() == token.key_fields;
        (schema.name == token.system && has_same_key).then_some(Self {
            system,
            schema,
            token,
            scope,
        })
    }

    /// Like [`SystemHandle::query_state`], for the groups in scope.
    ///
    /// # Errors
    /// Fails if `filter` or `query` is invalid, or the system is down.
    pub async fn query_state(
        &self,
        filter: Option<&str>,
        query: StateQuery,
    ) -> Result<ResultRows, RequestError> {
        let cell = &self.token.cell;
        let fields = self.schema.find_queried_fields(cell, &query)?;
        let filter = filter
            .map(|text| compile_filter(text, &fields))
            .transpose()?;
        let has_range = query.per.is_some() || !query.within.is_empty();
        // The cell never evaluates `filter`, which could fail on the rows of other keys.
        let query = StateQuery {
            filter: Some(compile_filter(&self.token.condition, &fields)?),
            row_limit: None,
            ..query
        };
        match self
            .system
            .start_query(self.schema.clone(), cell, query)
            .await
        {
            Ok(results) => Ok(self.restrict_rows(Box::new(results.without_filter()), filter)),
            Err(RequestError::Invalid(_)) if !has_range => Err(create_opaque_error()),
            Err(error) => Err(error),
        }
    }

    /// Like [`SystemHandle::list_resets`], for the resets that discarded a group in scope. An entry
    /// counts only those groups, and omits the reset's condition. This blocks.
    ///
    /// # Errors
    /// Fails if the store cannot be read, or the cell has no releases.
    pub fn list_resets(
        &self,
        numbers: RangeInclusive<u64>,
    ) -> Result<Vec<ReleaseEntry>, RequestError> {
        let mut visible_entries = Vec::new();
        for mut entry in self.system.list_resets(&self.token.cell, numbers)? {
            entry.command.condition = None;
            entry.row_count = 0;
            for batch in self.read_discarded_rows(&entry)? {
                if let ResultBatch::Rows(rows) = batch? {
                    entry.row_count += rows.row_count as u64;
                }
            }
            if entry.row_count > 0 {
                visible_entries.push(entry);
            }
        }
        Ok(visible_entries)
    }

    /// Like [`SystemHandle::read_discarded_rows`], for the groups in scope. This blocks.
    ///
    /// # Errors
    /// Fails if the store cannot be read.
    pub fn read_discarded_rows(&self, entry: &ReleaseEntry) -> Result<ResultRows, RequestError> {
        let cell = &self.token.cell;
        let store = &self.system.context.store;
        // If the field was a result at that time, a row with its value may include other keys.
        for name in self.scope.key_fields().names() {
            if store.is_release_key(cell, entry.command.number, name)? != Some(true) {
                return Ok(Box::new(std::iter::empty()));
            }
        }
        Ok(self.restrict_rows(self.system.read_discarded_rows(cell, entry), None))
    }

    /// Returns the rows of `event` that are in scope, or `None` if there are none. This blocks.
    pub fn read_event(&self, event: &Event) -> Option<ResultRows> {
        let mut batches = self.restrict_rows(event.to_result_rows(), None);
        let first_batch = batches.next()?;
        Some(Box::new(std::iter::once(first_batch).chain(batches)))
    }

    /// Applies the scope, and then `filter` to the remaining rows. No returned batch is empty.
    fn restrict_rows(&self, batches: ResultRows, filter: Option<Expr>) -> ResultRows {
        let scope = self.scope.clone();
        let restrict_batch = move |batch: Result<ResultBatch, RequestError>| {
            let batch = batch.map_err(|_| create_opaque_error())?;
            let batch = scope
                .restrict_batch(batch)
                .map_err(|_| create_opaque_error())?;
            match (batch, &filter) {
                (ResultBatch::Rows(rows), Some(filter)) if rows.row_count > 0 => {
                    apply_filter(rows, filter).map(ResultBatch::Rows)
                }
                (batch, _) => Ok(batch),
            }
        };
        Box::new(batches.map(restrict_batch).filter(|batch| match batch {
            Ok(ResultBatch::Rows(rows) | ResultBatch::Rejected(rows)) => rows.row_count > 0,
            Err(_) => true,
        }))
    }
}

/// Replaces an error whose message could quote another group.
fn create_opaque_error() -> RequestError {
    RequestError::Unavailable("the results cannot be read".into())
}

fn apply_filter(rows: StoredBatch, filter: &Expr) -> Result<StoredBatch, RequestError> {
    let mut errors = RowErrors::default();
    let filtered = filter
        .evaluate(&rows.columns, rows.row_count, None, &mut errors)
        .map_err(CellError::from)
        .and_then(|matches| filter_batch(rows, &to_row_mask(&matches)));
    match errors.into_rows().pop() {
        Some(error) => Err(RequestError::Invalid(format!("`where`: {}", error.message))),
        None => filtered.map_err(|_| create_opaque_error()),
    }
}
