use tempfile::TempDir;

use super::*;
use crate::checksum::append_checksum;

fn create_value(sequence: u64) -> Vec<u8> {
    append_checksum(vec![sequence as u8; 40])
}

/// Creates a log with the entries 1 to `entry_count` in one segment.
fn create_log(entry_count: u64) -> (TempDir, SystemLog) {
    let directory = tempfile::tempdir().unwrap();
    let log = SystemLog::new(directory.path().to_owned());
    for sequence in 1..=entry_count {
        log.append_entry(sequence, &create_value(sequence)).unwrap();
    }
    (directory, log)
}

fn get_first_path(log: &SystemLog) -> PathBuf {
    log.state.lock().segments[&1].path.clone()
}

fn assert_found(log: &SystemLog, sequence: u64) {
    let expected = LogLookup::Found(create_value(sequence));
    assert_eq!(log.find_entry(sequence).unwrap(), expected);
}

#[test]
fn truncation_at_any_offset_keeps_the_complete_entries() {
    let (directory, log) = create_log(3);
    let path = get_first_path(&log);
    let bytes = fs::read(&path).unwrap();
    for length in (0..=bytes.len()).step_by(7) {
        fs::write(&path, &bytes[..length]).unwrap();
        let log = SystemLog::load(directory.path().to_owned()).unwrap();
        let entry_count = (length / (bytes.len() / 3)) as u64;
        (1..=entry_count).for_each(|sequence| assert_found(&log, sequence));
        assert_eq!(log.find_entry(entry_count + 1).unwrap(), LogLookup::End);
    }
}

#[test]
fn entry_after_a_torn_entry_replaces_it() {
    let (directory, log) = create_log(2);
    let path = get_first_path(&log);
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();

    let log = SystemLog::load(directory.path().to_owned()).unwrap();
    assert_eq!(log.find_entry(2).unwrap(), LogLookup::End);
    log.append_entry(2, &create_value(2)).unwrap();
    let log = SystemLog::load(directory.path().to_owned()).unwrap();
    assert_found(&log, 1);
    assert_found(&log, 2);
}

#[test]
fn trimming_deletes_a_segment_whose_only_entry_is_torn() {
    let (directory, log) = create_log(1);
    let path = get_first_path(&log);
    fs::write(&path, &fs::read(&path).unwrap()[..30]).unwrap();

    let log = SystemLog::load(directory.path().to_owned()).unwrap();
    log.remove_segments(0).unwrap();
    assert!(!path.exists());
}

#[test]
fn corrupt_header_before_a_valid_entry_is_an_error() {
    let (directory, log) = create_log(3);
    let path = get_first_path(&log);
    let mut bytes = fs::read(&path).unwrap();
    let second_entry_offset = bytes.len() / 3;
    bytes[second_entry_offset + 8] ^= 1;
    fs::write(&path, bytes).unwrap();

    let result = SystemLog::load(directory.path().to_owned());
    assert!(matches!(result, Err(StoreError::Corrupt(_))));
}

#[test]
fn trimming_deletes_only_segments_without_later_entries() {
    let (directory, log) = create_log(2);
    log.seal_segment();
    log.append_entry(3, &create_value(3)).unwrap();

    log.remove_segments(1).unwrap();
    assert_found(&log, 1);
    log.remove_segments(2).unwrap();
    assert_eq!(log.find_entry(2).unwrap(), LogLookup::Missing);
    log.append_entry(4, &create_value(4)).unwrap();
    assert_found(&log, 3);
    assert_found(&log, 4);
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn snapshot_keeps_entries_that_are_trimmed_later() {
    let directory = tempfile::tempdir().unwrap();
    let database_path = directory.path().join("weir.db");
    LogFiles::prepare_directory(&database_path, false).unwrap();
    let files = LogFiles::open(&database_path).unwrap();
    files.get_log(7).append_entry(1, &create_value(1)).unwrap();

    let snapshot = files.create_snapshot().unwrap();
    files.get_log(7).remove_segments(1).unwrap();
    let backup = Connection::open_file(&database_path).unwrap();
    backup
        .execute_script("CREATE TABLE log (id INTEGER PRIMARY KEY, bytes BLOB)")
        .unwrap();
    snapshot.embed_entries(&database_path).unwrap();
    let rows = backup.query_all("SELECT id, bytes FROM log", &[], |row| {
        Ok((row.get_int(0)?, row.get_bytes(1)?.to_vec()))
    });
    assert_eq!(rows.unwrap(), [(get_row_id(7, 1), create_value(1))]);
}
