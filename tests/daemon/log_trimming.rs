//! The deletion of log files.

use std::fs;

use super::list_files;
use super::state_files::open_system;

#[test]
fn failed_deletion_of_a_sqlite_log_file_is_retried() {
    let directory = tempfile::tempdir().unwrap();
    let system = open_system(directory.path(), None);
    let list_segments = || list_files(&directory.path().join("ingest"));
    let other_files = list_segments();
    for sequence in 1..=3 {
        system.append_log_entry(sequence, vec![7]).unwrap();
        system.seal_log();
    }
    let mut segments = list_segments();
    segments.retain(|path| !other_files.contains(path));
    assert_eq!(segments.len(), 3);

    // A directory cannot be deleted as a file.
    let moved_path = directory.path().join("moved");
    fs::rename(&segments[0], &moved_path).unwrap();
    fs::create_dir(&segments[0]).unwrap();
    assert!(system.trim_log(2).is_err());
    fs::remove_dir(&segments[0]).unwrap();
    fs::rename(&moved_path, &segments[0]).unwrap();

    system.trim_log(2).unwrap();
    let exists: Vec<_> = segments.iter().map(|path| path.exists()).collect();
    assert_eq!(exists, [false, false, true]);
}
