//! Publishes committed results to the subscribers of a cell.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::output_batch::OutputBatch;
use crate::results::{ResultBatch, ResultRows};

/// A subscriber with more queued values than this is disconnected.
const MAX_QUEUED_VALUES: usize = 4 << 20;
/// The fixed cost of an event, as a number of values.
const EVENT_OVERHEAD_VALUES: usize = 1 << 10;

/// A release, or the rows that a cell sent between two checkpoints.
pub struct Event {
    /// The release number, or for other rows the total number of rows that the cell has sent.
    pub id: u64,
    /// For a release, whether the cell was also reset.
    pub reset: Option<bool>,
    /// The rows.
    pub(crate) batches: Vec<OutputBatch>,
    /// For a release, the `Rejected` rows of the groups whose results could not be computed.
    pub(crate) rejected: Vec<OutputBatch>,
}

impl Event {
    /// Returns the rejected groups, followed by the rows. A large event is read from a file.
    pub fn to_result_rows(&self) -> ResultRows {
        let rejected = self.rejected.clone().into_iter();
        let rejected = rejected.map(|batch| Ok(ResultBatch::Rejected(batch.read_rows()?)));
        let rows = self.batches.clone().into_iter();
        Box::new(rejected.chain(rows.map(|batch| Ok(ResultBatch::Rows(batch.read_rows()?)))))
    }

    fn count_values(&self) -> usize {
        let batches = self.batches.iter().chain(&self.rejected);
        let value_count: usize = batches
            .map(|batch| batch.row_count * batch.column_count)
            .sum();
        EVENT_OVERHEAD_VALUES + value_count
    }
}

/// Why a subscription has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubscriptionEnd {
    /// The subscriber's queue overflowed.
    #[error("the results were read too slowly, and some are left out")]
    Lagged,
    /// A reload removed the cell.
    #[error("the cell was removed")]
    CellRemoved,
    /// A reload removed the system.
    #[error("the system has stopped")]
    SystemStopped,
    /// The daemon is shutting down.
    #[error("the daemon is stopping")]
    DaemonStopping,
}

#[derive(Default)]
struct EventQueue {
    events: VecDeque<Arc<Event>>,
    value_count: usize,
    end: Option<SubscriptionEnd>,
}

/// The results that one cell commits after the subscription was created.
pub struct Subscription {
    cell: String,
    queue: Mutex<EventQueue>,
    changed: Notify,
}

impl Subscription {
    /// Waits for the next event.
    ///
    /// # Errors
    /// Returns why the subscription has ended, after all queued events have been read.
    pub async fn next(&self) -> Result<Arc<Event>, SubscriptionEnd> {
        loop {
            {
                let mut queue = self.queue.lock();
                if let Some(event) = queue.events.pop_front() {
                    queue.value_count -= event.count_values();
                    return Ok(event);
                }
                if let Some(end) = queue.end {
                    return Err(end);
                }
            }
            self.changed.notified().await;
        }
    }
}

/// The subscriptions to the cells of one system.
#[derive(Default)]
pub(crate) struct Subscribers(Mutex<Vec<Weak<Subscription>>>);

impl Subscribers {
    pub fn subscribe(&self, cell: &str) -> Arc<Subscription> {
        let subscription = Arc::new(Subscription {
            cell: cell.to_owned(),
            queue: Mutex::default(),
            changed: Notify::new(),
        });
        self.0.lock().push(Arc::downgrade(&subscription));
        subscription
    }

    fn list_active(&self) -> Vec<Arc<Subscription>> {
        let mut subscriptions = self.0.lock();
        subscriptions.retain(|weak| {
            weak.upgrade()
                .is_some_and(|active| active.queue.lock().end.is_none())
        });
        subscriptions.iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns the names of the cells that have a subscriber.
    pub fn list_cells(&self) -> Vec<String> {
        self.list_active()
            .iter()
            .map(|subscription| subscription.cell.clone())
            .collect()
    }

    pub fn publish_event(&self, cell: &str, event: &Arc<Event>) {
        for subscription in self.list_active() {
            if subscription.cell != cell {
                continue;
            }
            let mut queue = subscription.queue.lock();
            if queue.value_count > MAX_QUEUED_VALUES {
                *queue = EventQueue {
                    end: Some(SubscriptionEnd::Lagged),
                    ..EventQueue::default()
                };
            } else {
                queue.value_count += event.count_values();
                queue.events.push_back(event.clone());
            }
            subscription.changed.notify_one();
        }
    }

    pub fn end_all(&self, end: SubscriptionEnd) {
        self.end_matching(|_| true, end);
    }

    /// Ends the subscriptions to the cells whose name satisfies `is_match`.
    pub fn end_matching(&self, is_match: impl Fn(&str) -> bool, end: SubscriptionEnd) {
        for subscription in self.list_active() {
            if is_match(&subscription.cell) {
                subscription.queue.lock().end = Some(end);
                subscription.changed.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lagging_subscriber_is_disconnected() {
        let subscribers = Subscribers::default();
        let slow = subscribers.subscribe("cell");
        let fast = subscribers.subscribe("cell");
        for id in 0..(MAX_QUEUED_VALUES / EVENT_OVERHEAD_VALUES) as u64 + 2 {
            let event = Event {
                id,
                reset: None,
                batches: Vec::new(),
                rejected: Vec::new(),
            };
            subscribers.publish_event("cell", &Arc::new(event));
            assert_eq!(
                pollster::block_on(fast.next()).map(|event| event.id),
                Ok(id)
            );
        }
        assert_eq!(
            pollster::block_on(slow.next()).err(),
            Some(SubscriptionEnd::Lagged)
        );
        assert_eq!(subscribers.list_cells(), ["cell"]);
    }
}
