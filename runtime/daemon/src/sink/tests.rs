use weir_core::state::StoredBatch;
use weir_core::{BuiltCell, CellError, ColumnBuilder, Role, Sink, Type, Value};
use weir_store::EncodedBatch;

use super::*;
use crate::test_support::{TestSystem, wait_until};

/// A sink whose first `failure_count` writes fail.
struct FlakySink {
    failure_count: usize,
}

impl Sink for FlakySink {
    type Batch = StoredBatch;

    fn write(&mut self, _: StoredBatch) -> Result<(), CellError> {
        if self.failure_count == 0 {
            return Ok(());
        }
        self.failure_count -= 1;
        Err(CellError::Data("unavailable".into()))
    }
}

struct MockSupervisor;

impl Actor for MockSupervisor {
    type Context = Context<Self>;
}

impl Handler<RejectedRowsStored> for MockSupervisor {
    type Result = ();

    fn handle(&mut self, _: RejectedRowsStored, _: &mut Context<Self>) {}
}

/// Starts the actor of a [`FlakySink`], and commits one row to its outbox.
fn spawn_sink_with_row(system: &TestSystem, failure_count: usize) -> SinkHandle {
    let store = &system.context.store;
    let schema = system.context.get_schema();
    let fields = schema.fields("in");
    let (supervisor, _) = create_mailbox::<MockSupervisor>();
    let handle = SinkHandle::spawn(store, "test", "out", supervisor.recipient()).unwrap();
    let Role::Sink(sink) = BuiltCell::sink(fields.clone(), FlakySink { failure_count }).role else {
        panic!("the cell is not a sink");
    };
    handle.replace_sink(sink, schema);
    let batch = StoredBatch {
        fields,
        row_count: 1,
        columns: vec![ColumnBuilder::collect(
            Type::Int,
            [Value::Int(1)].into_iter(),
        )],
    };
    let size = store
        .commit(|commit| {
            commit.append_batch(
                &RowQueue::Unsent("out".into()),
                EncodedBatch::encode(&batch)?,
            )
        })
        .unwrap();
    handle.create_notifier().notify_commit(size);
    handle
}

fn count_outbox_rows(system: &TestSystem) -> u64 {
    let stats = system
        .context
        .store
        .measure_queue(&RowQueue::Unsent("out".into()));
    stats.unwrap().size.row_count
}

#[test]
fn failed_delivery_is_retried() {
    let system = TestSystem::new();
    let handle = spawn_sink_with_row(&system, 2);
    wait_until(|| handle.metrics.get_backlog().row_count == 0);
    assert_eq!(count_outbox_rows(&system), 0);
    assert_eq!(handle.metrics.get_error(), None);
}

#[test]
fn undelivered_rows_stay_in_the_outbox_after_a_stop() {
    let system = TestSystem::new();
    let handle = spawn_sink_with_row(&system, usize::MAX);
    handle.request_stop();
    handle.wait_for_stop(Instant::now());
    assert_eq!(count_outbox_rows(&system), 1);
    assert!(handle.metrics.get_error().is_some());
}
