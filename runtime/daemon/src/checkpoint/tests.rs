use actix::Addr;
use weir_engine::{Options, Progress, SystemBuilder};

use super::*;
use crate::actor_thread::run_on_arbiter;
use crate::ingest_log::{AppendRequests, EntryTimes, IngestLog, PrepareCheckpoint};
use crate::stored::CheckpointMetadata;
use crate::test_support::TestSystem;

fn spawn_actors(system: &TestSystem) -> (Addr<CheckpointCoordinator>, IngestLogHandle) {
    let context = system.context.clone();
    let schema = context.get_schema();
    let log = IngestLog::spawn(context.clone(), schema.clone(), 0);
    let metadata = CheckpointMetadata::default();
    let committer =
        CheckpointCommitter::new(context.clone(), schema, metadata, None, BTreeSet::new());
    let coordinator = CheckpointCoordinator::new(context, log.clone(), committer);
    (coordinator.start(), log)
}

#[test]
fn checkpoint_replaces_log_entries_and_keeps_their_idempotency_keys() {
    let system = TestSystem::new();
    let builder = SystemBuilder::new(system.load_plan(), &Options::default());
    let engine = Arc::new(builder.with_progress(Progress::default()).start().unwrap());
    let test = async {
        let (coordinator, log) = spawn_actors(&system);
        let (write, _) = system.create_write(r#"{"v": 1}"#, Some("key"));
        let append = AppendRequests {
            writes: vec![write],
            times: EntryTimes::default(),
            rejection: None,
            is_deferred: false,
        };
        log.address.send(append).await.unwrap();
        let message = StartCheckpoint {
            log: log.address.send(PrepareCheckpoint).await.unwrap(),
            engine,
            snapshot: PipelineSnapshot::default(),
            request: CheckpointRequest::default(),
        };
        let started = coordinator.send(message).await.unwrap();
        started.commit.wait_for_result().await.unwrap();
        started.cleanup.await.unwrap();
    };
    run_on_arbiter(test).unwrap();

    let store = &system.context.store;
    assert_eq!(
        CheckpointMetadata::read(store)
            .unwrap()
            .unwrap()
            .log_sequence,
        1
    );
    assert!(store.read_log_entry(1).unwrap().is_none());
    assert!(store.find_idempotency_record("key", 0).unwrap().is_some());
}

#[test]
fn checkpoint_is_due_when_pending_output_exceeds_its_limit() {
    let system = TestSystem::new();
    let test = async {
        let (coordinator, _) = spawn_actors(&system);
        let is_due = |pending_output_bytes| {
            coordinator.send(IsCheckpointDue {
                pending_output_bytes,
                has_unlogged_changes: false,
            })
        };
        assert!(!is_due(0).await.unwrap());
        assert!(is_due(MAX_PENDING_OUTPUT_BYTES + 1).await.unwrap());
    };
    run_on_arbiter(test).unwrap();
}
