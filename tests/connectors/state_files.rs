//! State files in a PostgreSQL store.

use weir_core::state::StateWriter;
use weir_store::{Server, StoreError, SystemStore};

use super::servers::Postgres;
use crate::daemon::state_files::{
    commit_files, create_contents, open_system, read_file, write_file,
};
use crate::daemon::{DaemonProcess, sum_by_key_case, wait_until};
use crate::support::assert_mentions;

/// A system with a new, empty state directory.
struct Machine {
    system: SystemStore,
    _directory: tempfile::TempDir,
}

impl Machine {
    fn connect(postgres: &Postgres) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let server = Server::parse(&postgres.url).unwrap();
        Self {
            system: open_system(directory.path(), Some(&server)),
            _directory: directory,
        }
    }
}

fn count_chunks(postgres: &Postgres) -> String {
    postgres.sql("SELECT count(*) FROM weir.file_chunks")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_machine_downloads_the_listed_files_and_verifies_them() {
    let postgres = Postgres::new();
    let first = Machine::connect(&postgres);
    let replaced = write_file(&first.system, &create_contents(1));
    commit_files(&first.system, &[&replaced]).unwrap();
    let never_listed = write_file(&first.system, b"orphan");
    first.system.persist_files([&never_listed]).unwrap();
    let file = write_file(&first.system, &create_contents(2));
    commit_files(&first.system, &[&file]).unwrap();
    assert_eq!(count_chunks(&postgres), "3");
    drop(first);

    let second = Machine::connect(&postgres);
    assert!(read_file(&second.system, file.name()).unwrap() == create_contents(2));
    drop(second);

    postgres.sql("UPDATE weir.file_chunks SET bytes = 'x' || bytes WHERE number = 1");
    let error = read_file(&Machine::connect(&postgres).system, file.name()).unwrap_err();
    assert_mentions(&error.to_string(), &["chunk 1", "checksum"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_checkpoint_fails_if_its_upload_is_lost() {
    let postgres = Postgres::new();
    let machine = Machine::connect(&postgres);
    let writer = StateWriter {
        files: vec![write_file(&machine.system, &create_contents(1))],
        ..StateWriter::default()
    };
    machine.system.persist_files(&writer.files).unwrap();
    postgres.sql("DELETE FROM weir.file_chunks WHERE number = 2");

    let result = machine
        .system
        .commit(|commit| commit.save_cell("sums", writer));
    assert_mentions(&result.unwrap_err().to_string(), &["lacks chunks"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_promoted_replica_is_repaired_from_the_local_file_or_refused() {
    let mut primary = Postgres::new();
    let mut replica = primary.create_replica();
    let first = Machine::connect(&primary);
    replica.stop_replicating(&primary);
    let file = write_file(&first.system, &create_contents(1));
    commit_files(&first.system, &[&file]).unwrap();
    let path = std::path::PathBuf::from(file.describe_location());
    let moved_path = path.with_extension("moved");
    std::fs::rename(&path, &moved_path).unwrap();
    primary.fail_over_to(&mut replica);

    wait_until(|| {
        matches!(
            first.system.read_metadata(),
            Err(StoreError::DataLost { .. })
        )
    });
    assert_eq!(replica.sql("SELECT count(*) FROM weir.state_files"), "0");

    std::fs::rename(&moved_path, &path).unwrap();
    wait_until(|| first.system.read_metadata().is_ok());
    drop(first);
    let second = Machine::connect(&primary);
    assert!(read_file(&second.system, file.name()).unwrap() == create_contents(1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_daemon_with_an_empty_directory_takes_over_spilled_state() {
    let postgres = Postgres::new();
    let start_daemon = |case| {
        let mut command = DaemonProcess::serve_command(case, &["--store", &postgres.url]);
        DaemonProcess::spawn(&mut command).unwrap()
    };
    let cases = [sum_by_key_case(""), sum_by_key_case("")];
    let first = start_daemon(&cases[0]);
    let records: Vec<_> = (0..66_000).map(|key| format!("k{key} {key}")).collect();
    first.api.send_records(&records.join(","));
    assert_eq!(first.terminate(), Some(0));
    assert_ne!(count_chunks(&postgres), "0");

    let second = start_daemon(&cases[1]);
    second.api.send_records("k123 1");
    let rows = second.api.call_rows("GET", "sums/state?where=k = 'k123'");
    assert_eq!(rows, "k123 124");
}
