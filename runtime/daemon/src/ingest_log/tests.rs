use super::*;
use crate::actor_thread::run_on_arbiter;
use crate::test_support::TestSystem;

const RECORD: &str = r#"{"v": 1}"#;

fn spawn_log(system: &TestSystem) -> IngestLogHandle {
    IngestLog::spawn(system.context.clone(), system.context.get_schema(), 0)
}

/// Appends `writes` as one group, and returns the number of records for the cells.
async fn append_writes(
    log: &IngestLogHandle,
    writes: Vec<PendingWrite>,
    rejection: Option<RequestError>,
) -> usize {
    let message = AppendRequests {
        writes,
        times: EntryTimes::default(),
        rejection,
        is_deferred: false,
    };
    let inputs = log.address.send(message).await.unwrap();
    inputs.iter().map(|input| input.records.row_count).sum()
}

#[test]
fn requests_of_one_group_share_a_log_entry() {
    let system = TestSystem::new();
    let test = async {
        let log = spawn_log(&system);
        let (first, first_response) = system.create_write(RECORD, None);
        let (second, second_response) = system.create_write(RECORD, None);
        assert_eq!(append_writes(&log, vec![first, second], None).await, 2);
        assert!(first_response.await.unwrap().is_ok());
        assert!(second_response.await.unwrap().is_ok());
        assert_eq!(log.get_status().last_sequence, 1);
        assert!(system.context.store.read_log_entry(1).unwrap().is_some());
    };
    run_on_arbiter(test).unwrap();
}

#[test]
fn duplicate_in_the_same_group_is_acknowledged_and_not_counted() {
    let system = TestSystem::new();
    let test = async {
        let log = spawn_log(&system);
        let (original, _) = system.create_write(RECORD, Some("key"));
        let (duplicate, response) = system.create_write(RECORD, Some("key"));
        assert_eq!(
            append_writes(&log, vec![original, duplicate], None).await,
            1
        );
        assert!(response.await.unwrap().is_ok());
    };
    run_on_arbiter(test).unwrap();
}

#[test]
fn rejection_refuses_new_requests_and_acknowledges_duplicates() {
    let system = TestSystem::new();
    let test = async {
        let log = spawn_log(&system);
        let (original, _) = system.create_write(RECORD, Some("key"));
        append_writes(&log, vec![original], None).await;
        let (duplicate, duplicate_response) = system.create_write(RECORD, Some("key"));
        let (new, new_response) = system.create_write(RECORD, None);
        let rejection = Some(RequestError::Busy("paused".into()));
        assert_eq!(
            append_writes(&log, vec![duplicate, new], rejection).await,
            0
        );
        assert!(duplicate_response.await.unwrap().is_ok());
        assert!(matches!(
            new_response.await.unwrap(),
            Err(RequestError::Busy(_))
        ));
    };
    run_on_arbiter(test).unwrap();
}
