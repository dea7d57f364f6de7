use super::requests::{CommandOutcome, ExecuteCommand};
use super::*;
use crate::test_support::TestSystem;

fn spawn_system(system: &TestSystem) -> SystemThread {
    SystemThread::spawn(
        system.context.clone(),
        system.spec.clone(),
        Compatibility::default(),
    )
    .unwrap()
}

fn send_record(system: &TestSystem, thread: &SystemThread, value: i64) {
    let (write, _) = system.create_write(&format!(r#"{{"v": {value}}}"#), None);
    thread.address.send_write(write);
}

fn create_reset_command() -> ExecuteCommand {
    ExecuteCommand {
        cell: "sums".into(),
        command: weir_core::Control::new(true, true),
        key: None,
    }
}

/// Releases and resets `sums`, and returns its total as text.
fn release_total(thread: &SystemThread) -> String {
    let response = thread.address.send_request("test", create_reset_command());
    let CommandOutcome::Executed(event) = pollster::block_on(response).unwrap() else {
        panic!("a command without a key is a duplicate");
    };
    weir_core::Column::new(&event.batches[0].read_rows().unwrap().columns[0])
        .get(0)
        .to_string()
}

fn stop_system(thread: SystemThread) {
    thread.request_stop();
    thread.join().unwrap();
}

#[test]
fn requests_with_dropped_futures_are_executed_in_order() {
    let system = TestSystem::new();
    let thread = spawn_system(&system);
    send_record(&system, &thread, 1);
    drop(thread.address.send_request("test", create_reset_command()));
    send_record(&system, &thread, 10);
    assert_eq!(release_total(&thread), "10");
    stop_system(thread);
}

#[test]
fn waiting_requests_are_committed_as_one_group_before_the_stop() {
    let system = TestSystem::new();
    let thread = spawn_system(&system);
    let lock = thread.address.lock_for_reload("test").unwrap();
    for value in [1, 10, 100] {
        send_record(&system, &thread, value);
    }
    drop(lock);
    stop_system(thread);
    let metadata = crate::stored::CheckpointMetadata::read(&system.context.store).unwrap();
    assert_eq!(metadata.unwrap().log_sequence, 1);

    let restarted = spawn_system(&system);
    assert_eq!(release_total(&restarted), "111");
    stop_system(restarted);
}
