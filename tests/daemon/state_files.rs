//! The store's handling of state files, without any cell.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use weir_core::state::{StateBackend, StateFile, StateWriter};
use weir_core::{CellError, CellErrorKind};
use weir_store::{Server, Store, StoreError, SystemStore};

use super::list_files;
use crate::support::assert_mentions;

pub fn open_system(directory: &Path, server: Option<&Server>) -> SystemStore {
    let store = Store::open(directory, server, None, &[]).unwrap();
    store.open_system("spec").unwrap()
}

/// Returns contents that fill two chunks and part of a third.
pub fn create_contents(seed: u8) -> Vec<u8> {
    let bytes = (0..251).map(|index: u8| index ^ seed).collect::<Vec<_>>();
    bytes.repeat(9000)
}

pub fn write_file(system: &SystemStore, contents: &[u8]) -> Arc<StateFile> {
    let file = system.open_state_files("sums").create_file().unwrap();
    file.as_file().write_all_at(contents, 0).unwrap();
    file.finish_writing(Ok(contents.len() as u64));
    file
}

pub fn read_file(system: &SystemStore, name: &str) -> Result<Vec<u8>, CellError> {
    let file = system.open_state_files("sums").open_file(name)?;
    let mut contents = vec![0; file.wait_until_written()? as usize];
    file.as_file().read_exact_at(&mut contents, 0).unwrap();
    Ok(contents)
}

/// Commits a checkpoint that lists `files`, and returns the size of the state.
pub fn commit_files(system: &SystemStore, files: &[&Arc<StateFile>]) -> Result<u64, StoreError> {
    let writer = StateWriter {
        files: files.iter().copied().cloned().collect(),
        ..StateWriter::default()
    };
    system.persist_files(&writer.files)?;
    system.commit(|commit| {
        commit.save_cell("sums", writer)?;
        commit.set_metadata(vec![1])
    })
}

fn count_state_files(directory: &Path) -> usize {
    list_files(&directory.join("files")).len()
}

#[test]
fn a_checkpoint_keeps_its_files_and_deletes_those_it_replaces() {
    let directory = tempfile::tempdir().unwrap();
    let system = open_system(directory.path(), None);
    let first = write_file(&system, b"first");
    let second = write_file(&system, b"second");
    assert_eq!(commit_files(&system, &[&first, &second]).unwrap(), 11);
    let unlisted = write_file(&system, b"unlisted");
    assert_eq!(commit_files(&system, &[&second]).unwrap(), 6);
    assert_eq!(count_state_files(directory.path()), 2);

    let name = second.name().to_owned();
    drop((first, second, unlisted, system));
    assert_eq!(count_state_files(directory.path()), 1);
    let system = open_system(directory.path(), None);
    assert_eq!(read_file(&system, &name).unwrap(), b"second");

    system.discard_system(|_| Ok(())).unwrap();
    assert_eq!(count_state_files(directory.path()), 0);
}

#[test]
fn a_failed_checkpoint_keeps_the_previous_files_and_leaves_no_orphan() {
    let directory = tempfile::tempdir().unwrap();
    let system = open_system(directory.path(), None);
    let committed = write_file(&system, b"committed");
    commit_files(&system, &[&committed]).unwrap();
    let writer = StateWriter {
        files: vec![write_file(&system, b"orphan")],
        ..StateWriter::default()
    };
    system.persist_files(&writer.files).unwrap();
    let result = system.commit(|commit| {
        commit.save_cell("sums", writer)?;
        Err::<(), _>(StoreError::DiskFull)
    });
    assert!(result.is_err());
    assert_eq!(count_state_files(directory.path()), 2);

    assert_eq!(read_file(&system, committed.name()).unwrap(), b"committed");
    assert_eq!(count_state_files(directory.path()), 1);
}

#[test]
fn opening_the_store_deletes_what_a_crash_has_left() {
    let directory = tempfile::tempdir().unwrap();
    write_file(&open_system(directory.path(), None), b"orphan").keep();
    let backup_path = directory.path().join(".backup-1");
    fs::write(&backup_path, "incomplete").unwrap();

    open_system(directory.path(), None);
    assert_eq!(count_state_files(directory.path()), 0);
    assert!(!backup_path.exists());
}

#[test]
fn a_truncated_or_missing_file_is_corruption() {
    let directory = tempfile::tempdir().unwrap();
    let system = open_system(directory.path(), None);
    let file = write_file(&system, b"contents");
    commit_files(&system, &[&file]).unwrap();
    let assert_corrupt = |expected_text| {
        let error = read_file(&system, file.name()).unwrap_err();
        assert_eq!(error.kind(), CellErrorKind::State);
        assert_mentions(&error.to_string(), &[file.name(), expected_text]);
    };

    file.as_file().set_len(7).unwrap();
    assert_corrupt("7 bytes instead of 8");
    fs::remove_file(file.describe_location()).unwrap();
    assert_corrupt("is missing");
}

#[test]
fn a_file_whose_writer_ran_out_of_space_fails_the_checkpoint() {
    let directory = tempfile::tempdir().unwrap();
    let system = open_system(directory.path(), None);
    let file = system.open_state_files("sums").create_file().unwrap();
    let error = CellError::io("write", "a run")(std::io::ErrorKind::StorageFull.into());
    file.finish_writing(Err(&error));

    let result = commit_files(&system, &[&file]);
    assert!(matches!(result, Err(StoreError::DiskFull)));
}

#[test]
fn a_purged_file_that_is_still_open_can_be_listed_later() {
    let directory = tempfile::tempdir().unwrap();
    let system = open_system(directory.path(), None);
    let file = write_file(&system, b"contents");
    system.purge_deleted_data().unwrap();
    assert_eq!(count_state_files(directory.path()), 0);

    commit_files(&system, &[&file]).unwrap();
    assert_eq!(read_file(&system, file.name()).unwrap(), b"contents");
}

#[test]
fn a_backup_contains_the_state_files() {
    let original = tempfile::tempdir().unwrap();
    let restored = tempfile::tempdir().unwrap();
    let store = Store::open(original.path(), None, None, &[]).unwrap();
    let system = store.open_system("spec").unwrap();
    let contents = create_contents(1);
    let file = write_file(&system, &contents);
    commit_files(&system, &[&file]).unwrap();
    store.back_up(&restored.path().join("weir.db")).unwrap();

    for _ in 0..2 {
        let system = open_system(restored.path(), None);
        assert!(read_file(&system, file.name()).unwrap() == contents);
    }
    let database_bytes = restored.path().join("weir.db").metadata().unwrap().len();
    assert!(database_bytes < contents.len() as u64);
}
