//! Divides the memory budget among the cells of a process.
//!
//! A sixth of the budget is for tables that receive updates, and up to as much again for tables
//! that are being written to files. A third is for the indexes and filters of those files. The
//! remainder is for batches in flight, queries and the program itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TABLE_SHARE_DIVISOR: usize = 6;
const CACHE_SHARE_DIVISOR: usize = 3;
const BUFFER_SHARE_DIVISOR: usize = 32;
const SPARE_CACHE_DIVISOR: usize = 4;

/// The memory budget that cells share. State that exceeds it moves to files. The default pool has
/// no limit.
#[derive(Debug)]
pub struct MemoryPool {
    budget_bytes: AtomicUsize,
    table_bytes: AtomicUsize,
    /// The number of tables that are not empty.
    table_count: AtomicUsize,
    cache_bytes: AtomicUsize,
}

impl Default for MemoryPool {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl MemoryPool {
    /// Creates a pool for a process that may use `budget_bytes` in total.
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            budget_bytes: budget_bytes.into(),
            table_bytes: AtomicUsize::new(0),
            table_count: AtomicUsize::new(0),
            cache_bytes: AtomicUsize::new(0),
        }
    }

    /// Changes the budget. Each table adapts at its next update.
    pub fn set_budget(&self, budget_bytes: usize) {
        self.budget_bytes.store(budget_bytes, Relaxed);
    }

    /// Returns the number of bytes that one temporary buffer, such as that of a sort, may use.
    pub fn get_buffer_limit(&self) -> usize {
        self.budget_bytes.load(Relaxed) / BUFFER_SHARE_DIVISOR
    }

    /// Registers an empty table that can move its contents to a file.
    pub fn register_table(self: &Arc<Self>) -> TableReservation {
        TableReservation {
            pool: self.clone(),
            byte_count: 0,
        }
    }

    /// Returns whether most of the cache is unused, so that new entries may trade size for speed.
    pub fn has_spare_cache(&self) -> bool {
        self.cache_bytes.load(Relaxed) < self.get_cache_limit() / SPARE_CACHE_DIVISOR
    }

    fn get_cache_limit(&self) -> usize {
        self.budget_bytes.load(Relaxed) / CACHE_SHARE_DIVISOR
    }

    /// Reserves `byte_count` bytes for data that can be read from a file again. Returns `None` if
    /// the cache is full.
    pub fn try_reserve_cache(self: &Arc<Self>, byte_count: usize) -> Option<CacheReservation> {
        let limit = self.get_cache_limit();
        let add_if_available = |used: usize| used.checked_add(byte_count).filter(|&n| n <= limit);
        let reserved = self
            .cache_bytes
            .fetch_update(Relaxed, Relaxed, add_if_available);
        reserved.ok().map(|_| CacheReservation {
            pool: self.clone(),
            byte_count,
        })
    }
}

/// The share of a [`MemoryPool`] that one table uses. It is returned on drop.
pub struct TableReservation {
    pool: Arc<MemoryPool>,
    byte_count: usize,
}

impl TableReservation {
    /// Records that the table now has `byte_count` bytes.
    pub fn set_size(&mut self, byte_count: usize) {
        let previous = std::mem::replace(&mut self.byte_count, byte_count);
        // The atomic additions wrap, so they also subtract.
        let count_change = usize::from(byte_count > 0).wrapping_sub(usize::from(previous > 0));
        self.pool.table_count.fetch_add(count_change, Relaxed);
        let size_change = byte_count.wrapping_sub(previous);
        self.pool.table_bytes.fetch_add(size_change, Relaxed);
    }

    /// Returns whether the tables exceed their share of the budget, and this one has at least half
    /// their average size. A smaller table would free little memory and write many small files.
    pub fn should_spill(&self) -> bool {
        let total_bytes = self.pool.table_bytes.load(Relaxed);
        let average_bytes = total_bytes / self.pool.table_count.load(Relaxed).max(1);
        let limit = self.pool.budget_bytes.load(Relaxed) / TABLE_SHARE_DIVISOR;
        total_bytes > limit && self.byte_count > average_bytes / 2
    }
}

impl Drop for TableReservation {
    fn drop(&mut self) {
        self.set_size(0);
    }
}

/// Cached bytes in a [`MemoryPool`]. They are returned on drop.
pub struct CacheReservation {
    pool: Arc<MemoryPool>,
    byte_count: usize,
}

impl Drop for CacheReservation {
    fn drop(&mut self) {
        self.pool.cache_bytes.fetch_sub(self.byte_count, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_tables_spill_when_the_share_is_exceeded() {
        let pool = Arc::new(MemoryPool::new(100 * TABLE_SHARE_DIVISOR));
        let mut large = pool.register_table();
        let mut small = pool.register_table();
        large.set_size(90);
        small.set_size(10);
        assert!(!large.should_spill());

        large.set_size(91);
        assert!(large.should_spill());
        assert!(!small.should_spill());

        drop(small);
        assert!(!large.should_spill());
    }

    #[test]
    fn cache_reservation_is_returned_on_drop() {
        let pool = Arc::new(MemoryPool::new(100 * CACHE_SHARE_DIVISOR));
        let reservation = pool.try_reserve_cache(60);
        assert!(reservation.is_some());
        assert!(pool.try_reserve_cache(41).is_none());

        drop(reservation);
        assert!(pool.try_reserve_cache(100).is_some());
    }
}
