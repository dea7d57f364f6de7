//! Per-row results of a sink that sends each row as a message.

use weir_core::RefusedRow;

use super::at_least_once::Response;

#[derive(Clone)]
enum RowStatus {
    Pending,
    Accepted,
    Refused(String),
}

/// The status of each row of one request. It outlives a failed attempt, so that a retry sends only
/// the pending rows.
#[derive(Default)]
pub struct Acknowledgements {
    request_id: String,
    statuses: Vec<RowStatus>,
}

impl Acknowledgements {
    /// Marks `row_count` rows as pending, unless `request_id` is that of the previous attempt.
    pub fn start_request(&mut self, request_id: &str, row_count: usize) {
        if self.request_id != request_id {
            self.request_id = request_id.to_owned();
            self.statuses = vec![RowStatus::Pending; row_count];
        }
    }

    pub fn list_pending(&self) -> Vec<usize> {
        (0..self.statuses.len())
            .filter(|&index| matches!(self.statuses[index], RowStatus::Pending))
            .collect()
    }

    pub fn accept_row(&mut self, index: usize) {
        self.statuses[index] = RowStatus::Accepted;
    }

    #[cfg(feature = "kafka")]
    pub fn retry_rows(&mut self, indices: &[usize]) {
        for &index in indices {
            self.statuses[index] = RowStatus::Pending;
        }
    }

    pub fn refuse_row(&mut self, index: usize, cause: String) {
        self.statuses[index] = RowStatus::Refused(cause);
    }

    /// Returns the response, once no row is pending.
    pub fn to_response(&self) -> Response {
        let mut refused_rows = Vec::new();
        for (index, status) in self.statuses.iter().enumerate() {
            if let RowStatus::Refused(cause) = status {
                refused_rows.push(RefusedRow {
                    index,
                    cause: cause.clone(),
                });
            }
        }
        Response::Accepted(refused_rows)
    }
}
