//! A system's ingest log in PostgreSQL, while another system's transaction is open.

use std::path::Path;

use weir_store::{Server, Store, StoreError, SystemStore};

use super::servers::Postgres;
use crate::daemon::wait_until;

/// Returns the systems `busy` and `other` of one store.
fn open_systems(postgres: &Postgres, directory: &Path) -> [SystemStore; 2] {
    let server = Server::parse(&postgres.url).unwrap();
    let store = Store::open(directory, Some(&server), None, &[]).unwrap();
    ["busy", "other"].map(|name| store.open_system(name).unwrap())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ingest_waits_for_no_transaction_and_survives_a_failover() {
    let mut primary = Postgres::new();
    let mut replica = primary.create_replica();
    let directory = tempfile::tempdir().unwrap();
    let [busy, other] = open_systems(&primary, directory.path());
    replica.stop_replicating(&primary);

    let committed = busy.commit(|_| {
        assert!(other.find_idempotency_record("key", 0)?.is_none());
        other.append_log_entry(1, vec![7])?;
        assert_eq!(other.read_log_entry(1)?, Some(vec![7]));
        Ok::<_, StoreError>(())
    });
    committed.unwrap();

    primary.fail_over_to(&mut replica);
    wait_until(|| other.read_log_entry(1).is_ok());
    assert_eq!(other.read_log_entry(1).unwrap(), Some(vec![7]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn append_fails_after_another_daemon_has_taken_the_store() {
    let postgres = Postgres::new();
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [busy, other] = open_systems(&postgres, directories[0].path());
    let count_locks = |mode: &str| {
        postgres.sql(&format!(
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = '{mode}'"
        ))
    };

    let mut successor = None;
    let committed = busy.commit(|_| {
        other.append_log_entry(1, vec![7])?;
        assert_eq!(count_locks("ShareLock"), "1");
        postgres.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'",
        );
        wait_until(|| count_locks("ExclusiveLock") == "0");
        successor = Some(open_systems(&postgres, directories[1].path()));
        assert_eq!(count_locks("ShareLock"), "0");
        Ok::<_, StoreError>(())
    });
    assert!(committed.is_err());

    assert!(other.append_log_entry(2, vec![8]).is_err());
    let [_, successor] = successor.unwrap();
    assert_eq!(successor.read_log_entry(1).unwrap(), Some(vec![7]));
    assert_eq!(successor.read_log_entry(2).unwrap(), None);
}
