//! The files that the tables of joins are loaded from.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_core::time::MINUTE;
use weir_core::{CellError, ChunkedSource, FileOffset, Partition, PartitionReader, Port, Role};
use weir_engine::MAX_CLOCK_LAG;
use weir_spec::{Node, Plan};

use crate::stored::CheckpointMetadata;

/// A file that was modified more recently than this may still be incomplete.
const MIN_FILE_AGE: Duration = Duration::from_secs(1);

/// When to check the table files for changes. Times are in microseconds.
#[derive(Default)]
pub(crate) struct RefreshSchedule {
    /// `None` if no table has a refresh interval.
    due_time: Option<i64>,
    /// The fingerprint that the files are compared with.
    pub files_fingerprint: u64,
    /// The time of the last call to [`Self::start_check_if_due`].
    last_poll_time: i64,
}

impl RefreshSchedule {
    /// Schedules a check one refresh interval after `now`, against the files as they are now.
    pub fn schedule_next(&mut self, plan: &Plan, now: i64) {
        let interval = plan
            .nodes
            .iter()
            .filter_map(|node| node.built.properties.refresh_interval)
            .min();
        self.due_time = interval.map(|interval| now + interval);
        self.files_fingerprint = get_files_fingerprint(plan);
    }

    pub fn due_time(&self) -> Option<i64> {
        self.due_time
    }

    pub fn postpone(&mut self, due_time: i64, files_fingerprint: u64) {
        self.due_time = Some(due_time);
        self.files_fingerprint = files_fingerprint;
    }

    /// Returns whether a check is due, or the clock was set back. Unless the caller schedules
    /// another time, the check is then repeated in a minute.
    pub fn start_check_if_due(&mut self, now: i64) -> bool {
        let was_set_back = self.last_poll_time - now > MAX_CLOCK_LAG;
        self.last_poll_time = now;
        let is_due = self
            .due_time
            .is_some_and(|due_time| due_time <= now || was_set_back);
        if is_due {
            self.due_time = Some(now + MINUTE);
        }
        is_due
    }
}

fn list_table_files(plan: &Plan) -> impl Iterator<Item = &PathBuf> {
    plan.nodes
        .iter()
        .filter(|node| node.is_table)
        .flat_map(|node| &node.built.properties.input_paths)
}

/// Returns a hash of the path, size and modification time of each table file.
pub(crate) fn get_files_fingerprint(plan: &Plan) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    for path in list_table_files(plan) {
        let version = path
            .metadata()
            .and_then(|file| Ok((file.len(), file.modified()?)));
        (path, version.ok()).hash(&mut hasher);
    }
    hasher.finish()
}

/// Returns whether any table file is empty or has only just been modified.
pub(crate) fn are_files_being_written(plan: &Plan) -> bool {
    list_table_files(plan)
        .filter_map(|path| path.metadata().ok())
        .any(|file| {
            let age = file.modified().ok().and_then(|time| time.elapsed().ok());
            file.len() == 0 || age.is_some_and(|age| age < MIN_FILE_AGE)
        })
}

/// Makes `plan` read no table file.
pub(crate) fn skip_table_files(plan: &mut Plan) {
    skip_files(plan, |node| node.is_table);
}

/// Makes `plan` read its table files, and no other file.
pub(crate) fn skip_other_files(plan: &mut Plan) {
    skip_files(plan, |node| !node.is_table);
}

fn skip_files(plan: &mut Plan, is_skipped: impl Fn(&Node) -> bool) {
    for node in &mut plan.nodes {
        if is_skipped(node) && node.built.role.is_bounded_source() {
            node.built.role = Role::Source(Arc::new(EmptySource));
        }
    }
}

/// Adjusts the record counts in `metadata` for loading the tables again.
///
/// A cell that only builds a table starts from 0. A join keeps its counts, and the rows of a table
/// whose files have not changed are not added to them twice.
pub(crate) fn rewind_counts(plan: &Plan, metadata: &mut CheckpointMetadata) {
    let are_files_unchanged = metadata.table_files_fingerprint == Some(get_files_fingerprint(plan));
    let mut receives_records: Vec<_> = plan.nodes.iter().map(|node| !node.is_table).collect();
    for (index, node) in plan.nodes.iter().enumerate() {
        if !receives_records[index] {
            metadata.progress.counts.remove(&node.name);
            continue;
        }
        for route in node.routes.iter().filter(|route| route.port == Port::Main) {
            receives_records[route.to] = true;
        }
        if node.is_table
            && are_files_unchanged
            && let Some(counts) = metadata.progress.counts.get_mut(&node.name)
        {
            let key_count = metadata
                .cells
                .get(&node.name)
                .and_then(|saved| saved.key_count);
            let row_count = key_count.unwrap_or(0).min(counts.absorbed);
            counts.received -= row_count;
            counts.absorbed -= row_count;
        }
    }
}

/// A source with no partitions.
struct EmptySource;

impl ChunkedSource for EmptySource {
    fn list_partitions(&self) -> Result<Vec<Partition>, CellError> {
        Ok(Vec::new())
    }

    fn open_partition(
        &self,
        _: usize,
        _: FileOffset,
        _: usize,
    ) -> Result<Arc<dyn PartitionReader>, CellError> {
        Err(CellError::Internal(
            "an empty source has no partition to open".into(),
        ))
    }
}
