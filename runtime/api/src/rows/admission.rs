//! Bounds the number of queries that hold a snapshot of one cell.

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix_web::http::StatusCode;
use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{ApiError, ApiResult};

/// The maximum wait for earlier queries. A stalled client times out sooner.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(120);

/// Each class has its own queue, so that a lookup does not wait for exports.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum QueryClass {
    /// A query with a `where`.
    Filtered,
    FullScan,
}

impl QueryClass {
    fn get_concurrency_limit(self) -> usize {
        match self {
            Self::Filtered => 4,
            Self::FullScan => 2,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct QueueId {
    system: String,
    cell: String,
    class: QueryClass,
}

/// The queues of the cells that have a running query.
#[derive(Default)]
pub struct QueryAdmission {
    queues: DashMap<QueueId, Weak<Semaphore>>,
}

impl QueryAdmission {
    /// Waits until a query of `cell` may start. The query runs until the permit is dropped.
    pub async fn admit_query(
        &self,
        system: &str,
        cell: &str,
        class: QueryClass,
    ) -> ApiResult<OwnedSemaphorePermit> {
        let queue = self.open_queue(QueueId {
            system: system.to_owned(),
            cell: cell.to_owned(),
            class,
        });
        match tokio::time::timeout(QUEUE_TIMEOUT, queue.acquire_owned()).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!(
                    "earlier queries of `{system}/{cell}` are still running after {} seconds; retry later",
                    QUEUE_TIMEOUT.as_secs()
                ),
            )),
        }
    }

    fn open_queue(&self, id: QueueId) -> Arc<Semaphore> {
        self.queues.retain(|_, queue| queue.strong_count() > 0);
        let concurrency_limit = id.class.get_concurrency_limit();
        let mut entry = self.queues.entry(id).or_default();
        let queue = entry
            .upgrade()
            .unwrap_or_else(|| Arc::new(Semaphore::new(concurrency_limit)));
        *entry = Arc::downgrade(&queue);
        queue
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn scans_of_one_cell_wait_only_for_each_other() {
        actix_web::rt::System::new().block_on(async {
            let admission = QueryAdmission::default();
            let try_admit =
                |cell, class| admission.admit_query("billing", cell, class).now_or_never();
            let running_scans =
                [(); 2].map(|()| try_admit("totals", QueryClass::FullScan).unwrap());
            assert!(try_admit("totals", QueryClass::FullScan).is_none());
            assert!(try_admit("totals", QueryClass::Filtered).is_some());
            assert!(try_admit("hourly", QueryClass::FullScan).is_some());

            drop(running_scans);
            assert!(try_admit("totals", QueryClass::FullScan).is_some());
            assert_eq!(admission.queues.len(), 1);
        });
    }
}
