//! Connects a window with a time-weighted function to its
//! [`ReadingIntegrator`](crate::window::carry::ReadingIntegrator).

use std::sync::Arc;

use weir_core::{CellError, Type, Workers};
use weir_state::Keys;

use super::WindowCell;
use crate::buckets::{BucketSnapshot, GroupFilter};
use crate::window::bounds::{MAX_TIME, MIN_TIME};
use crate::window::carry::{BatchTimes, LatestRecord, WindowSource};
use crate::window::fired::FiredWindows;
use crate::window::store::WindowStore;

/// The windows of `store` that end at or before `firing_time`.
pub(super) struct DueWindows<'a> {
    pub store: &'a mut WindowStore,
    pub firing_time: i64,
}

impl WindowSource for DueWindows<'_> {
    fn read_batches(&mut self, workers: &Workers) -> Result<Vec<FiredWindows>, CellError> {
        self.store.fire_batches(self.firing_time, workers)
    }

    fn create_snapshot(&mut self, workers: &Workers) -> Result<Option<BucketSnapshot>, CellError> {
        let buckets = self.store.buckets_mut();
        buckets
            .map(|buckets| buckets.create_snapshot(workers))
            .transpose()
    }
}

/// Returns the `group_by` values of the one row of `key`, or `None` if there are no such fields.
fn strip_prefix(key: &Keys) -> Option<Keys> {
    let types: Arc<[Type]> = key.types()[1..].into();
    (!types.is_empty()).then(|| Keys::encode(&types, &key.decode_columns(1.., &[0]), 1))
}

impl WindowCell {
    /// Lets the integrator observe the stored windows, if it has been added since they were saved.
    pub(super) fn initialize_integrator(&mut self, workers: &Workers) -> Result<(), CellError> {
        let Some(integrator) = &mut self.integrator else {
            return Ok(());
        };
        // Without `id`, the stored windows have no reading for an added call.
        if !std::mem::take(&mut integrator.has_unobserved_windows) || self.corrections.is_none() {
            return Ok(());
        }
        self.refresh_keys(None, workers)?;
        let mut batches = self.store.scan_open_windows(None, workers)?;
        while let Some(integrator) = &mut self.integrator {
            let next_batches = batches(workers)?;
            if next_batches.is_empty() {
                break;
            }
            for mut fired in next_batches {
                integrator.insert_open_windows(fired.keys());
                integrator
                    .latest_record
                    .observe_groups(&mut fired, self.stage.query());
            }
        }
        Ok(())
    }

    /// Returns the latest record in the open windows of the keys that match `filter`, which must
    /// have been corrected.
    fn find_latest_record(
        &mut self,
        filter: Option<Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<LatestRecord, CellError> {
        let mut latest_record = LatestRecord::NONE;
        let mut batches = self.store.scan_open_windows(filter, workers)?;
        loop {
            let next_batches = batches(workers)?;
            if next_batches.is_empty() {
                return Ok(latest_record);
            }
            for mut fired in next_batches {
                latest_record.observe_groups(&mut fired, self.stage.query());
            }
        }
    }

    /// Updates the integrator's latest record. All keys are read only if a correction has removed it.
    pub(super) fn refresh_latest_record(&mut self, workers: &Workers) -> Result<(), CellError> {
        self.initialize_integrator(workers)?;
        let integrator = self.integrator.as_ref();
        let Some(integrator) =
            integrator.filter(|integrator| integrator.depends_on_latest_record())
        else {
            return Ok(());
        };
        let expected_time = integrator.latest_record.time;
        if let Some(key) = integrator.latest_record.key.clone() {
            self.refresh_keys(strip_prefix(&key).as_ref(), workers)?;
            let filter = GroupFilter::from_row(&key, 0);
            if self.find_latest_record(Some(filter), workers)?.time == expected_time {
                return Ok(());
            }
        }
        self.refresh_keys(None, workers)?;
        let latest_record = self.find_latest_record(None, workers)?;
        if let Some(integrator) = &mut self.integrator {
            integrator.latest_record = latest_record;
        }
        Ok(())
    }

    /// Reports to the integrator that the windows of the keys that match `filter`, or of all keys, are
    /// about to close, so that no correction can remove their records.
    pub(super) fn finalize_event_times(
        &mut self,
        filter: Option<&Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.refresh_latest_record(workers)?;
        let time = match &self.integrator {
            Some(integrator) if !integrator.depends_on_latest_record() => return Ok(()),
            Some(integrator) if filter.is_none() => integrator.latest_record.time,
            Some(_) => self.find_latest_record(filter.cloned(), workers)?.time,
            None => return Ok(()),
        };
        if let Some(integrator) = &mut self.integrator {
            integrator.observe_event_time(time);
        }
        Ok(())
    }

    /// If the integrator needs to look up overlapping windows, returns a snapshot of the groups that
    /// match `filter`.
    pub(super) fn create_overlap_snapshot(
        &mut self,
        filter: Option<&Arc<GroupFilter>>,
        workers: &Workers,
    ) -> Result<Option<BucketSnapshot>, CellError> {
        let (WindowStore::Anchored(anchored), Some(_)) = (&mut self.store, &self.integrator) else {
            return Ok(None);
        };
        let snapshot = anchored.groups_mut().create_snapshot(workers)?;
        snapshot
            .select_groups(MIN_TIME..MAX_TIME, filter, workers)
            .map(Some)
    }

    /// Returns the latest end of a window that the windows due at `firing_time` read.
    pub(super) fn find_max_read_end(&mut self, firing_time: i64) -> i64 {
        let Some(integrator) = &self.integrator else {
            return firing_time;
        };
        let Some(max_overlap) = integrator.get_max_overlap() else {
            return firing_time;
        };
        let ends = [
            integrator.get_first_timer_end(),
            self.store.find_first_open_bucket(),
        ];
        match ends.into_iter().flatten().any(|end| end <= firing_time) {
            true => firing_time + max_overlap,
            false => firing_time,
        }
    }

    /// Ends the next chunk before any row that could change a fired window through an overlap.
    pub(super) fn limit_chunk_at_overlap(&mut self, now: i64) {
        let (Some(cursor), Some(integrator), Some(wait)) =
            (&mut self.cursor, &self.integrator, self.tolerance.wait)
        else {
            return;
        };
        let partition = cursor.batch.records.origin.partition;
        let times = BatchTimes {
            timestamps: cursor.batch.timestamps(),
            watermark: self.watermarks.get_partition_watermark(partition),
            wait,
            now,
        };
        let rows = cursor.get_remaining_rows();
        let rows = rows.start..rows.end.min(cursor.max_chunk_end);
        cursor.max_chunk_end = integrator.find_chunk_end(rows, &times);
    }
}
