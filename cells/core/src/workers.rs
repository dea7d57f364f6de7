//! The thread pool on which a cell parallelizes its work.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A thread pool that starts its threads on the first call with more than one item.
pub struct Workers {
    thread_count: usize,
    /// `None` while no threads are running.
    pool: Mutex<Option<Arc<ThreadPool>>>,
}

impl Workers {
    /// Creates a pool of `thread_count` threads, or of one if `thread_count` is zero.
    pub fn new(thread_count: usize) -> Self {
        Self {
            thread_count: thread_count.max(1),
            pool: Mutex::default(),
        }
    }

    /// Returns the number of threads.
    pub fn count(&self) -> usize {
        self.thread_count
    }

    /// Applies `task` to `items` in parallel, and returns the results in the order of `items`.
    pub fn map<T: Send, R: Send>(
        &self,
        items: Vec<T>,
        task: impl Fn(T) -> R + Send + Sync,
    ) -> Vec<R> {
        if self.thread_count > 1
            && items.len() > 1
            && let Some(pool) = self.get_or_start_pool()
        {
            return pool.install(|| items.into_par_iter().with_max_len(1).map(task).collect());
        }
        items.into_iter().map(task).collect()
    }

    /// Stops the threads once they are idle. A later call of [`Self::map`] starts new ones.
    pub fn stop_threads(&self) {
        *self.pool.lock() = None;
    }

    /// Returns `None` if the threads cannot be started. Work then runs on the calling thread.
    fn get_or_start_pool(&self) -> Option<Arc<ThreadPool>> {
        let mut pool = self.pool.lock();
        if pool.is_none() {
            let builder = ThreadPoolBuilder::new()
                .num_threads(self.thread_count)
                .thread_name(|_| "weir-pool".into());
            *pool = builder.build().ok().map(Arc::new);
        }
        pool.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_completes_if_the_threads_are_stopped_during_it() {
        let workers = Workers::new(2);
        for _ in 0..2 {
            let doubled = workers.map(vec![1, 2, 3], |value| {
                workers.stop_threads();
                2 * value
            });
            assert_eq!(doubled, [2, 4, 6]);
        }
    }
}
