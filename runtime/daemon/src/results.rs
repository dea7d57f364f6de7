//! The row streams that requests return.

use std::sync::Arc;

use weir_core::state::StoredBatch;
use weir_core::{
    CellError, Fields, Message, Records, ResultStream, RowError, RowErrors, StateQuery, Workers,
    rejected_fields, to_row_mask,
};

use crate::error::RequestError;
use crate::schema::SystemSchema;

/// Rows that are computed or read lazily. `next` may block.
pub type RowStream = Box<dyn Iterator<Item = Result<StoredBatch, RequestError>> + Send>;

/// One batch of the results of a cell.
pub enum ResultBatch {
    /// Result rows.
    Rows(StoredBatch),
    /// `Rejected` rows, one for each group whose result cannot be computed.
    Rejected(StoredBatch),
}

/// Results that are computed or read lazily. `next` may block.
pub type ResultRows = Box<dyn Iterator<Item = Result<ResultBatch, RequestError>> + Send>;

/// The results of a state query that match the query's filter.
pub(crate) struct QueryResults {
    stream: ResultStream,
    fields: Fields,
    query: StateQuery,
    schema: Arc<SystemSchema>,
    workers: Workers,
    buffer: std::vec::IntoIter<Message>,
}

impl QueryResults {
    pub fn new(
        stream: ResultStream,
        fields: Fields,
        query: StateQuery,
        schema: Arc<SystemSchema>,
    ) -> Self {
        Self {
            stream,
            fields,
            query,
            schema,
            workers: Workers::new(1),
            buffer: Vec::new().into_iter(),
        }
    }

    /// Also returns the rows that do not match the query's filter, unless the cell has skipped them.
    pub fn without_filter(mut self) -> Self {
        self.query.filter = None;
        self
    }

    fn convert_error(&self, error: &CellError) -> RequestError {
        RequestError::Conflict(self.schema.secrets.redact_for_display(&error.to_string()))
    }

    fn filter_records(&self, mut records: Records) -> Result<ResultBatch, RequestError> {
        if let Some(filter) = &self.query.filter {
            let mut row_errors = RowErrors::default();
            records = filter
                .evaluate_records(&records, &mut row_errors)
                .map_err(CellError::from)
                .and_then(|matches| records.filter(&to_row_mask(&matches)))
                .map_err(|error| self.convert_error(&error))?;
            if let Some(RowError { message, .. }) = row_errors.into_rows().pop() {
                return Err(RequestError::Invalid(format!("`where`: {message}")));
            }
        }
        Ok(ResultBatch::Rows(StoredBatch::from_records(
            &self.fields,
            &records,
        )))
    }
}

impl Iterator for QueryResults {
    type Item = Result<ResultBatch, RequestError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.buffer.next() {
                Some(Message::Records(records)) => return Some(self.filter_records(records)),
                Some(Message::Rejected(rows)) => {
                    let batch = StoredBatch::from_records(&rejected_fields(), &rows);
                    return Some(Ok(ResultBatch::Rejected(batch)));
                }
                Some(_) => {}
                None => match (self.stream)(&self.workers) {
                    Ok(messages) if messages.is_empty() => return None,
                    Ok(messages) => self.buffer = messages.into_iter(),
                    Err(error) => return Some(Err(self.convert_error(&error))),
                },
            }
        }
    }
}
