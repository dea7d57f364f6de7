//! The distribution of the load times of spilled rows, from which slices of bounded size are cut.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The number of rows of one spill that share a bin.
const BIN_ROWS: usize = 1024;

/// Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bin {
    row_count: usize,
    /// The earliest start of a session that one of the rows belongs to.
    min_start: i64,
}

/// Bins by the last load time of their rows. Part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct LoadHistogram(BTreeMap<i64, Bin>);

impl LoadHistogram {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds rows with these `load_times`, whose sessions have these `session_starts`.
    pub fn add_rows(&mut self, load_times: &[i64], session_starts: &[i64]) {
        let mut rows: Vec<_> = load_times.iter().zip(session_starts).collect();
        rows.sort_unstable_by_key(|&(&load_time, _)| load_time);
        for chunk in rows.chunks(BIN_ROWS) {
            let (&last_time, _) = chunk[chunk.len() - 1];
            let bin = self.0.entry(last_time).or_insert(Bin {
                row_count: 0,
                min_start: i64::MAX,
            });
            bin.row_count += chunk.len();
            bin.min_start = chunk
                .iter()
                .map(|&(_, &start)| start)
                .fold(bin.min_start, i64::min);
        }
    }

    /// Removes the first bins, with at least one row and about `row_count`. Returns the instant
    /// after their last load time.
    pub fn remove_slice(&mut self, row_count: usize) -> i64 {
        let mut removed_count = 0;
        while let Some((last_time, bin)) = self.0.pop_first() {
            removed_count += bin.row_count;
            if removed_count >= row_count || self.is_empty() {
                return last_time + 1;
            }
        }
        i64::MAX
    }

    /// Returns an upper bound of the number of rows.
    pub fn count_rows(&self) -> usize {
        self.0.values().map(|bin| bin.row_count).sum()
    }

    /// Returns a lower bound of the starts of the sessions.
    pub fn find_earliest_start(&self) -> Option<i64> {
        self.0.values().map(|bin| bin.min_start).min()
    }
}
